"""The `VecEnv` wrappers that append running fields and measures to state rows, and show a policy what it needs."""

from collections.abc import Sequence

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.records.task import TaskInfo
from rewardsmith.tasks.history import History, Tracker
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.vec_env import SimSteps, StepOptions, VecEnv, VecEnvWrapper


def history_of(info: TaskInfo) -> History:
    """The task's `History`, for code that makes up transitions and must recompute their appended columns."""
    shapes = {field.name: field.shape for field in info.own_fields}
    return History(load_task(info.ref.name), shapes, info.action.shape, info.action.kind != "box")


def with_history(adapter: VecEnv) -> VecEnv:
    """An adapter with the task's whole state rows. A task that needs no `History` is left as it is."""
    return _WithHistory(adapter) if adapter.spec.history.is_needed else adapter


class _WithHistory(VecEnvWrapper):
    """Its `outcomes` hold the step score in place of the success flag, and a third column. See `SimSteps`."""

    def __init__(self, env: VecEnv) -> None:
        super().__init__(env)
        self._tracker = Tracker(env.spec.history, env.num_envs)
        self.states = self._tracker.states

    def reset(self, copies: Array, seeds: Array) -> None:
        self.env.reset(copies, seeds)
        self._tracker.reset(copies, self.env.states[copies])

    def step(self, copies: Array, actions: Array, options: StepOptions) -> SimSteps:
        steps = self.env.step(copies, actions, options)
        count = len(steps.copies)
        actions = actions[copies.searchsorted(steps.copies)]
        rows, outcomes = np.empty((count, self.states.shape[1])), np.empty((count, 3))
        outcomes[:, 0] = steps.outcomes[:, 0]
        repeats = np.arange(count) - steps.copies.searchsorted(steps.copies)
        for repeat in range(repeats.max() + 1):
            at = repeats == repeat
            outcomes[at, 1], outcomes[at, 2] = self._tracker.step(
                steps.copies[at], actions[at], steps.next_states[at], steps.endings[at], steps.outcomes[at]
            )
            rows[at] = self.states[steps.copies[at]]
        return steps._replace(next_states=rows, outcomes=outcomes)


def observing(env: VecEnv, info: TaskInfo, names: Sequence[str]) -> VecEnv:
    """`env` with these running fields, `prev_action` or `step` after each flat observation of the environment."""
    return _Observing(env, info.observation_size, names) if names else env


class _Observing(VecEnvWrapper):
    def __init__(self, env: VecEnv, own_size: int, names: Sequence[str]) -> None:
        super().__init__(env)
        self._own_size, self.observed = own_size, names

    def observations(self, copies: Array) -> Array:
        env = self.env
        inputs = env.spec.history.policy_inputs(
            self.observed, env.states[copies], env.prev_actions(copies), env.elapsed(copies)
        )
        return np.hstack([env.observations(copies)[:, : self._own_size], *inputs])
