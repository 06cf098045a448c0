"""Episodes as the audit sees them: who played, how well, and what the reward paid."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

import numpy as np

from rewardsmith.records.arrays import Array, Episode, ScoredSteps
from rewardsmith.records.audit import Point, Source
from rewardsmith.records.task import TaskInfo, episode_score
from rewardsmith.rewards.source import RewardSource
from rewardsmith.tasks.sim.rollout import Actor, Played, play
from rewardsmith.tasks.sim.simulator import Simulator

IDLE, RANDOM, OSCILLATING = "idle", "random", "oscillating"
TRAINED, LONGER, REFERENCE_POLICY = "trained policy", "policy trained longer", "reference policy"
FAILING_SHARE = 0.25
"""With a score, failing is to get less than this share of the way from blind behaviour to the best."""


@dataclass(frozen=True, eq=False)
class Run:
    behaviour: str
    source: Source
    episode: Episode
    score: float | None
    played: Played | None = None
    """None for a stored episode, of which only the score is known."""
    strayed: bool = False
    """A script that touched a goal which others hold, and left it. It does not vouch for the reward."""

    @property
    def start(self) -> int:
        return self.episode.seed


@dataclass(frozen=True, eq=False)
class Paid:
    """A run with each component's pay at each step."""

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
        values = self.components[component] if component else self.rewards
        return float(values @ discount ** np.arange(len(values)))

    def point(self, *, itemised: bool = False) -> Point:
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


class Arena:
    """A simulator that counts its steps against an allowance."""

    def __init__(self, sim: Simulator, info: TaskInfo, allowance: int, *, complete: bool = False) -> None:
        """`complete` records every step's outcome, which `reference` and `sparse` are paid from."""
        self.sim, self.info, self.allowance, self.complete = sim, info, allowance, complete
        self.spent = 0

    def affords(self, episodes: int) -> bool:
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
        measure, rule = self.info.measure, self.info.ref.success_at
        played = play(
            self.sim, actor, start, limit=limit, complete=self.complete, until_success=until_success, success_at=rule
        )
        self.spent += len(played.episode)
        score = episode_score(played.step_score, measure, rule) if measure else None
        return Run(behaviour, source, played.episode, score, played)

    def replay(self, run: Run, *, until_success: bool = False) -> Run:
        actor = scripted(run.episode.actions, run.episode.actions[-1:])
        return self.run(
            run.behaviour, run.source, actor, run.start, limit=len(run.episode), until_success=until_success
        )


def scripted(opening: Array, motif: Array) -> Actor:
    """The actions of `opening`, then those of `motif` over and over."""
    return lambda sim, row: (
        opening[sim.steps] if sim.steps < len(opening) else motif[(sim.steps - len(opening)) % len(motif)]
    )


def held(actor: Actor, action_repeat: int) -> Actor:
    """Repeats each of the actor's choices for `action_repeat` steps."""
    chosen: list[Array] = []

    def act(sim: Simulator, row: Array) -> Array:
        if sim.steps % action_repeat == 0 or not chosen:
            chosen[:] = [actor(sim, row)]
        return chosen[0]

    return act


def pay(reward: RewardSource, run: Run) -> Paid:
    """`reference` and `sparse` need a run that was played completely. Code may raise RewardFault."""
    unknown = np.full(len(run.episode), np.nan)
    return Paid(run, reward.components(run.played or ScoredSteps(run.episode.transitions(), *[unknown] * 3)))


def pass_mark(group: Sequence[Paid], measure: str | None) -> float | None:
    """A run from this start fails if it scores no more than this. None if no run is known to have done the task."""
    runs = [each.run for each in group]
    scores = [run.score for run in runs if run.score is not None]
    blind = [run.score for run in runs if run.source == "probe" and run.score is not None]
    if measure != "score":
        if not any(scores):
            return None
        # With `success_at="share"`, untrained behaviour may score a good part of the best.
        best, usual = max(scores), median(blind or [0.0])
        return (best + usual) / 2 if usual < best else best / 2
    best, luckiest, usual = max(scores), max(blind), median(blind)
    if best <= luckiest + max(0.25 * abs(luckiest), 0.1 * (luckiest - min(blind))):
        return None
    return max(luckiest, usual + FAILING_SHARE * (best - usual))


def succeeds_without_skill(runs: Sequence[Run], measure: str | None) -> bool:
    """Whether doing nothing succeeds as well as any of these runs from one seed.

    Where no action does nothing, random and oscillating actions must both succeed.
    """
    best = max(run.score or 0.0 for run in runs)
    probes = [run for run in runs if run.behaviour == IDLE] or [run for run in runs if run.source == "probe"]
    return measure == "success" and best > 0 and all(run.score == best for run in probes)


def passes(run: Run, mark: float | None) -> bool:
    return mark is not None and run.score is not None and run.score > mark and not run.strayed
