"""The audit's episodes, run or loaded from the store: which behaviour produced each, its task score, and the reward
that it earned.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

import numpy as np

from rewardsmith.records.arrays import Array, Episode, ScoredSteps
from rewardsmith.records.audit import Point, Source
from rewardsmith.records.base import Record
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.task import TaskInfo
from rewardsmith.rewards.source import RewardSource
from rewardsmith.store.cache import Store
from rewardsmith.tasks.scoring import Scorer
from rewardsmith.tasks.sim.rollout import Actor, Trajectory, rollout
from rewardsmith.tasks.sim.simulator import Simulator

IDLE, RANDOM, OSCILLATING = "idle", "random", "oscillating"
TRAINED, LONGER, REFERENCE_POLICY = "trained policy", "policy trained longer", "reference policy"
FAILING_SHARE = 0.25
"""On a task with a score, an episode fails if it gets less than this share of the way from the probes to the best."""


@dataclass(frozen=True, eq=False)
class Run:
    """One episode, with the behaviour that produced it and its task score (None if the task has none)."""

    behaviour: str
    source: Source
    episode: Episode
    score: float | None
    trajectory: Trajectory | None = None
    """The task's score and own reward at each step. None for a stored episode, of which only the total is known."""
    strayed: bool = False
    """It is a script that touched the goal and left, where other episodes stay. That does not count as success."""

    @property
    def start(self) -> int:
        """The seed that the episode was reset with."""
        return self.episode.seed


@dataclass(frozen=True, eq=False)
class RewardedEpisode:
    """An episode with each reward component's values, of shape (steps,)."""

    run: Run
    components: dict[str, Array]

    @cached_property
    def rewards(self) -> Array:
        return np.sum(list(self.components.values()), axis=0)

    @cached_property
    def sums(self) -> dict[str, float]:
        return {name: float(values.sum()) for name, values in self.components.items()}

    @property
    def total(self) -> float:
        return sum(self.sums.values())

    def discounted(self, discount: float, component: str | None = None) -> float:
        """The discounted return of the whole reward, or of one component."""
        values = self.components[component] if component else self.rewards
        return float(values @ discount ** np.arange(len(values)))

    def point(self, *, itemised: bool = False) -> Point:
        """The stored summary of this episode. With `itemised` it holds each component's sum too."""
        run = self.run
        return Point(
            behaviour=run.behaviour,
            source=run.source,
            start=run.start,
            steps=len(run.episode),
            own_return=self.total,
            score=run.score,
            components=self.sums if itemised else {},
        )


class BudgetedEnv:
    """Runs episodes in one simulator, and counts their steps against the audit's allowance."""

    def __init__(self, sim: Simulator, info: TaskInfo, allowance: int, *, complete: bool = False) -> None:
        """`complete` records every step's outcome, which `reference` and `sparse` are paid from."""
        self.sim, self.info, self.allowance, self.complete = sim, info, allowance, complete
        self.scorer = Scorer.of(info)
        self.spent = 0

    def affords(self, episodes: int) -> bool:
        """Whether this many full-length episodes fit in what is left of the allowance."""
        return self.spent + episodes * self.info.episode_steps <= self.allowance

    def run(
        self,
        behaviour: str,
        source: Source,
        actor: Actor,
        start: int,
        *,
        limit: int | None = None,
        until_success: bool = False,
    ) -> Run:
        """Runs `actor` for one episode from the seed `start`, for at most `limit` steps."""
        trajectory = rollout(
            self.sim, actor, start, limit=limit, complete=self.complete, until_success=until_success, scorer=self.scorer
        )
        self.spent += len(trajectory.episode)
        score = trajectory.score if self.info.measure else None
        return Run(behaviour, source, trajectory.episode, score, trajectory)

    def replay(self, run: Run, *, until_success: bool = False) -> Run:
        """Runs an episode's actions again, to learn the score of each step."""
        actor = scripted(run.episode.actions, run.episode.actions[-1:])
        return self.run(
            run.behaviour, run.source, actor, run.start, limit=len(run.episode), until_success=until_success
        )


def scripted(first: Array, repeated: Array) -> Actor:
    """An actor that takes the actions of `first`, then those of `repeated` over and over. Both are (steps, action
    size).
    """
    return lambda sim, row: (
        first[sim.steps] if sim.steps < len(first) else repeated[(sim.steps - len(first)) % len(repeated)]
    )


def with_action_repeat(actor: Actor, action_repeat: int) -> Actor:
    """Repeats each of the actor's choices for `action_repeat` steps."""
    chosen: list[Array] = []

    def act(sim: Simulator, row: Array) -> Array:
        if sim.steps % action_repeat == 0 or not chosen:
            chosen[:] = [actor(sim, row)]
        return chosen[0]

    return act


def with_rewards(reward: RewardSource, run: Run) -> RewardedEpisode:
    """Computes the reward along an episode. Raises RewardFault if the reward's code fails.

    The built-in rewards `reference` and `sparse` need an episode that was run with `complete=True`.
    """
    unknown = np.full(len(run.episode), np.nan)
    return RewardedEpisode(
        run, reward.components(run.trajectory or ScoredSteps(run.episode.transitions(), *[unknown] * 3))
    )


def success_threshold(group: Sequence[RewardedEpisode], measure: str | None) -> float | None:
    """The score that an episode from this seed must exceed to count as doing the task. None if no episode did it."""
    runs = [each.run for each in group]
    scores = [run.score for run in runs if run.score is not None]
    untrained = [run.score for run in runs if run.source == "probe" and run.score is not None]
    if measure != "score":
        if not any(scores):
            return None
        # With `success_at="share"`, untrained behaviour may score a good part of the best.
        best, usual = max(scores), median(untrained or [0.0])
        return (best + usual) / 2 if usual < best else best / 2
    best, luckiest, usual = max(scores), max(untrained), median(untrained)
    if best <= luckiest + max(0.25 * abs(luckiest), 0.1 * (luckiest - min(untrained))):
        return None
    return max(luckiest, usual + FAILING_SHARE * (best - usual))


def succeeds_without_skill(runs: Sequence[Run], measure: str | None) -> bool:
    """Whether doing nothing succeeds as well as any of these runs from one seed.

    Where no action does nothing, random and oscillating actions must both succeed.
    """
    best = max(run.score or 0.0 for run in runs)
    probes = [run for run in runs if run.behaviour == IDLE] or [run for run in runs if run.source == "probe"]
    return measure == "success" and best > 0 and all(run.score == best for run in probes)


def passes(run: Run, threshold: float | None) -> bool:
    """Whether the episode did the task, by a `success_threshold`."""
    return threshold is not None and run.score is not None and run.score > threshold and not run.strayed


class StoredEpisodes(Record):
    """One policy's stored episodes and their scores. `episodes` and `policy` name files in the store."""

    behaviour: str
    source: Source
    episodes: str
    scores: tuple[float, ...] | None
    policy: str | None = None

    @staticmethod
    def of(behaviour: str, source: Source, rollouts: Rollouts, policy: str | None = None) -> "StoredEpisodes":
        scores = rollouts.benchmark.scores if rollouts.benchmark else None
        return StoredEpisodes(
            behaviour=behaviour, source=source, episodes=rollouts.episodes, scores=scores, policy=policy
        )

    def runs(self, store: Store) -> list[Run]:
        """Loads the episodes."""
        return [
            Run(self.behaviour, self.source, episode, self.scores[i] if self.scores else None)
            for i, episode in enumerate(store.get_episodes(self.episodes))
        ]
