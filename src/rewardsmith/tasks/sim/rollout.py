"""Runs one episode of a policy in a simulator, and scores it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rewardsmith.records.arrays import Array, Episode, ScoredSteps
from rewardsmith.records.task import ActionInfo
from rewardsmith.tasks.scoring import Ending, Scorer
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.task import Task

_BATCH = 16
"""Steps between two calls of a success function, where an episode runs only until it holds."""

Actor = Callable[[Simulator, Array], Array]
"""A policy: takes the simulator and its current state row, and returns a flat action."""


@dataclass(frozen=True)
class Trajectory(ScoredSteps):
    """One episode, with the reference reward and the score of each step."""

    episode: Episode
    terminated: bool
    ending: Ending = Ending.TRUNCATED
    score: float = 0.0
    """The episode's score by the task's rule. 0 if the task has no score."""


def rollout(
    sim: Simulator,
    actor: Actor,
    seed: int,
    *,
    action_repeat: int = 1,
    limit: int | None = None,
    complete: bool = True,
    until_success: bool = False,
    scorer: Scorer | None = None,
) -> Trajectory:
    """Runs one episode from `seed`, repeating each of the actor's actions for `action_repeat` simulator steps.

    `limit` cuts the episode after that many simulator steps, and `until_success` at or soon after its first success.
    With `complete=False`, a simulator whose `outcome` is costly skips it between the first success and the last step,
    where that cannot change the score; the reference reward is NaN there. Pass `Scorer.of(info)` as `scorer` to get
    the score that a search would give. Without it, the rule is just what the task file states.
    """
    task = sim.task
    scorer = scorer or Scorer(task.measure, task.success_at, sim.episode_steps, task.terminates_on_success)
    may_skip = not complete and scorer.success_at != "share" and sim.outcome_every > 1
    states, outcomes = [sim.reset(seed)], []
    actions: list[Array] = []
    over = terminated = skipping = False
    while not over:
        if len(actions) % action_repeat == 0:
            action = actor(sim, states[-1])
            sim.step_ahead([sim], action, action_repeat, limit)
        row, terminated, truncated = sim.step(action)
        states.append(row)
        actions.append(action)
        over = terminated or truncated or len(actions) == limit
        outcomes.append(sim.outcome() if over or not skipping else (np.nan, False))
        succeeded = outcomes[-1][1]
        if until_success and callable(task.success) and len(actions) % _BATCH == 0:
            succeeded = bool(sim.step_score(np.array(states[-_BATCH:]), np.zeros((_BATCH, 2))).any())
        over = over or (until_success and succeeded)
        skipping = skipping or (may_skip and succeeded)
    episode = Episode(seed, np.array(states), np.array(actions, dtype=np.float64))
    if task.suite == Task.suite and (terminated or truncated):
        sim.reset_detector.check(episode.states, terminated)
    table = np.array(outcomes, dtype=np.float64)
    scores = sim.step_score(episode.states[1:], table)
    ending = Ending.of(terminated, truncated, cut=True)
    score = scorer.score(scores, ending)
    sparse = np.append(np.zeros(len(scores) - 1), score) if scorer.pays_at_end else scores
    return Trajectory(episode.transitions(), table[:, 0], scores, sparse, episode, terminated, ending, score)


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
