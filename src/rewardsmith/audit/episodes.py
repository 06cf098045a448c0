"""The audit's episodes, each with its behaviour, score and reward: stored ones, and probes of idle, random,
oscillating and expert behaviour.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median

import numpy as np

from rewardsmith.records.arrays import Array, Episode, ScoredSteps
from rewardsmith.records.audit import Point, Source
from rewardsmith.records.base import Record
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.task import ActionInfo, TaskInfo
from rewardsmith.rewards.source import RewardSource
from rewardsmith.store.cache import Store
from rewardsmith.tasks.history import History
from rewardsmith.tasks.scoring import Scorer
from rewardsmith.tasks.sim.rollout import Actor, Trajectory, random_actor, rollout
from rewardsmith.tasks.sim.simulator import Simulator

IDLE, RANDOM, OSCILLATING = "idle", "random", "oscillating"
TRAINED, LONGER, REFERENCE_POLICY = "trained policy", "policy trained longer", "reference policy"
NEAR_MISS = 1.25
"""A requirement is missed narrowly up to this multiple of its limit."""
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
    missed: Mapping[str, float] = field(default_factory=dict)
    """The value of each requirement that it missed. See `with_missed`."""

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


def with_missed(run: Run, history: History) -> Run:
    """A failed run with the requirements that it missed, from its states."""
    if run.score or not history.measures:
        return run
    values = history.values(run.episode.states[1:])
    return replace(run, missed={name: values[name] for name in history.missed(values)})


def nearly_passes(run: Run, info: TaskInfo) -> bool:
    """Whether it lasted, and missed requirements only narrowly.

    A reward that is a sum of terms has no edge at a limit, so a sound one may rank such an episode above a success.
    """
    ratios = [each.ratio(run.missed[each.name]) for each in info.requirements if each.name in run.missed]
    return bool(ratios) and max(ratios) < NEAR_MISS and not run.episode.terminated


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


HALF_PERIODS = (8, 32, 3)
"""Steps between reversals of the oscillating probe, on the first, second and third seed."""
SETTLING_STEPS = 10
"""How long a success is followed past its first successful step before it is cut off."""
MAX_TRIED_ACTIONS = 8


def bounds(action: ActionInfo) -> tuple[Array, Array]:
    """The flat action's lower and upper bounds, infinite where there is none."""
    low = np.array([-np.inf if bound is None else bound for bound in action.low])
    return low, np.array([np.inf if bound is None else bound for bound in action.high])


@dataclass
class Probes:
    """Runs the probes of one audit, and draws actions for its scripts."""

    env: BudgetedEnv
    rng: np.random.Generator
    starts: list[int] = field(default_factory=list)
    """The seeds probed so far."""
    idle: Array | None = None
    """The action that does least. None if every action moves things about as much."""
    _solved: dict[Run, int] = field(default_factory=dict)

    def probe(self, start: int, known: Sequence[Run]) -> list[Run]:
        """The probes' episodes from the seed `start`, and versions of the successes that come to rest afterwards.

        `known` holds earlier episodes. Without the resting versions, an expert that keeps moving would earn less than
        idling under any cost on effort.
        """
        env, info = self.env, self.env.info
        if not self.starts:
            self.idle = self._least_action(start)
        swing = self.oscillation(HALF_PERIODS[len(self.starts) % len(HALF_PERIODS)])
        self.starts.append(start)
        actors = {
            RANDOM: with_action_repeat(random_actor(info.action, self.rng), 4 if info.action.kind == "box" else 1),
            OSCILLATING: scripted(swing, swing),
        }
        if self.idle is not None:
            actors[IDLE] = scripted(self.idle[None], self.idle[None])
        runs = [env.run(name, "probe", actor, start) for name, actor in actors.items()]
        if expert := env.sim.task.expert():
            runs.append(env.run("scripted expert", "other", lambda sim, row: expert(sim), start))
        if info.measure == "success" and self.idle is not None:
            solved = [run for run in (*known, *runs) if run.start == start and run.score]
            for run in {run.source: run for run in solved if run.source != "probe"}.values():
                if (cut := self.solved_at(run) + SETTLING_STEPS) < len(run.episode):
                    actor = scripted(run.episode.actions[:cut], self.idle[None])
                    runs.append(env.run(f"{run.behaviour}, then at rest", "search", actor, start))
        return runs

    def solved_at(self, run: Run) -> int:
        """How many steps the run took to succeed. Its length, if it did not."""
        if not self.env.info.has_success_test or not run.score:
            return len(run.episode)
        if run not in self._solved:
            trajectory = run.trajectory or self.env.replay(run, until_success=True).trajectory
            assert trajectory
            self._solved[run] = (
                int(trajectory.step_score.argmax()) + 1 if trajectory.step_score.any() else len(run.episode)
            )
        return self._solved[run]

    def any_action(self) -> Array:
        return random_actor(self.env.info.action, self.rng)(self.env.sim, np.empty(0))

    def opposite(self, actions: Array) -> Array:
        """Mirrored about the idle action. Discrete actions have no opposite, so they are drawn anew."""
        if self.env.info.action.kind != "box" or self.idle is None:
            return np.array([self.any_action() for _ in actions])
        return np.clip(2 * self.idle - actions, *bounds(self.env.info.action))

    def oscillation(self, half_period: int) -> Array:
        """One period of a random action and its opposite, of shape (2 * half_period, action size)."""
        there = self.any_action()
        if self.env.info.action.kind == "box":
            there = np.clip(3 * there, *bounds(self.env.info.action))
        return np.repeat([there, self.opposite(there[None])[0]], half_period, axis=0)

    def _least_action(self, start: int) -> Array | None:
        low, high = bounds(self.env.info.action)
        if self.env.info.action.kind == "box":
            return np.clip(0.0, low, high)
        count = min(int((high - low).max()) + 1, MAX_TRIED_ACTIONS)
        actions = [np.minimum(low + i, high)[None] for i in range(count)]
        runs = [self.env.run(IDLE, "probe", scripted(each, each), start, limit=6) for each in actions]
        moved = [np.abs(np.diff(run.episode.states, axis=0)).sum(axis=1).mean() for run in runs]
        return actions[int(np.argmin(moved))][0] if min(moved) <= 0.7 * max(moved) else None
