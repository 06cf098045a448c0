"""Joins a search's stored records by candidate, for the report, the watch page and MLflow."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np

from rewardsmith.records.audit import Audit
from rewardsmith.records.calls import ModelCall
from rewardsmith.records.candidates import Candidate, Verdict
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.requirements import RequirementResult, requirement_results
from rewardsmith.records.state import EvaluatedCandidate, SearchState, ranked
from rewardsmith.records.summary import RANDOMISATION_FILE, CandidateSummary, Confirmation, Randomisation, Summary
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainResult
from rewardsmith.store.files import S, read_record
from rewardsmith.store.workspace import Workspace, consistent_summary

SHOW_ALL_UP_TO = 500
SHOWN_OF_MORE = 100
"""Of a search with more than `SHOW_ALL_UP_TO` candidates, the page shows this many."""


@dataclass(frozen=True)
class CandidateView:
    """Everything that the stages recorded about one candidate."""

    row: CandidateSummary
    """Its status and scores, as in `summary.json`."""
    member: EvaluatedCandidate
    """Its code, fitness and feedback, as the search knew them."""
    proposal: Candidate
    """What the proposer was asked for, and wrote."""
    refusals: tuple[Verdict, ...]
    """Attempts that were repaired or replaced."""
    training: TrainResult
    calls: tuple[ModelCall, ...]
    findings: tuple[str, ...]
    """Why its policy fails, in sentences."""
    rollouts: Rollouts | None = None
    """Its policy's evaluation episodes."""
    requirements: Mapping[str, RequirementResult] = field(default_factory=dict)
    """How those episodes did on each of the task's requirements."""
    seeds: int = 1
    """How many times it was trained. `training` and `rollouts` are those of the first."""

    @property
    def status(self) -> str:
        """The row's status, or `stopped` if a scheduler ended its training in favour of other candidates."""
        return "stopped" if self.row.status == "trained" and self.training.stop_reason == "dropped" else self.row.status


@dataclass(frozen=True)
class MeanCurve:
    """The task's score during a reward's retrainings: its mean, lowest and highest over the seeds, at each step."""

    env_steps: list[int]
    mean: list[float]
    least: list[float]
    most: list[float]


@dataclass(frozen=True)
class SearchView:
    """Everything that a finished search recorded."""

    summary: Summary
    task: TaskInfo
    candidates: dict[str, CandidateView]
    """By id, oldest first."""
    confirmation: Confirmation
    round_calls: dict[int, tuple[ModelCall, ...]]
    """By round, the model calls that belong to no one candidate, such as the judge's."""
    audit: Audit | None
    physics: Randomisation | None

    @property
    def winner(self) -> CandidateView | None:
        return self.candidates[self.summary.winner.id] if self.summary.winner else None

    @cached_property
    def winner_lineage(self) -> list[str]:
        """The winner and its ancestors, newest first."""
        line = {self.winner.row.id} if self.winner else set()
        for id, view in reversed(self.candidates.items()):
            if id in line:
                line.update(view.row.parents)
        return [id for id in reversed(self.candidates) if id in line]

    @cached_property
    def ranking(self) -> list[str]:
        """Every id: the winner, then by fitness, then those without one."""
        fittest = [member.id for member in ranked(view.member for view in self.candidates.values())]
        return list(dict.fromkeys([*self.winner_lineage[:1], *fittest, *self.candidates]))

    @cached_property
    def shown(self) -> dict[str, CandidateView]:
        """The candidates that the page shows in full, oldest first."""
        if len(self.candidates) <= SHOW_ALL_UP_TO:
            return self.candidates
        kept = set(list(dict.fromkeys(self.winner_lineage + self.ranking))[:SHOWN_OF_MORE])
        return {id: view for id, view in self.candidates.items() if id in kept}

    @cached_property
    def shades(self) -> dict[str, float]:
        """Each candidate's benchmark score scaled to between 0 and 1, for its colour. A success rate stays as it is."""
        scores = {id: s.row.benchmark_score for id, s in self.candidates.items() if s.row.benchmark_score is not None}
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


def read_search(workspace: Workspace) -> SearchView:
    """Reads a finished search. Raises an error if its summary does not match its rounds."""
    summary, state = consistent_summary(workspace)
    rounds = range(1, len(summary.rounds) + 1)
    candidates, round_calls = candidate_views(workspace, summary.candidates, state), {}
    for round in rounds:
        records = (workspace.proposals(round), workspace.verdicts(round), workspace.evaluations(round))
        if calls := tuple(call for record in records for call in record.calls):
            round_calls[round] = calls
    confirmation = workspace.confirmation() if summary.winner else Confirmation()
    audit = _if_written(workspace.winner_folder / "audit.json", Audit) if summary.winner else None
    physics = _if_written(workspace.winner_folder / RANDOMISATION_FILE, Randomisation) if summary.winner else None
    return SearchView(summary, workspace.report_plan().task, candidates, confirmation, round_calls, audit, physics)


def candidate_rows(files: Workspace, round: int, state: SearchState) -> Iterable[CandidateSummary]:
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


def candidate_views(
    workspace: Workspace, rows: Iterable[CandidateSummary], state: SearchState
) -> dict[str, CandidateView]:
    """The view of each of these candidates, by id. The rows must be in the order of their rounds."""
    candidates, requirements = {}, workspace.report_plan().task.requirements
    for round, round_rows in groupby(rows, lambda row: row.round):
        proposals = {each.id: each for each in workspace.proposals(round).candidates}
        verified = {each.id: each for each in workspace.verdicts(round).candidates}
        trainings, measured = workspace.trainings(round), workspace.measurements(round)
        for row in round_rows:
            proposal, checked = proposals[row.id], verified[row.id]
            result = trainings.results.get(row.id, TrainResult())
            seeds = 1 + sum(row.id in repeat for repeat in trainings.repeats)
            calls, rollouts = proposal.calls + checked.calls, measured.rollouts.get(row.id)
            diagnosis = tuple(finding.message for finding in measured.findings.get(row.id, ()))
            met = requirement_results([rollouts.benchmark], requirements) if rollouts and rollouts.benchmark else {}
            candidates[row.id] = CandidateView(
                row, state.members[row.id], proposal, checked.refusals, result, calls, diagnosis, rollouts, met, seeds
            )
    return candidates


def _if_written(path: Path, kind: type[S]) -> S | None:
    return read_record(path, kind) if path.exists() else None


def _mean_curve(results: Sequence[TrainResult], grid: list[int]) -> MeanCurve:
    """Up to the end of the longest training. One that stopped sooner keeps its last value."""
    longest = max(result.curves.env_steps[-1] for result in results)
    steps = grid[: bisect_left(grid, longest) + 1]
    scores = np.array([np.interp(steps, result.curves.env_steps, result.task_curve) for result in results])
    return MeanCurve(steps, scores.mean(axis=0).tolist(), scores.min(axis=0).tolist(), scores.max(axis=0).tolist())
