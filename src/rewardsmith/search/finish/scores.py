"""The confirmation's scores with their intervals, and whether the winner beats an idle and a random policy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from rewardsmith.evaluate.interval import confirmed
from rewardsmith.policies.actor import IDLE
from rewardsmith.records.evaluation import Benchmark, Rollouts
from rewardsmith.records.summary import Confirmation, Confirmed
from rewardsmith.statistics import RATE, difference, interval
from rewardsmith.store.earned import WINNER


@dataclass(frozen=True)
class FinalScores:
    confirmation: Confirmation
    untrained: Mapping[str, Rollouts]
    """The idle and random policies' episodes."""
    selection_score: float | None
    """The winner's score during the search."""

    @cached_property
    def seen(self) -> list[float]:
        """What any policy scored on this task. Where a score has no bounds, these show how far a training can fall."""
        retrained = [run.rollouts for runs in self.confirmation.rewards.values() for run in runs if run.rollouts]
        scores = [each.score for each in _benchmarks([*retrained, *self.untrained.values()])]
        return scores if self.selection_score is None else [*scores, self.selection_score]

    def of_reward(self, name: str) -> Confirmed | None:
        """None if the task has no score, or any retraining broke: leaving that seed out would flatter the rest."""
        runs = self.confirmation.rewards.get(name, ())
        rollouts = [run.rollouts for run in runs if run.rollouts and run.rollouts.benchmark]
        if not runs or len(rollouts) < len(runs):
            return None
        return self._pooled(rollouts).model_copy(update={"env_steps": tuple(run.result.env_steps for run in runs)})

    def of_untrained(self) -> dict[str, Confirmed]:
        """There is no luck of training here, so the intervals are over episodes."""
        scores = {}
        for name, rollouts in self.untrained.items():
            [episodes] = _benchmarks([rollouts])
            _, low, high = interval(episodes.scores, RATE if episodes.final else None, others=self.seen)
            ends = {"low": None, "high": None} if np.isnan(low) else {"low": low, "high": high}
            scores[name] = self._pooled([rollouts]).model_copy(update=ends)
        return scores

    @cached_property
    def unbeaten(self) -> dict[str, Benchmark]:
        """The untrained policies whose score the winner's does not exceed by an interval above 0."""
        winner, unbeaten = self.of_reward(WINNER), {}
        for name, rollouts in self.untrained.items():
            [rival] = _benchmarks([rollouts])
            bounds = RATE if rival.final else None
            if winner and not difference(winner.seeds, rival.scores, bounds, others=self.seen).low > 0:
                unbeaten[name] = rival
        return unbeaten

    def caveats(self) -> Iterator[str]:
        """Sentences on what makes the winner's score worth less than it looks."""
        if (winner := self.of_reward(WINNER)) is None:
            return
        for name, rival in self.unbeaten.items():
            if rival.score:
                policy = "An idle policy" if name == IDLE else "A random policy"
                yield f"{policy} scores {rival.score:.3g}, and the winner's {winner.mean:.3g} is not clearly better."
        [idle] = _benchmarks([self.untrained[IDLE]])
        if idle.score and any(idle.first):
            yield f"Success already holds at the start of {fmean(idle.first):.0%} of the episodes, just after reset."
        if winner.initial_states == 1 and winner.episodes > 1:
            yield "The starts are all alike: every episode has the same initial state, so no other was tested."
        elif winner.initial_states and 2 * winner.initial_states <= winner.episodes:
            yield f"Each seed's {winner.episodes} episodes have only {winner.initial_states} different initial states."

    def _pooled(self, rollouts: Sequence[Rollouts]) -> Confirmed:
        scores = _benchmarks(rollouts)
        any_step = [flag for each in scores if each.final for flag in each.touched or each.scores]
        return confirmed(scores, self.seen).model_copy(
            update={"any_step": fmean(any_step) if any_step else None, "initial_states": rollouts[0].initial_states}
        )


def _benchmarks(rollouts: Sequence[Rollouts]) -> list[Benchmark]:
    return [each.benchmark for each in rollouts if each.benchmark]
