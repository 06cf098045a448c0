"""Terminal output: progress bars, log lines and errors go to stderr, and results to stdout."""

import errno
import io
import json
import logging
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from textwrap import fill
from typing import TYPE_CHECKING, Any

from rewardsmith.config.credentials import mask_keys
from rewardsmith.errors import RewardsmithError, WaitingForReplies
from rewardsmith.progress import BatchEnded, Event, ScoringUpdate, TrainingUpdate, subscribed
from rewardsmith.records.audit import Audit
from rewardsmith.records.requirements import RequirementResult, with_unit
from rewardsmith.records.summary import Confirmed, Summary
from rewardsmith.records.task import RequirementInfo
from rewardsmith.statistics import describe_interval
from rewardsmith.store.files import read_record
from rewardsmith.store.workspace import Workspace

if TYPE_CHECKING:
    from rewardsmith.rate.agreement import Results


LINE_EVERY_S = 15.0
WIDTH = 110


class ProgressLines(logging.StreamHandler[Any]):
    """For a pipe: prints the log, and now and then a line on the running trainings."""

    def __init__(self, stream: Any = None) -> None:
        super().__init__(stream)
        self._printed_at = time.monotonic()

    def show(self, event: Event) -> None:
        if not isinstance(event, TrainingUpdate):
            self._printed_at = time.monotonic()
            return
        running = [f"{label} {each.share:.0%}" for label, each in event.statuses.items() if each.state == "training"]
        if running and time.monotonic() - self._printed_at > LINE_EVERY_S:
            self._printed_at = time.monotonic()
            self.handle(logging.makeLogRecord({"msg": f"  training: {', '.join(running)}"}))


class ProgressBars(logging.StreamHandler[Any]):
    """For a terminal: prints the log, and beneath it a bar for each running training, or one for the scoring."""

    _live: Any = None

    def emit(self, record: logging.LogRecord) -> None:
        if self._live:
            self._live.console.out(self.format(record), highlight=False)
        else:
            super().emit(record)

    def show(self, event: Event) -> None:
        match event:
            case TrainingUpdate(statuses) if any(each.state in ("training", "waiting") for each in statuses.values()):
                bars = []
                for label, each in statuses.items():
                    if each.state == "training":
                        score = "".join(f", score {value:.2f}" for value in each.result.task_curve[-1:])
                        bars.append((label, each.share, f"{each.result.env_steps:,} of {each.steps:,} steps{score}"))
                self._draw(bars, waiting=sum(each.state == "waiting" for each in statuses.values()))
            case ScoringUpdate(done, total) if total:
                self._draw([("scoring", done / total, f"{done} of {total} done")])
            case BatchEnded() if self._live:
                self._live.stop()
                self._live = None

    def _draw(self, bars: list[tuple[str, float, str]], waiting: int = 0) -> None:
        """Each bar is a label, the share that is done, and a text."""
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        table = Table.grid(padding=(0, 1))
        for label, share, text in bars:
            table.add_row(f"  {plain(label)}", ProgressBar(1, share, width=24), text)
        if waiting:
            table.add_row("", f"{waiting} waiting")
        if self._live is None:
            console = Console(file=self.stream, markup=False, emoji=False, highlight=False)
            self._live = Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._live.start()
        self._live.update(table, refresh=True)


def plain(text: str) -> str:
    """`text` without control characters, with which a model's words could drive the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else "?" for c in text)


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(mask_keys(record.getMessage()))


@contextmanager
def console() -> Iterator[None]:
    """Sends the log and the progress to stderr, and turns expected errors into one message and an exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = ProgressBars() if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else ProgressLines()
    handler.setFormatter(_SafeFormatter())
    log = logging.getLogger("rewardsmith")
    handlers, propagate, level = log.handlers, log.propagate, log.level
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    try:
        with subscribed(handler.show):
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
    finally:
        log.handlers, log.propagate = handlers, propagate
        log.setLevel(level)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1, default=str))


