"""Plays whole episodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rewardsmith.records.arrays import Array, Episode, ScoredSteps
from rewardsmith.records.task import ActionInfo, SuccessAt
from rewardsmith.tasks.faults import resets_itself
from rewardsmith.tasks.scoring import Ending, Scorer
from rewardsmith.tasks.sim.simulator import Simulator

_BATCH = 16
"""Steps between two calls of a success function, where an episode is played only until it holds."""

Actor = Callable[[Simulator, Array], Array]
"""From the simulator and its current state row to a flat action."""


@dataclass(frozen=True)
class Played(ScoredSteps):
    episode: Episode
    terminated: bool
    ending: Ending = Ending.TRUNCATED
    score: float = 0.0
    """The episode's score under the scorer that `play` was given. 0 if the task has no score."""


def play(
    sim: Simulator,
    actor: Actor,
    seed: int,
    *,
    action_repeat: int = 1,
    limit: int | None = None,
    complete: bool = True,
    until_success: bool = False,
    scorer: Scorer | None = None,
    success_at: SuccessAt | None = None,
) -> Played:
    """One episode, holding each action for `action_repeat` steps.

    Without `complete`, a simulator whose outcomes are costly skips those between the first success and the
    last step, unless the score is their share. `until_success` stops at, or soon after, a success.
    """
    task = sim.task
    scorer = scorer or Scorer(
        task.measure, success_at or task.success_at, sim.episode_steps, task.terminates_on_success
    )
    complete = complete or scorer.success_at == "share"
    states, outcomes = [sim.reset(seed)], []
    actions: list[Array] = []
    over = terminated = settled = False
    while not over:
        if len(actions) % action_repeat == 0:
            action = actor(sim, states[-1])
            sim.step_ahead([sim], action, action_repeat, limit)
        row, terminated, truncated = sim.step(action)
        states.append(row)
        actions.append(action)
        over = terminated or truncated or len(actions) == limit
        outcomes.append(sim.outcome() if over or not settled else (np.nan, False))
        over = over or (until_success and outcomes[-1][1])
        if until_success and callable(sim.task.success) and len(actions) % _BATCH == 0:
            over = over or bool(sim.step_score(np.array(states[-_BATCH:]), np.zeros((_BATCH, 2))).any())
        settled = settled or (outcomes[-1][1] and not complete and sim.outcome_every > 1)
    episode = Episode(seed, np.array(states), np.array(actions, dtype=np.float64))
    sim.starts.append(states[0])
    failed = terminated and task.terminates_on_success is False
    if task.suite == "own" and (terminated or truncated) and not failed and _ends_in_a_reset(episode, sim.starts):
        raise resets_itself("the state that it returns")
    table = np.array(outcomes, dtype=np.float64)
    scores = sim.step_score(episode.states[1:], table)
    ending = Ending.of(terminated, truncated, cut=True)
    score = scorer.score(scores, ending)
    sparse = np.append(np.zeros(len(scores) - 1), score) if scorer.pays_at_end else scores
    return Played(episode.transitions(), table[:, 0], scores, sparse, episode, terminated, ending, score)


def _ends_in_a_reset(episode: Episode, starts: Sequence[Array]) -> bool:
    """Whether the last step jumped to what looks like an initial state, given those of some episodes.

    This finds environments that start over without calling `reset` or reporting the true last observation.
    """
    if len(starts) < 3 or len(episode) < 4:
        return False
    low, high, last = np.min(starts, axis=0), np.max(starts, axis=0), episode.states[-1]
    margin = (high - low) / 2
    if ((last < low - margin) | (last > high + margin)).any():
        return False
    moves = np.abs(np.diff(episode.states, axis=0))
    jumped = moves[-1] > 3 * moves[:-1].max(axis=0)
    varies = (high > low) | moves.any(axis=0)
    # A collision also makes velocities jump, but leaves the positions, which are at least as many, where they were.
    return bool(jumped.sum() > varies.sum() / 2 and moves[:-1].any())


def reach(action: ActionInfo) -> tuple[Array, Array]:
    """Finite bounds: an unbounded side reaches 2 past the other, or 1 from zero."""
    pairs = list(zip(action.low, action.high, strict=True))
    low = np.array([lo if lo is not None else -1 if hi is None else hi - 2 for lo, hi in pairs], np.float64)
    return low, np.array([hi if hi is not None else lo + 2 for lo, hi in zip(low, action.high, strict=True)])


def random_actor(action: ActionInfo, rng: np.random.Generator) -> Actor:
    """Uniform within `reach`."""
    low, high = reach(action)
    if action.kind == "box":
        return lambda sim, row: rng.uniform(low, high)
    return lambda sim, row: np.floor(rng.uniform(low, high + 1))
