"""Finds out whether two of a task's environments can be open side by side."""

from contextlib import closing

import numpy as np

from rewardsmith.records.arrays import Episode
from rewardsmith.tasks.sim.rollout import random_actor
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.sim.start import simulator

MOST_STEPS = 20


def why_alone(sim: Simulator, episode: Episode | None) -> tuple[str, int]:
    """Why no second environment can run beside `sim`, or "" if one can; and the simulator steps spent to find out.

    `episode` is one that `sim` repeats exactly when it is alone. `sim` is of no use afterwards.
    """
    try:
        other = simulator(sim.task)
    except Exception:
        return "a second one cannot be opened", 0
    with closing(other):
        if other.env.unwrapped is sim.env.unwrapped:
            return "`env` hands out the same object each time", 0
        if episode is None:
            return "", 0
        random_policy, steps = random_actor(sim.action, np.random.default_rng(1)), min(MOST_STEPS, len(episode))
        sim.reset(episode.seed)
        row = other.reset(episode.seed + 1)
        for at in range(steps):
            row, *ends = other.step(random_policy(other, row))
            if any(ends):
                row = other.reset(episode.seed + 1)
            if not np.array_equal(sim.step(episode.actions[at])[0], episode.states[at + 1]):
                return "stepping one disturbs another", 2 * (at + 1)
    return "", 2 * steps
