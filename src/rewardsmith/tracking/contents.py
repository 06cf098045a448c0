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
from rewardsmith.records.randomisation import RANDOMISATION_FILE, Randomisation
from rewardsmith.records.summary import Summary
from rewardsmith.records.training import TrainResult
from rewardsmith.store.files import read_record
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


def of_search(workspace: Workspace, summary: Summary) -> Contents:
    winner, rounds = summary.winner, range(1, len(summary.rounds) + 1)
    points = _scores(summary.headline())
    scores = {candidate.id: candidate.benchmark_score for candidate in summary.candidates}
    for round in summary.rounds:
        points += _scores({"best_benchmark_score": scores.get(round.best or "")}, round.round)
    texts = {"candidates.json": _candidate_table(workspace, summary), "epic.json": _epic_table(workspace, summary)}
    if winner:
        texts["reward.py"] = (workspace.reports / winner.reward_file).read_text(encoding="utf-8")
    # A request that recurs in later rounds was made once.
    calls = {
        digest(call.request): call
        for round in rounds
        for record in (workspace.proposals(round), workspace.verdicts(round), workspace.evaluations(round))
        for call in record.calls
    }
    if len(summary.candidates) > MOST_CHILDREN:
        calls |= {
            digest(call.request): call
            for round in rounds
            for group in (workspace.proposals(round).candidates, workspace.verdicts(round).candidates)
            for each in group
            for call in each.calls
            if not _won(each.id, summary)
        }
    if (path := workspace.winner_folder / RANDOMISATION_FILE).exists():
        found = read_record(path, Randomisation)
        texts[RANDOMISATION_FILE] = path.read_text(encoding="utf-8")
        calls |= {digest(call.request): call for call in found.calls}
        transfers = {"plain": found.plain, "randomised": found.randomised}
        points += _scores({f"held_out_{name}": t.held_out.mean for name, t in transfers.items() if t})
    return Contents(
        name=f"{summary.method} on {summary.task}, seed {summary.seed}",
        params=as_params(summary.settings | _confirming_options(workspace)),
        tags={
            "kind": "search",
            "proposer": summary.proposer,
            "winner": winner.id if winner else "none",
            "mlflow.note.content": "\n\n".join(map(_as_markdown_text, summary.notes)),
        },
        points=points,
        texts=texts,
        policy=workspace.reports / winner.policy_file if winner else None,
        calls=tuple(calls.values()),
        failed=winner is None,
    )


def of_candidates(workspace: Workspace, summary: Summary) -> Iterator[Contents]:
    rows = {row.id: row for row in summary.candidates}
    members = workspace.state(len(summary.rounds)).members
    for round in range(1, len(summary.rounds) + 1):
        verified = {entry.id: entry for entry in workspace.verdicts(round).candidates}
        results = workspace.trainings(round).results
        for candidate in workspace.proposals(round).candidates:
            row, member = rows[candidate.id], members[candidate.id]
            result = results.get(row.id, TrainResult())
            won = _won(row.id, summary)
            if len(rows) > MOST_CHILDREN and not won:
                continue
            params = {"round": round, "operator": row.operator, "parents": ",".join(row.parents)}
            params |= _options(result)
            tags = {"status": row.status, "cause": row.cause, "line": row.line, "message": row.message}
            scores = row.model_dump(include={"fitness", "benchmark_score", "epic", "env_steps"})
            yield Contents(
                name=row.id,
                params=as_params(params | {"origin": candidate.origin}),
                tags={"kind": "candidate", "won": str(won).lower()} | {k: str(v) for k, v in tags.items() if v},
                points=_scores(scores) + _curves(result),
                texts={
                    "reward.py": member.code,
                    "feedback.txt": member.evaluation.feedback,
                    "reply.txt": candidate.reply if candidate.reply.strip() != member.code.strip() else "",
                },
                policy=workspace.folder("train", round) / result.policy if result.policy else None,
                calls=candidate.calls + verified[row.id].calls,
                failed=row.status in ("refused", "failed"),
            )


def _options(result: TrainResult) -> dict[str, Any]:
    return {f"{OPTIONS}.{name}": value for name, value in result.options.items()}


def _confirming_options(workspace: Workspace) -> dict[str, Any]:
    retrainings = [run for runs in workspace.confirmation().rewards.values() for run in runs]
    return _options(retrainings[0].result) if retrainings else {}


def _won(id: str, summary: Summary) -> bool:
    return summary.winner is not None and summary.winner.id == id


def _candidate_table(workspace: Workspace, summary: Summary) -> str:
    members = workspace.state(len(summary.rounds)).members
    data = [[*(getattr(row, name) for name in _COLUMNS), members[row.id].code] for row in summary.candidates]
    return json.dumps({"columns": [*_COLUMNS, "code"], "data": data})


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


def _epic_table(workspace: Workspace, summary: Summary) -> str:
    """The symmetric matrix, in the layout of MLflow's tables. Null is undefined or not measured."""
    pairs: dict[tuple[str, str], float | None] = {}
    for round in range(1, len(summary.rounds) + 1):
        if distances := workspace.measurements(round).distances:
            pairs |= {("reference", id): value for id, value in distances.to_reference.items()}
            pairs |= {(b, a): value for a, row in distances.between.items() for b, value in row.items()}
    names = list(dict.fromkeys(name for pair in pairs for name in pair))
    pairs |= {(b, a): value for (a, b), value in pairs.items()}
    pairs |= {(a, a): 0.0 for (a, _), value in pairs.items() if value is not None}
    data = [[a, *(pairs.get((a, b)) for b in names)] for a in names]
    return json.dumps({"columns": ["reward", *names], "data": data}) if names else ""


def _as_markdown_text(text: str) -> str:
    """The UI reads a run's description as Markdown."""
    return "".join(f"&#{ord(char)};" if char in "\\`*_[]<>&#!|~" else char for char in text)
