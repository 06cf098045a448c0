"""What the user sees: progress and errors on stderr, results on stdout."""

import errno
import io
import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import fill
from typing import Any

from rewardsmith.cli.bars import Bars
from rewardsmith.config.credentials import mask_keys
from rewardsmith.errors import RewardsmithError, WaitingForReplies
from rewardsmith.records.audit import Audit
from rewardsmith.records.summary import Confirmed, Summary
from rewardsmith.statistics import describe_interval
from rewardsmith.store.files import read_record
from rewardsmith.store.workspace import Workspace

_SUCCESS_RULES = {"last": "at the last step", "any": "at any step", "share": "as a share of the steps"}


def plain(text: str) -> str:
    """`text` without control characters, with which a model's words could drive the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else "?" for c in text)


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(mask_keys(record.getMessage()))


@contextmanager
def console() -> Iterator[None]:
    """Sends the log to stderr, and turns expected errors into one message and an exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = Bars() if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else logging.StreamHandler()
    handler.setFormatter(_Plain())
    log = logging.getLogger("rewardsmith")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.DEBUG if isinstance(handler, Bars) else logging.INFO)
    try:
        yield
    except RewardsmithError as error:
        log.error("%s%s", "" if isinstance(error, WaitingForReplies) else "error: ", error)
        sys.exit(error.exit_code)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        log.error("error: %s. Free some space, and the same command resumes.", error)
        sys.exit(RewardsmithError.exit_code)
    except KeyboardInterrupt:
        log.error("Interrupted. The same command resumes.")
        sys.exit(130)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1, default=str))


def print_outcome(summary: Summary, files: Workspace) -> None:
    """Prints a finished search's verdict, its scores beside the baselines', and where its files are."""
    from rewardsmith.report.wording import outcome

    def interval(score: Confirmed) -> str:
        return f"{score.mean:.2f}  ({describe_interval(score.low, score.high)})"

    winner = summary.winner
    assert winner
    rows = {}
    if confirmed := winner.confirmed:
        rows[f"confirmed {summary.measure}"] = interval(confirmed)
        if summary.measure == "success":
            rows["counted"] = _SUCCESS_RULES[summary.success_at]
            rates = {"last": confirmed.final_step, "any": confirmed.any_step}
            others = {rule: rate for rule, rate in rates.items() if rule != summary.success_at and rate is not None}
            rows |= {_SUCCESS_RULES[rule]: f"{rate:.2f}" for rule, rate in others.items()}
    if winner.selection_score is not None:
        rows["when selected"] = f"{winner.selection_score:.2f}"
    rows |= {f"{name} reward": interval(score) for name, score in summary.baselines.items()}
    rows |= {f"{name} policy": f"{score.mean:.2f}" for name, score in summary.untrained.items()}
    rows |= {"reward": str(files.reports / winner.reward_file), "report": str(files.reports / "index.html")}
    audit_file = files.winner_folder / "audit.json"
    verdict = outcome(summary, read_record(audit_file, Audit) if audit_file.exists() else None)
    print(f"\n{verdict.headline}\n{fill(verdict.detail, 110)}")
    print(f"\nWinner: {winner.id}, by {summary.method} on {summary.task}")
    print("\n".join(f"  {name:<19}{value}" for name, value in rows.items()))
    for note in summary.notes:
        print(plain(note))