def print_outcome(summary: Summary, files: Workspace) -> None:
    """Prints a finished search's verdict, its scores beside the baselines', its notes and where its files are."""
    from rewardsmith.report import live, wording

    def interval(score: Confirmed) -> str:
        return f"{score.mean:.2f}  ({describe_interval(score.low, score.high)})"

    winner, task = summary.winner, files.report_plan().task
    assert winner
    audit_file = files.winner_folder / "audit.json"
    verdict = wording.outcome(summary, read_record(audit_file, Audit) if audit_file.exists() else None)
    blocks, rows = [[verdict.headline, fill(verdict.detail, WIDTH)]], {}
    if confirmed := winner.confirmed:
        rows[f"the winner, {winner.id}, retrained on fresh seeds"] = interval(confirmed)
        if confirmed.requirements:
            blocks.append(requirement_lines(task.requirements, confirmed.requirements))
        elif summary.measure == "success":
            for rule, rate in {"last": confirmed.final_step, "any": confirmed.any_step}.items():
                if rule != summary.success_at and rate is not None:
                    rows[f"  counting success at {rule} step"] = f"{rate:.2f}"
    if winner.selection_score is not None:
        rows["the winner during the search"] = f"{winner.selection_score:.2f}"
    for name, score in summary.baselines.items():
        about = f" ({wording.BASELINES[name]})" if name in wording.BASELINES else ""
        rows[f"{name} reward{about}"] = interval(score)
    rows |= {wording.UNTRAINED[name]: f"{score.mean:.2f}" for name, score in summary.untrained.items()}
    if rows:
        table = [f"  {name:<{max(map(len, rows))}}  {value}" for name, value in rows.items()]
        blocks.append([f"The score is {wording.score_meaning(task)}:", *table])
    blocks.append([_item(note) for note in summary.notes])
    places = [f"Reward: {files.reports / winner.reward_file}", f"Report: {files.reports / 'index.html'}"]
    blocks.append([*places, live.elapsed_sentence(files)])
    print(plain("".join("\n" + "\n".join(filter(None, block)) + "\n" for block in blocks if block)), end="")


def _item(text: str) -> str:
    """An item of a list. Commands and paths in it stay whole."""
    return fill(
        text, WIDTH, initial_indent="  - ", subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )


def requirement_lines(requirements: Sequence[RequirementInfo], results: Mapping[str, RequirementResult]) -> list[str]:
    """A table of each requirement's mean value, its limit, and the share of the episodes that meet it."""
    rows = [("requirement", "mean", "limit", "episodes within")]
    for each in requirements:
        result = results[each.name]
        rows.append((each.name, with_unit(result.value, each), each.limit, f"{result.met:.0%}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [plain("  " + "  ".join(map(str.ljust, row, widths)).rstrip()) for row in rows]


def print_ratings(results: "Results") -> None:
    """Prints each candidate's mean ratings, every answer, and the agreement table."""
    lines = [f"Ratings: {results.ratings}"]
    if results.unmatched:
        lines.append(f"{results.unmatched} more are of episodes that the search has since replaced, and are not shown.")
    if results.candidates:
        lines += [
            "The raters' means. Completion and naturalness run from 1 (worst) to 5, and confidence from 1 to 3.",
            "`judge` is a model's rating, if any. Candidates whose policies played the same episode share its ratings.",
        ]
        lines += ["", "candidate  raters  completion  naturalness  confidence  judge      score"]
    for c in results.candidates:
        means = f"{c.completion:>12.1f}{c.naturalness:>13.1f}{c.confidence:>12.1f}"
        lines.append(
            f"{c.id:<11}{c.raters:>6}{means}{_two_places(c.judge_score):>7}{_two_places(c.benchmark_score):>11}"
        )
    if results.answers:
        lines += ["", "Answers"]
    for a in results.answers:
        said = f"completion {a.completion}, naturalness {a.naturalness}"
        if a.preferred:
            said = "about equal" if a.preferred == "tie" else f"prefers {a.preferred}"
        comment = " ".join(a.comment.split())
        lines.append(f"  {' or '.join(a.ids):<16}{a.rater}: {said}, confidence {a.confidence}. {comment}".rstrip())
    if results.agreement:
        lines += ["", "Agreement (1 is full, 0 is chance, - is undefined)"]
    for row in results.agreement:
        count = f"over {row.shared}" if row.same is None else f"same on {row.same} of {row.shared}"
        figure = f"{row.statistic:<9}{_two_places(row.value):>5}  {count:<18}"
        lines.append(f"  {row.measure:<13}{figure}{row.first} and {row.second}")
    print(plain("\n".join(lines)))


def _two_places(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def audit_lines(audit: Audit) -> list[str]:
    lines = ["", fill(audit.shortfall, WIDTH), *map(_item, audit.diagnosis)] if audit.shortfall else []
    if not audit.complete:
        lines += ["", "The audit could not be completed, because the reward broke. Fix it, and audit it again."]
    elif audit.findings:
        lines += ["", "Findings", *(_item(f"{finding.kind}. {finding.message}") for finding in audit.findings)]
    elif audit.shortfall:
        lines += ["", "The checks that could be made found nothing, which does not clear the reward."]
    else:
        lines += ["", "No findings. That is no proof that the reward cannot be gamed."]
    if audit.warnings:
        lines += ["", "Warnings", *map(_item, audit.warnings)]
    if audit.measurements:
        lines += [
            "",
            "    trained  reference  episodes  (policies trained on this reward, and on the environment's own)",
        ]
    for row in audit.measurements:
        reference = "-" if row.reference is None else f"{row.reference:.3g}"
        lines.append(f"{row.value:>11.3g}{reference:>11}{row.episodes:>10}  {row.label}")
    if audit.unchecked:
        lines += ["", "Not checked", *(_item(f"{each.what}: {each.why}") for each in audit.unchecked)]
    return [*lines, "", f"{audit.env_steps:,} simulator steps in all."]
