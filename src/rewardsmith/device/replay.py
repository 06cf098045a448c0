"""A `VecEnv` that plays back the steps which some copies took on the device, so that NumPy code can score them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.tasks.scoring import Ending
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.sim.vec_env import EnvSpec, SimSteps, StepOptions


class Replay:
    """`starts` holds the rows that `reset` gives, of shape (copies, state size). It has no observations."""

    sims: Sequence[Simulator] = ()

    def __init__(self, spec: EnvSpec, starts: Array) -> None:
        self.spec, self.starts, self.states, self.num_envs = spec, starts, starts.copy(), len(starts)
        self.running = np.zeros(self.num_envs, dtype=bool)
        self._steps = np.zeros(self.num_envs, dtype=np.int64)
        self._actions = np.zeros((self.num_envs, spec.action.size))

    def play(self, steps: Mapping[str, Array]) -> Iterator[Array]:
        """Yields the actions of each of these stacked `TensorStep`s. Pass them to `step` before taking the next."""
        for at, actions in enumerate(steps["actions"]):
            self._next = {name: values[at] for name, values in steps.items()}
            yield actions

    def reset(self, copies: Array, seeds: Array) -> None:
        self.states[copies], self.running[copies] = self.starts[copies], True
        self._steps[copies] = self._actions[copies] = 0

    def step(self, copies: Array, actions: Array, options: StepOptions) -> SimSteps:
        taken = self._next
        self.states[:], self._actions[:], self.starts = taken["next_states"], actions, taken["starts"]
        self._steps, self.running = self._steps + 1, ~taken["ended"]
        endings = np.where(taken["ended"], Ending.CUT, Ending.RUNNING)
        endings[taken["truncated"] | (self._steps >= self.spec.episode_steps)] = Ending.TRUNCATED
        endings[taken["terminated"]] = Ending.TERMINATED
        outcomes = np.column_stack([taken["reference"], taken["success"]])
        return SimSteps(copies, self._steps.copy(), endings, taken["next_states"], outcomes)

    def observations(self, copies: Array) -> Array:
        return np.zeros((len(copies), 0))

    def prev_actions(self, copies: Array) -> Array:
        return self._actions[copies]

    def elapsed(self, copies: Array) -> Array:
        return self._steps[copies]

    def due_for_reset(self) -> Array:
        return np.flatnonzero(~self.running)

    def close(self) -> None:
        """The simulator is not its own."""
