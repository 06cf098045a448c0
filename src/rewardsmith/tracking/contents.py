"""What a search's runs hold, worked out from its files without MLflow."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from rewardsmith.config.settings import OPTIONS
from rewardsmith.records.base import digest
from rewardsmith.records.calls import ModelCall
from rewardsmith.records.candidates import Candidate
from rewardsmith.records.randomisation import RANDOMISATION_FILE
from rewardsmith.records.summary import Summary
from rewardsmith.records.training import REFERENCE, TrainResult
from rewardsmith.report.evidence import Evidence, Story
from rewardsmith.store.earned import trained_policy, winner_policy
from rewardsmith.store.layout import STAGES
from rewardsmith.store.workspace import Workspace
from rewardsmith.tracking.runs import Point, as_params, safe_names

MOST_CHILDREN = 200
"""In a larger search only the winner gets a run. The others are rows of `candidates.json`."""
TABLES = ("candidates.json", "epic.json")
_COLUMNS = ("id", "round", "status", "cause", "fitness", "benchmark_score", "epic", "env_steps", "code")


@dataclass(frozen=True)
class Contents:
    name: str
    params: dict[str, str]
    tags: dict[str, str]
    figures: dict[str, float] = field(default_factory=dict)
    curves: list[Point] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)
    """Artifacts by file name. Empty ones are left out."""
    policy: Path | None = None
    calls: tuple[ModelCall, ...] = ()
    ending: Literal["FINISHED", "FAILED", "RUNNING", "SCHEDULED", "KILLED"] = "FINISHED"
    """MLflow's own status. The tag `status` says more."""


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
    figures, own = dict(summary.headline()), evidence.winner
    figures |= _measured(own.row.model_dump(include={"fitness", "benchmark_score", "epic"})) if own else {}
    leaders = {r.round: best.row for r in summary.rounds if (best := evidence.stories.get(r.best or ""))}
    told = [dict(s.row) | {"status": s.status, "code": s.member.code} for s in evidence.stories.values()]
    rows = [[each[name] for name in _COLUMNS] for each in told]
    texts = {"candidates.json": _table(list(_COLUMNS), rows), "epic.json": _epic_table(evidence)}
    if own:
        texts["reward.py"] = own.member.reward  # The file in winner/ may have been edited.
    calls = [call for calls in evidence.round_calls.values() for call in calls]
    calls += [call for story in evidence.stories.values() if not _has_run(story, evidence) for call in story.calls]
    if found := evidence.physics:
        texts[RANDOMISATION_FILE] = (workspace.winner_folder / RANDOMISATION_FILE).read_text(encoding="utf-8")
        calls += found.calls
        transfers = {"plain": found.plain, "randomised": found.randomised}
        figures |= _measured({f"held_out_{name}": t.held_out.mean for name, t in transfers.items() if t})
    confirming = next((run.result for runs in evidence.confirmation.rewards.values() for run in runs), TrainResult())
    return Contents(
        name=title(summary.method, summary.task, summary.seed) + (f": {winner.id} won" if winner else ""),
        params=as_params(summary.settings | _options(confirming) | ({"round": own.row.round} if own else {})),
        tags={
            "kind": "search",
            "status": "finished" if winner else "no winner",
            "proposer": summary.proposer,
            "winner": winner.id if winner else "none",
            "mlflow.note.content": "\n\n".join(map(_as_markdown_text, summary.notes)),
        },
        figures=figures,
        curves=[
            ("best_benchmark_score", row.benchmark_score, round)
            for round, row in leaders.items()
            if row.benchmark_score is not None
        ],
        texts=texts,
        policy=winner_policy(workspace, winner, own.member) if winner and own else None,
        # A request that recurs in later rounds was made once.
        calls=tuple({digest(call.request): call for call in calls}.values()),
        ending="FINISHED" if winner else "FAILED",
    )


def title(method: str, task: str, seed: int) -> str:
    return f"{method} on {task}, seed {seed}"


def of_candidates(workspace: Workspace, evidence: Evidence) -> dict[str, Contents]:
    """By `key_of`."""
    stories = (story for story in evidence.stories.values() if _has_run(story, evidence))
    return {key_of(s.proposal): of_story(workspace, s, won=s is evidence.winner) for s in stories}


def key_of(proposal: Candidate) -> str:
    """Among the runs of one search."""
    return digest("candidate", proposal)


def of_training(proposal: Candidate, result: TrainResult, status: str) -> Contents:
    """What is known of a candidate before its round is over."""
    brief = proposal.brief
    params = {"round": proposal.round, "operator": brief.operator, "parents": ",".join(brief.parents)}
    return Contents(
        name=proposal.id,
        params=as_params(params | _options(result) | {"origin": proposal.origin}),
        tags={"kind": "candidate", "status": status},
        curves=_curves(result),
    )


def of_story(workspace: Workspace, story: Story, won: bool = False) -> Contents:
    row, member, result, reply = story.row, story.member, story.training, story.proposal.reply
    begun = of_training(story.proposal, result, story.status)
    tags = {"won": str(won).lower(), "cause": row.cause, "line": row.line, "message": row.message}
    tags["mlflow.note.content"] = "\n\n".join(map(_as_markdown_text, story.diagnosis))
    return replace(
        begun,
        name=row.id + " (winner)" * won,
        tags=begun.tags | {name: str(value) for name, value in tags.items() if value},
        figures=_measured(row.model_dump(include={"fitness", "benchmark_score", "epic", "env_steps"})),
        texts={
            "reward.py": member.code,
            "feedback.txt": member.evaluation.feedback,
            "reply.txt": reply if reply.strip() != member.code.strip() else "",
        },
        policy=trained_policy(workspace, row.round, result.policy) if result.policy else None,
        calls=story.calls,
        ending="FAILED" if row.status in ("refused", "failed") else "FINISHED",
    )


def _has_run(story: Story, evidence: Evidence) -> bool:
    return len(evidence.stories) <= MOST_CHILDREN or story is evidence.winner


def _options(result: TrainResult) -> dict[str, Any]:
    return {f"{OPTIONS}.{name}": value for name, value in result.options.items()}


def _table(columns: list[str], rows: list[list[Any]]) -> str:
    return json.dumps({"columns": columns, "data": rows})


def _measured(values: Mapping[str, float | None]) -> dict[str, float]:
    return {name: value for name, value in values.items() if value is not None}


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
    known = {name for pair in evidence.epic for name in pair}
    names = [name for name in (REFERENCE, *evidence.stories) if name in known]
    rows = [[a, *(evidence.distance(a, b) for b in names)] for a in names]
    return _table(["reward", *names], rows) if names else ""


def _as_markdown_text(text: str) -> str:
    """The UI reads a run's description as Markdown."""
    return "".join(f"&#{ord(char)};" if char in "\\`*_[]<>&#!|~" else char for char in text)
