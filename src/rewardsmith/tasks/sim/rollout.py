"""Runs episodes of a policy and scores them. Every evaluation, probe and audit goes through `rollouts`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from rewardsmith.records.arrays import Array, Episode, ScoredSteps
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.task import ActionInfo, SuccessAt
from rewardsmith.tasks.scoring import MISSED, Ending, Scorer, ScoreTotals
from rewardsmith.tasks.sim.history_env import with_history
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.sim.vec_env import SimSteps, StepOptions, VecEnv
from rewardsmith.tasks.task import Task

_BATCH = 16
"""Steps between two calls of a success function, where an episode runs only until it holds."""

Actor = Callable[[Simulator, Array], Array]
"""A policy for one simulator: takes it and its current state row, and returns a flat action."""
BatchActor = Callable[[VecEnv, Array], Array]
"""A policy for several: takes a vector environment and some of its copies, and returns a flat action for each."""


class Outcome(NamedTuple):
    """All that scoring needs of an episode."""

    step_scores: Array
    ending: Ending
    requirements: Mapping[str, float] = MappingProxyType({})
    """Each requirement's value."""
    missed: Sequence[str] = ()
    """The requirements that it did not meet."""

    @property
    def marked(self) -> Array:
        """The step scores as a `Scorer` takes them: with `MISSED` at the end, if a requirement was."""
        return np.append(self.step_scores[:-1], MISSED) if self.missed else self.step_scores


@dataclass(frozen=True)
class Trajectory(ScoredSteps):
    """One episode, with the reference reward and the score of each step."""

    episode: Episode
    terminated: bool
    ending: Ending = Ending.TRUNCATED
    score: float = 0.0
    """The episode's score by the task's rule. 0 if the task has no score."""
    requirements: Mapping[str, float] = field(default_factory=dict)
    missed: Sequence[str] = ()
    """As in `Outcome`."""

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.step_score, self.ending, self.requirements, self.missed)


def rollouts(
    env: VecEnv,
    actor: BatchActor,
    seeds: Sequence[int],
    *,
    action_repeat: int = 1,
    limit: int | None = None,
    complete: bool = True,
    until_success: bool = False,
    scorer: Scorer | None = None,
) -> list[Trajectory]:
    """Runs an episode from each seed, side by side in the first copies of `env`, which must have enough of them.

    `limit` cuts an episode after that many simulator steps, and `until_success` at or soon after its first success.
    With `complete=False`, a simulator whose outcomes are costly skips them between the first success and the last step,
    where that cannot change the score; the reference reward is NaN there. Pass `Scorer.of(info)` as `scorer` to get
    the score that a search would give. Without it, the rule is just what the task file states.
    """
    spec, task = env.spec, env.spec.task
    scorer = scorer or Scorer(
        task.measure, task.success_at, spec.episode_steps, task.terminates_on_success, False, bool(task.requirements)
    )
    until_success = until_success and not task.requirements  # They are measured on whole episodes.
    may_skip = not complete and scorer.success_at != "share" and spec.outcome_every > 1
    options = StepOptions(1 if until_success else action_repeat, limit)
    copies = np.arange(len(seeds))
    env.reset(copies, np.array(seeds))
    starts = env.states[copies]
    actions, succeeded = np.zeros((len(seeds), spec.action.size)), np.zeros(len(seeds), dtype=bool)
    parts: list[SimSteps] = []
    taken: list[Array] = []
    while len(copies):
        if len(parts) * options.action_repeat % action_repeat == 0:
            actions[copies] = actor(env, copies)
        steps = env.step(copies, actions.take(copies, axis=0), options)
        parts.append(steps)
        taken.append(actions.take(steps.copies, axis=0))
        copies = copies[env.running[copies]]
        if until_success or (may_skip and options.outcome_every):
            succeeded[steps.copies[steps.outcomes[:, 1] > 0]] = True
            if until_success and callable(task.success) and len(parts) % _BATCH == 0:
                recent = SimSteps.join(parts[-_BATCH:])
                succeeded[recent.copies[spec.step_score(recent.next_states, recent.outcomes) > 0]] = True
            if until_success:
                copies = copies[~succeeded[copies]]
            elif succeeded[copies].all():
                options = options._replace(outcome_every=None)

    steps, all_actions, trajectories = SimSteps.join(parts), np.concatenate(taken), []
    for copy, seed in enumerate(seeds):
        own = steps.copies == copy
        ending = Ending(steps.endings[own][-1]) or Ending.CUT
        terminated = ending == Ending.TERMINATED
        episode = Episode(seed, np.vstack([starts[copy], steps.next_states[own]]), all_actions[own], terminated)
        if env.sims and task.suite == Task.suite and ending != Ending.CUT:
            env.sims[copy].reset_detector.check(episode.states[:, : spec.history.own_width], terminated)
        outcomes = steps.outcomes[own]
        scores = outcomes[:, 1] if task.requirements else spec.step_score(episode.states[1:], outcomes)
        values = spec.history.values(episode.states[1:])
        missed = spec.history.missed(values)
        score = scorer.score(Outcome(scores, ending, values, missed).marked, ending)
        sparse = np.append(np.zeros(len(scores) - 1), score) if scorer.pays_at_end else scores
        trajectories.append(
            Trajectory(
                episode.transitions(),
                outcomes[:, 0],
                scores,
                sparse,
                episode,
                terminated,
                ending,
                score,
                values,
                missed,
            )
        )
    return trajectories


