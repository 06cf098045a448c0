"""What a search's runs hold, worked out from its files without MLflow."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rewardsmith.config.settings import OPTIONS
from rewardsmith.records.base import digest
from rewardsmith.records.calls import ModelCall
from rewardsmith.records.randomisation import RANDOMISATION_FILE
from rewardsmith.records.summary import Summary
from rewardsmith.records.training import REFERENCE, TrainResult
from rewardsmith.report.evidence import Evidence, Story
from rewardsmith.store.layout import STAGES
from rewardsmith.store.workspace import Workspace
from rewardsmith.tracking.runs import Point, as_params, safe_names

MOST_CHILDREN = 200
"""In a larger search only the winner gets a run. The others are rows of `candidates.json`."""
TABLES = ("candidates.json", "epic.json")
_COLUMNS = ("id", "round", "status", "cause", "fitness", "benchmark_score", "epic", "env_steps")


@dataclass(frozen=True)
class Contents:
    name: str
    params: dict[str, str]
    tags: dict[str, str]
    points: list[Point]
    texts: dict[str, str] = field(default_factory=dict)
    """Artifacts by file name. Empty ones are left out."""
    policy: Path | None = None
    calls: tuple[ModelCall, ...] = ()
    failed: bool = False


def content_key(workspace: Workspace, summary: Summary) -> str:
    """Equal for equal searches, wherever they lie."""
    rounds = range(1, len(summary.rounds) + 1)
    files = [workspace.record_file(stage, round) for round in rounds for stage in STAGES]
    files.append(workspace.winner_folder / RANDOMISATION_FILE)
    return digest(summary, digest_files(file for file in files if file.exists()))


def digest_files(files: Iterable[Path]) -> str:
    return digest([hashlib.sha256(file.read_bytes()).hexdigest() for file in files])


def of_search(workspace: Workspace, evidence: Evidence) -> Contents:
    summary, winner = evidence.summary, evidence.summary.winner
    points = _scores(summary.headline())
    for round in summary.rounds:
        best = evidence.stories.get(round.best or "")
        points += _scores({"best_benchmark_score": best.row.benchmark_score if best else None}, round.round)
    rows = [[*(getattr(s.row, name) for name in _COLUMNS), s.member.code] for s in evidence.stories.values()]
    texts = {"candidates.json": _table([*_COLUMNS, "code"], rows), "epic.json": _epic_table(evidence)}
    if winner:
        texts["reward.py"] = (workspace.reports / winner.reward_file).read_text(encoding="utf-8")
    calls = [call for calls in evidence.round_calls.values() for call in calls]
    calls += [call for story in evidence.stories.values() if not _has_run(story, evidence) for call in story.calls]
    if found := evidence.physics:
        texts[RANDOMISATION_FILE] = (workspace.winner_folder / RANDOMISATION_FILE).read_text(encoding="utf-8")
        calls += found.calls
        transfers = {"plain": found.plain, "randomised": found.randomised}
        points += _scores({f"held_out_{name}": t.held_out.mean for name, t in transfers.items() if t})
    confirming = next((run.result for runs in evidence.confirmation.rewards.values() for run in runs), TrainResult())
    return Contents(
        name=f"{summary.method} on {summary.task}, seed {summary.seed}",
        params=as_params(summary.settings | _options(confirming)),
        tags={
            "kind": "search",
            "proposer": summary.proposer,
            "winner": winner.id if winner else "none",
            "mlflow.note.content": "\n\n".join(map(_as_markdown_text, summary.notes)),
        },
        points=points,
        texts=texts,
        policy=workspace.reports / winner.policy_file if winner else None,
        # A request that recurs in later rounds was made once.
        calls=tuple({digest(call.request): call for call in calls}.values()),
        failed=winner is None,
    )


def of_candidates(workspace: Workspace, evidence: Evidence) -> Iterator[Contents]:
    for story in (story for story in evidence.stories.values() if _has_run(story, evidence)):
        row, member, result, reply = story.row, story.member, story.training, story.proposal.reply
        params = {"round": row.round, "operator": row.operator, "parents": ",".join(row.parents)}
        tags = {"status": row.status, "cause": row.cause, "line": row.line, "message": row.message}
        tags |= {"kind": "candidate", "won": str(story is evidence.winner).lower()}
        scores = row.model_dump(include={"fitness", "benchmark_score", "epic", "env_steps"})
        yield Contents(
            name=row.id,
            params=as_params(params | _options(result) | {"origin": story.proposal.origin}),
            tags={name: str(value) for name, value in tags.items() if value},
            points=_scores(scores) + _curves(result),
            texts={
                "reward.py": member.code,
                "feedback.txt": member.evaluation.feedback,
                "reply.txt": reply if reply.strip() != member.code.strip() else "",
            },
            policy=workspace.folder("train", row.round) / result.policy if result.policy else None,
            calls=story.calls,
            failed=row.status in ("refused", "failed"),
        )


def _has_run(story: Story, evidence: Evidence) -> bool:
    return len(evidence.stories) <= MOST_CHILDREN or story is evidence.winner


def _options(result: TrainResult) -> dict[str, Any]:
    return {f"{OPTIONS}.{name}": value for name, value in result.options.items()}


def _table(columns: list[str], rows: list[list[Any]]) -> str:
    return json.dumps({"columns": columns, "data": rows})


def _scores(values: Mapping[str, float | None], step: int = 0) -> list[Point]:
    return [(name, value, step) for name, value in values.items() if value is not None]


def _curves(result: TrainResult) -> list[Point]:
    curves = result.curves
    series = {
        "train/task_score": result.task_curve,
        "train/own_return": curves.own_return,
        "train/episode_length": curves.episode_length,
    }
    names = (f"component/{name}" for name in safe_names(curves.components))
    series |= dict(zip(names, curves.components.values(), strict=True))
    return [
        (name, value, step)
        for name, values in series.items()
        for step, value in zip(curves.env_steps, values, strict=False)
    ]


def _epic_table(evidence: Evidence) -> str:
    """The symmetric matrix. Null is undefined or not measured."""
    pairs = evidence.epic | {frozenset([name]): 0.0 for name in evidence.measured}
    known = {name for pair in pairs for name in pair}
    names = [name for name in (REFERENCE, *evidence.stories) if name in known]
    rows = [[a, *(pairs.get(frozenset((a, b))) for b in names)] for a in names]
    return _table(["reward", *names], rows) if names else ""


def _as_markdown_text(text: str) -> str:
    """The UI reads a run's description as Markdown."""
    return "".join(f"&#{ord(char)};" if char in "\\`*_[]<>&#!|~" else char for char in text)
