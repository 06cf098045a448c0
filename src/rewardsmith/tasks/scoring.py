"""Scores an episode from its steps. Training, evaluation, the audit and exports all use this one rule.

A *step score* is a step's success flag (0 or 1), or what the step adds to the task's `score`. An episode that
terminates early is scored as if its remaining steps had been played in the state that it ended in.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import TYPE_CHECKING

from rewardsmith.records.arrays import Array
from rewardsmith.tasks.faults import TaskFault

if TYPE_CHECKING:
    from rewardsmith.records.task import SuccessAt, TaskInfo

SUCCESS_RULES = ("any", "last", "share")
MISSED = -1.0
"""Replaces the last step score of an episode that missed a requirement."""


class Ending(IntEnum):
    """Whether and why an episode ended at a step. Only `RUNNING` is false."""

    RUNNING = 0
    TRUNCATED = 1
    """The time limit was reached, or the environment reported `truncated`."""
    TERMINATED = 2
    CUT = 3
    """We stopped it before its end, as training does to save steps."""

    @staticmethod
    def of(terminated: bool, truncated: bool, cut: bool = False) -> Ending:
        if terminated:
            return Ending.TERMINATED
        if truncated:
            return Ending.TRUNCATED
        return Ending.CUT if cut else Ending.RUNNING


@dataclass
class ScoreTotals:
    """All that the scorer needs of an episode's step scores so far."""

    steps: int = 0
    total: float = 0.0
    first: float = 0.0
    last: float = 0.0
    lowest: float = 0.0
    """The lowest step score, or 0 if none was negative."""

    def add(self, step_scores: Array) -> None:
        """Takes the next steps' scores, of shape (steps,)."""
        if not len(step_scores):
            return
        if not self.steps:
            self.first = float(step_scores[0])
        self.steps += len(step_scores)
        self.total += float(step_scores.sum())
        self.last = float(step_scores[-1])
        self.lowest = min(self.lowest, float(step_scores.min()))


@dataclass(frozen=True)
class Scorer:
    """A task's rule for scoring episodes. The attributes mean what those of `TaskInfo` and `Task` do."""

    measure: str | None
    success_at: SuccessAt
    episode_steps: int
    terminates_on_success: bool | None = None
    truncates_early: bool = False
    has_requirements: bool = False
    success_test: bool = True
    own_time_limit: int | None = None
    longest_trial: int | None = None

    @staticmethod
    def of(info: TaskInfo) -> Scorer:
        return Scorer(
            info.measure,
            info.ref.success_at,
            info.episode_steps,
            info.terminates_on_success,
            info.truncates_early,
            bool(info.requirements),
            info.success_test,
            info.own_time_limit,
            info.longest_trial,
        )

    @property
    def pays_at_end(self) -> bool:
        """Whether the `sparse` reward is the episode's score at its last step. Otherwise it is each step's success."""
        return self.measure != "success" or self.success_at == "last" or self.has_requirements

    def score(self, step_scores: Array, ending: Ending) -> float:
        """An episode's score, from its step scores of shape (steps,). A success rule gives 0 to 1.

        >>> share = Scorer("success", "share", episode_steps=10)
        >>> import numpy as np
        >>> share.score(np.array([1, 1, 0]), Ending.TERMINATED)  # It fell at the third step.
        0.2
        >>> share.score(np.array([0, 0, 1]), Ending.TERMINATED)  # Reaching the goal ended it.
        0.8
        """
        totals = ScoreTotals()
        totals.add(step_scores)
        return self.score_totals(totals, ending)

    def score_totals(self, totals: ScoreTotals, ending: Ending) -> float:
        """The same from running totals. A `RUNNING` episode gets its score so far, or 0 with requirements."""
        if ending == Ending.TRUNCATED and self._is_early(totals.steps) is None:
            return self._score_either_way(totals)
        if self.has_requirements and (not ending or totals.lowest < 0 or self.fails_early(totals, ending)):
            return 0.0
        remaining = max(self.episode_steps - totals.steps, 0)
        if self._terminates(totals, ending):
            ending = Ending.TERMINATED
        if self.measure != "success":
            return totals.total + (remaining * self._step_cost(totals) if ending == Ending.TERMINATED else 0.0)
        if self.success_at == "any":
            return float(totals.total > 0)
        succeeds = self._terminated_in_success(totals) if ending == Ending.TERMINATED else totals.last > 0
        if self.success_at == "last":
            return float(succeeds)
        if ending in (Ending.RUNNING, Ending.TRUNCATED):
            return totals.total / max(totals.steps, 1)
        return (totals.total + (remaining if succeeds else 0)) / (totals.steps + remaining)

    def fails_early(self, totals: ScoreTotals, ending: Ending) -> bool:
        """Whether the episode terminated without success."""
        succeeded = totals.total > 0 if self.success_at == "any" else self._terminated_in_success(totals)
        return self._terminates(totals, ending) and not succeeded

    def _terminates(self, totals: ScoreTotals, ending: Ending) -> bool:
        return ending == Ending.TERMINATED or (ending == Ending.TRUNCATED and bool(self._is_early(totals.steps)))

    def _is_early(self, steps: int) -> bool | None:
        """Whether a truncation at this step is an event, and no time limit. None if no trial lasted long enough."""
        if steps >= self.episode_steps or steps == self.own_time_limit:
            return False
        if self.longest_trial is None:
            return self.truncates_early
        return True if self.truncates_early or self.own_time_limit or steps < self.longest_trial else None

    def _score_either_way(self, totals: ScoreTotals) -> float:
        """Raises TaskFault if it matters whether the truncation was a time limit."""
        score = replace(self, own_time_limit=totals.steps).score_totals(totals, Ending.TRUNCATED)
        if score != self.score_totals(totals, Ending.TERMINATED):
            raise TaskFault(
                f"The environment truncated an episode at step {totals.steps} of {self.episode_steps}, and the score "
                f"depends on why. If that is its own time limit, give the Task max_steps={totals.steps}. If it is an "
                "event such as a failure, report it as `terminated`.",
                "max_steps",
            )
        return score

    def _terminated_in_success(self, totals: ScoreTotals) -> bool:
        """A robot can fall while the success test still holds, so the test alone does not settle this."""
        if not totals.last or self.terminates_on_success is False:
            return False
        if self.terminates_on_success or self.success_at == "last":
            return True
        # If an earlier success did not end the episode, something else ended it, and must not earn the rest.
        return totals.total == totals.last

    def _step_cost(self, totals: ScoreTotals) -> float:
        """What each step after a termination adds to a summed score, so that failing early avoids no costs."""
        if self.terminates_on_success is None:
            got_worse = totals.last < totals.first
            return min(totals.last, 0.0) if got_worse else 0.0
        return 0.0 if self.terminates_on_success else totals.lowest
