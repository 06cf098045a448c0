"""Runs episodes of a policy and scores them. Every evaluation, probe and audit goes through `rollouts`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rewardsmith.records.arrays import Array, Episode, ScoredSteps
from rewardsmith.records.task import ActionInfo
from rewardsmith.tasks.scoring import Ending, Scorer
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.sim.vec_env import SimSteps, StepOptions, VecEnv
from rewardsmith.tasks.task import Task

_BATCH = 16
"""Steps between two calls of a success function, where an episode runs only until it holds."""

Actor = Callable[[Simulator, Array], Array]
"""A policy for one simulator: takes it and its current state row, and returns a flat action."""
BatchActor = Callable[[VecEnv, Array], Array]
"""A policy for several: takes a vector environment and some of its copies, and returns a flat action for each."""


@dataclass(frozen=True)
class Trajectory(ScoredSteps):
    """One episode, with the reference reward and the score of each step."""

    episode: Episode
    terminated: bool
    ending: Ending = Ending.TRUNCATED
    score: float = 0.0
    """The episode's score by the task's rule. 0 if the task has no score."""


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
    scorer = scorer or Scorer(task.measure, task.success_at, spec.episode_steps, task.terminates_on_success)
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
        episode = Episode(seed, np.vstack([starts[copy], steps.next_states[own]]), all_actions[own])
        ending = Ending(steps.endings[own][-1]) or Ending.CUT
        terminated = ending == Ending.TERMINATED
        if env.sims and task.suite == Task.suite and ending != Ending.CUT:
            env.sims[copy].reset_detector.check(episode.states, terminated)
        outcomes = steps.outcomes[own]
        scores = spec.step_score(episode.states[1:], outcomes)
        score = scorer.score(scores, ending)
        sparse = np.append(np.zeros(len(scores) - 1), score) if scorer.pays_at_end else scores
        trajectories.append(
            Trajectory(episode.transitions(), outcomes[:, 0], scores, sparse, episode, terminated, ending, score)
        )
    return trajectories


def rollout(sim: Simulator, actor: Actor, seed: int, **options: Any) -> Trajectory:
    """One episode in one simulator. The `options` are those of `rollouts`."""
    return rollouts(sim.vec_env([sim]), in_first_copy(actor), [seed], **options)[0]


def in_first_copy(actor: Actor) -> BatchActor:
    """`actor`, for episodes that run one at a time in an environment that has `sims`."""
    return lambda env, copies: np.asarray(actor(env.sims[0], env.states[0].copy())).reshape(1, -1)


def finite_action_bounds(action: ActionInfo) -> tuple[Array, Array]:
    """Finite lower and upper bounds of a flat action. A missing bound is 2 from the other, or both are 1 from zero."""
    pairs = list(zip(action.low, action.high, strict=True))
    low = np.array([lo if lo is not None else -1 if hi is None else hi - 2 for lo, hi in pairs], np.float64)
    return low, np.array([hi if hi is not None else lo + 2 for lo, hi in zip(low, action.high, strict=True)])


def random_actor(action: ActionInfo, rng: np.random.Generator) -> Actor:
    """A policy that draws each action uniformly, within finite bounds."""
    low, high = finite_action_bounds(action)
    if action.kind == "box":
        return lambda sim, row: rng.uniform(low, high)
    return lambda sim, row: np.floor(rng.uniform(low, high + 1))
