"""The two policies that any reward has to beat: one that does nothing, and one that acts at random."""

import numpy as np

from rewardsmith.policies.actor import PolicyActor
from rewardsmith.records.arrays import Array
from rewardsmith.tasks.sim.rollout import random_actor
from rewardsmith.tasks.sim.simulator import Simulator


class IdleActor(PolicyActor):
    """Takes the allowed action that is nearest to zero: no force or, among choices, usually the first."""

    def act(self, obs: Array) -> Array:
        action = self.setting.task.action
        low = [-np.inf if bound is None else bound for bound in action.low]
        high = [np.inf if bound is None else bound for bound in action.high]
        return np.clip(np.zeros((len(obs), action.size)), low, high)


class RandomActor(PolicyActor):
    """Draws each action uniformly. Equal episode seeds give equal actions."""

    def begin(self, seed: int) -> None:
        self._draw = random_actor(self.setting.task.action, np.random.default_rng([seed, 7]))

    def __call__(self, sim: Simulator, row: Array) -> Array:
        return self._draw(sim, row)
