"""Joins a finished search's records by candidate."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np

from rewardsmith.records.audit import Audit
from rewardsmith.records.calls import ModelCall
from rewardsmith.records.candidates import Candidate, Verdict
from rewardsmith.records.randomisation import RANDOMISATION_FILE, Randomisation
from rewardsmith.records.state import EvaluatedCandidate, SearchState, ranked
from rewardsmith.records.summary import CandidateSummary, Confirmation, Summary
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainResult
from rewardsmith.store.earned import earned_summary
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
    diagnosis: tuple[str, ...]
    """Why its policy fails, in sentences."""

    @property
    def status(self) -> str:
        """The record's, or `stopped` for a training that was cut short in favour of others."""
        return "stopped" if self.row.status == "trained" and self.training.stop_reason == "dropped" else self.row.status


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
    def shades(self) -> dict[str, float]:
        """Each benchmark score from 0 to 1: a success rate as it is, and any other between the lowest and highest."""
        scores = {id: s.row.benchmark_score for id, s in self.stories.items() if s.row.benchmark_score is not None}
        ends = (0, 1) if self.summary.measure == "success" else sorted(scores.values())
        return {id: (score - ends[0]) / (ends[-1] - ends[0] or 1) for id, score in scores.items()}

    @property
    def curves(self) -> dict[str, MeanCurve]:
        """By reward, on one grid of steps: that of the longest retraining. A retraining that broke is left out."""
        results = {
            name: sound
            for name, runs in self.confirmation.rewards.items()
            if (sound := [run.result for run in runs if run.result.task_curve and not run.result.cause])
        }
        grids = [result.curves.env_steps for each in results.values() for result in each]
        grid = list(max(grids, key=lambda steps: steps[-1], default=()))
        return {name: _mean_curve(each, grid) for name, each in results.items()}


def gather(workspace: Workspace) -> Evidence:
    summary, state = earned_summary(workspace)
    rounds = range(1, len(summary.rounds) + 1)
    stories, round_calls = stories_of(workspace, summary.candidates, state), {}
    for round in rounds:
        records = (workspace.proposals(round), workspace.verdicts(round), workspace.evaluations(round))
        if calls := tuple(call for record in records for call in record.calls):
            round_calls[round] = calls
    confirmation = workspace.confirmation() if summary.winner else Confirmation()
    audit = _if_written(workspace.winner_folder / "audit.json", Audit) if summary.winner else None
    physics = _if_written(workspace.winner_folder / RANDOMISATION_FILE, Randomisation) if summary.winner else None
    return Evidence(summary, workspace.report_plan().task, stories, confirmation, round_calls, audit, physics)


def rows_of(files: Workspace, round: int, state: SearchState) -> Iterable[CandidateSummary]:
    """A finished round's candidates, as the summary lists them."""
    measured, results = files.measurements(round), files.trainings(round).results
    for verified in files.verdicts(round).candidates:
        member, result = state.members[verified.id], results.get(verified.id)
        rollouts = measured.rollouts.get(member.id) if member.status == "trained" else None
        yield CandidateSummary(
            id=member.id,
            round=round,
            parents=member.brief.parents,
            operator=member.brief.operator,
            status=member.status,
            cause=member.cause,
            line=result.line if result else verified.verdict.line,
            message=member.message,
            fitness=member.fitness,
            benchmark_score=rollouts.benchmark.score if rollouts and rollouts.benchmark else None,
            epic=None,
            env_steps=result.env_steps + result.extra_steps if result else 0,
        )


def stories_of(workspace: Workspace, rows: Iterable[CandidateSummary], state: SearchState) -> dict[str, Story]:
    stories = {}
    for round, own in groupby(rows, lambda row: row.round):
        proposals = {each.id: each for each in workspace.proposals(round).candidates}
        verified = {each.id: each for each in workspace.verdicts(round).candidates}
        results, findings = workspace.trainings(round).results, workspace.measurements(round).findings
        for row in own:
            proposal, checked, result = proposals[row.id], verified[row.id], results.get(row.id, TrainResult())
            calls, diagnosis = proposal.calls + checked.calls, tuple(f.message for f in findings.get(row.id, ()))
            stories[row.id] = Story(row, state.members[row.id], proposal, checked.refusals, result, calls, diagnosis)
    return stories


def _if_written(path: Path, kind: type[S]) -> S | None:
    return read_record(path, kind) if path.exists() else None


def _mean_curve(results: Sequence[TrainResult], grid: list[int]) -> MeanCurve:
    """Up to the end of the longest training. One that stopped sooner keeps its last value."""
    longest = max(result.curves.env_steps[-1] for result in results)
    steps = grid[: bisect_left(grid, longest) + 1]
    scores = np.array([np.interp(steps, result.curves.env_steps, result.task_curve) for result in results])
    return MeanCurve(steps, scores.mean(axis=0).tolist(), scores.min(axis=0).tolist(), scores.max(axis=0).tolist())
