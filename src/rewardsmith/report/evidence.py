"""Joins a finished search's records by candidate."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

from rewardsmith.records.audit import Audit
from rewardsmith.records.calls import ModelCall
from rewardsmith.records.candidates import Candidate, Verdict
from rewardsmith.records.randomisation import RANDOMISATION_FILE, Randomisation
from rewardsmith.records.state import EvaluatedCandidate, ranked
from rewardsmith.records.summary import CandidateSummary, Confirmation, Retraining, Summary
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainResult
from rewardsmith.store.files import S, read_record
from rewardsmith.store.workspace import Workspace

ALL_TOLD_UP_TO = 500
TOLD_OF_MORE = 100


@dataclass(frozen=True)
class Story:
    """All that is known of one candidate."""

    row: CandidateSummary
    member: EvaluatedCandidate
    proposal: Candidate
    refusals: tuple[Verdict, ...]
    """Attempts that were repaired or replaced."""
    training: TrainResult
    calls: tuple[ModelCall, ...]


@dataclass(frozen=True)
class MeanCurve:
    """The task's score during a reward's retrainings, over their seeds."""

    env_steps: list[int]
    mean: list[float]
    least: list[float]
    most: list[float]


@dataclass(frozen=True)
class Evidence:
    summary: Summary
    task: TaskInfo
    stories: dict[str, Story]
    """By id, oldest first."""
    confirmation: Confirmation
    epic: dict[frozenset[str], float | None]
    """By pair of ids; one may be `reference`."""
    round_calls: dict[int, tuple[ModelCall, ...]]
    """Those that served a whole round."""
    audit: Audit | None
    physics: Randomisation | None

    @property
    def winner(self) -> Story | None:
        return self.stories[self.summary.winner.id] if self.summary.winner else None

    @cached_property
    def winners_line(self) -> list[str]:
        """The winner and its ancestors, newest first."""
        line = {self.winner.row.id} if self.winner else set()
        for id, story in reversed(self.stories.items()):
            if id in line:
                line.update(story.row.parents)
        return [id for id in reversed(self.stories) if id in line]

    @cached_property
    def by_merit(self) -> list[str]:
        """Every id: the winner, then by fitness, then those without one."""
        fittest = [member.id for member in ranked(story.member for story in self.stories.values())]
        return list(dict.fromkeys([*self.winners_line[:1], *fittest, *self.stories]))

    @cached_property
    def told(self) -> dict[str, Story]:
        """The stories that the page tells in full, oldest first."""
        if len(self.stories) <= ALL_TOLD_UP_TO:
            return self.stories
        kept = set(list(dict.fromkeys(self.winners_line + self.by_merit))[:TOLD_OF_MORE])
        return {id: story for id, story in self.stories.items() if id in kept}

    @cached_property
    def measured(self) -> set[str]:
        """The rewards that have an EPIC distance to any other."""
        return {name for pair, value in self.epic.items() if value is not None for name in pair}

    @property
    def curves(self) -> dict[str, MeanCurve]:
        curves = {name: _mean_curve(runs) for name, runs in self.confirmation.rewards.items()}
        return {name: curve for name, curve in curves.items() if curve.env_steps}


def gather(workspace: Workspace) -> Evidence:
    summary = workspace.summary()
    rows = {row.id: row for row in summary.candidates}
    members = workspace.state(len(summary.rounds)).members
    stories, round_calls = {}, {}
    epic: dict[frozenset[str], float | None] = {}
    for round in range(1, len(summary.rounds) + 1):
        verdicts, results = workspace.verdicts(round), workspace.trainings(round).results
        verified = {entry.id: entry for entry in verdicts.candidates}
        proposals = workspace.proposals(round)
        for candidate in proposals.candidates:
            id = candidate.id
            stories[id] = Story(
                rows[id],
                members[id],
                candidate,
                verified[id].refusals,
                results.get(id, TrainResult()),
                candidate.calls + verified[id].calls,
            )
        if calls := proposals.calls + verdicts.calls + workspace.evaluations(round).calls:
            round_calls[round] = calls
        if distances := workspace.measurements(round).distances:
            table = distances.between | {"reference": distances.to_reference}
            epic |= {frozenset((a, b)): value for a, row in table.items() for b, value in row.items()}
    confirmation = workspace.confirmation() if summary.winner else Confirmation()
    audit = _if_written(workspace.winner_folder / "audit.json", Audit) if summary.winner else None
    physics = _if_written(workspace.winner_folder / RANDOMISATION_FILE, Randomisation) if summary.winner else None
    return Evidence(summary, workspace.report_plan().task, stories, confirmation, epic, round_calls, audit, physics)


def _if_written(path: Path, kind: type[S]) -> S | None:
    return read_record(path, kind) if path.exists() else None


def _mean_curve(retrainings: tuple[Retraining, ...]) -> MeanCurve:
    """A retraining that broke is left out. The curve ends with the shortest of the others."""
    results = [run.result for run in retrainings if run.result.task_curve and not run.result.cause]
    scores = list(zip(*(result.task_curve for result in results), strict=False))
    steps = zip(*(result.curves.env_steps for result in results), strict=False)
    return MeanCurve(
        [round(fmean(point)) for point in steps],
        [fmean(point) for point in scores],
        [min(point) for point in scores],
        [max(point) for point in scores],
    )