def rollout(sim: Simulator, actor: Actor, seed: int, **options: Any) -> Trajectory:
    """One episode in one simulator. The `options` are those of `rollouts`."""
    return rollouts(with_history(sim.vec_env([sim])), in_first_copy(actor), [seed], **options)[0]


def benchmark(episodes: Sequence[Outcome], scorer: Scorer) -> Benchmark | None:
    """The scores of episodes, such as `[each.outcome for each in trajectories]`. None if the task has no score."""

    def under(rule: SuccessAt) -> tuple[float, ...]:
        return tuple(replace(scorer, success_at=rule).score(each.marked, each.ending) for each in episodes)

    if scorer.measure != "success":
        return Benchmark(scores=under(scorer.success_at)) if scorer.measure else None
    scored = Benchmark(
        scores=under(scorer.success_at),
        final=under("last"),
        touched=under("any") if scorer.success_at != "any" and scorer.success_test else (),
        first=tuple(float(each.step_scores[0]) for each in episodes),
    )
    if not scorer.has_requirements:
        return scored

    def fails_early(episode: Outcome) -> bool:
        totals = ScoreTotals()
        totals.add(episode.step_scores)
        return scorer.fails_early(totals, episode.ending)

    success = tuple(scorer.score(each.step_scores, each.ending) for each in episodes)
    return scored.model_copy(
        update={
            "requirements": {name: tuple(e.requirements[name] for e in episodes) for name in episodes[0].requirements},
            "terminated": tuple(map(fails_early, episodes)),
            "lasted": tuple(len(each.step_scores) / scorer.episode_steps for each in episodes),
            "success": success if scorer.success_test else (),
        }
    )


def in_first_copy(actor: Actor) -> BatchActor:
    """`actor`, for episodes that run one at a time in an environment that has `sims`."""
    return lambda env, copies: np.asarray(actor(env.sims[0], env.states[0].copy())).reshape(1, -1)


def finite_action_bounds(action: ActionInfo) -> tuple[Array, Array]:
    """Finite lower and upper bounds of a flat action. A missing bound is 2 from the other, or both are 1 from zero."""
    pairs = list(zip(action.low, action.high, strict=True))
    low = np.array([lo if lo is not None else -1 if hi is None else hi - 2 for lo, hi in pairs], np.float64)
    return low, np.array([hi if hi is not None else lo + 2 for lo, hi in zip(low, action.high, strict=True)])


def idle_action(action: ActionInfo) -> Array:
    """The allowed flat action that is nearest to zero: no force or, among choices, usually the first."""
    low = [-np.inf if bound is None else bound for bound in action.low]
    high = [np.inf if bound is None else bound for bound in action.high]
    return np.clip(np.zeros(action.size), low, high)


def random_actor(action: ActionInfo, rng: np.random.Generator) -> Actor:
    """A policy that draws each action uniformly, within finite bounds."""
    low, high = finite_action_bounds(action)
    if action.kind == "box":
        return lambda sim, row: rng.uniform(low, high)
    return lambda sim, row: np.floor(rng.uniform(low, high + 1))
