"""The `VecEnv` adapter for a batched simulator: the Gymnasium vector environment of a `Task(vector_env=...)`.

Such a simulator steps all its copies at once. The steps that a finished copy takes while it waits for a reset are
discarded. If it cannot reset one copy on request, a finished copy waits for the simulator's own automatic reset.
"""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from rewardsmith.records.arrays import Array
from rewardsmith.records.task import TaskInfo
from rewardsmith.tasks import probe
from rewardsmith.tasks.building import adapt_to_task
from rewardsmith.tasks.faults import TaskFault, bad_flag, error_line, needs_default
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.scoring import Ending
from rewardsmith.tasks.sim.rollout import random_actor
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.sim.vec_env import EnvSpec, SimSteps, StepOptions
from rewardsmith.tasks.stepping import native_action
from rewardsmith.tasks.task import Task
from rewardsmith.tasks.vector import BatchedState, BatchedStep, SingleCopy, VectorDriver, reports, to_numpy

_TRIAL_STEPS = 8
"""Random steps that move the copies from their initial states, so that a trial can see whether they were reset."""


class BatchedEnv:
    """A `VecEnv` of two or more copies. `info` must describe `task`."""

    sims: Sequence[Simulator] = ()

    def __init__(self, task: Task, info: TaskInfo, num_envs: int) -> None:
        self.num_envs, self._action = num_envs, info.action
        self.states = np.zeros((num_envs, sum(field.size for field in info.own_fields)))
        self._observations = np.zeros((num_envs, info.observation_size))
        self._actions = np.zeros((num_envs, info.action.size))
        self._steps = np.zeros(num_envs, dtype=np.int64)
        self.running = np.zeros(num_envs, dtype=bool)
        self._awaits_reset = np.zeros(num_envs, dtype=bool)
        """The simulator ended the copy's episode in its latest step, and has not reset it yet."""
        self._restarted = np.zeros(num_envs, dtype=bool)
        """The simulator has begun a new episode in the copy by itself, which `reset` can take over."""
        with redirect_stdout(sys.stderr):
            self._driver = VectorDriver(task, num_envs)
            self._action_space: Any = self._driver.env.single_action_space
            self._reader = _BatchReader(task, info, self._driver)
            self._seeds_each_copy, resets_one_copy, first_info = self._try_resets()
        self.spec = EnvSpec(
            task,
            info.action,
            {field.name: field.shape for field in info.own_fields},
            info.episode_steps,
            verdict_at_end=isinstance(task.success, str) and task.success not in first_info,
            resets_one_copy=resets_one_copy,
        )

    @property
    def driver(self) -> VectorDriver:
        """For a learner that steps the simulator by itself, on its device."""
        return self._driver

    def _try_resets(self) -> tuple[bool, bool, Mapping[str, Any]]:
        """Whether the simulator takes a seed for each copy and obeys a reset mask, and the `info` of a first step.

        No vector environment declares these, and some of Gymnasium's own ignore a mask without a word.
        """
        seeds: Any = list(range(self.num_envs))
        try:
            start = self._driver.reset(seeds)
        except Exception:
            start = self._driver.reset(seeds := 0)
        initial, infos = self._reader.observations(start), []
        draw: Any = random_actor(self._action, np.random.default_rng(0))
        actions = np.array([draw(None, None) for _ in range(self.num_envs)])
        for _ in range(_TRIAL_STEPS):
            step = self._driver.step(self._native(actions))
            infos.append(step.state.info)
            if step.terminated.any() or step.truncated.any():
                break
        before, obeys_mask = self._reader.observations(step.state), False
        with suppress(Exception):
            after = self._reader.observations(self._driver.reset(seeds, np.arange(self.num_envs) == 0))
            # The other copies need not be exactly where they were, because observations may be noisy.
            jumped, moved = np.abs(after - before)[1:].sum(), np.abs(before - initial)[1:].sum()
            obeys_mask = bool(jumped < moved / 2 if moved else self._driver.mode == AutoresetMode.DISABLED)
        return isinstance(seeds, list), obeys_mask, infos[0]

    def reset(self, copies: Array, seeds: Array) -> None:
        mask = np.zeros(self.num_envs, dtype=bool)
        mask[copies] = True
        others_run = (self.running & ~mask).any()
        seed: Any = int(seeds[0])
        if self._seeds_each_copy:
            by_copy = dict(zip(copies.tolist(), seeds.tolist(), strict=True))
            seed = list(map(by_copy.get, range(self.num_envs)))
        with redirect_stdout(sys.stderr):
            if others_run and self.spec.resets_one_copy:
                self._latest = self._driver.reset(seed, mask)
            elif not (others_run and self._restarted[copies].all()):
                self._latest = self._driver.reset(seed)
                self.running[:] = self._awaits_reset[:] = self._restarted[:] = False
            self.states[copies] = self._reader.rows(self._latest)[copies]
        self._observations[copies] = self._reader.observations(self._latest)[copies]
        self._reader.require_finite(self.states[copies])
        self.running[copies], self._steps[copies] = True, 0
        self._awaits_reset[copies] = self._restarted[copies] = False

    def step(self, copies: Array, actions: Array, options: StepOptions) -> SimSteps:
        self._actions[copies] = actions
        self.running[:] = False
        self.running[copies] = True
        parts: list[SimSteps] = []
        with redirect_stdout(sys.stderr):
            while len(parts) < options.action_repeat and self.running.any():
                parts.append(self._simulator_step(options.limit))
        if len(parts) == 1:
            return parts[0]
        steps = SimSteps.join(parts)
        order = np.argsort(steps.copies, kind="stable")
        return SimSteps(*(column[order] for column in steps))

    def _simulator_step(self, limit: int | None) -> SimSteps:
        copies, reader = np.flatnonzero(self.running), self._reader
        step = self._step_all()
        rows, observations, flags = reader.rows(step.state), reader.observations(step.state), reader.flags(step.state)
        ended = step.terminated | step.truncated
        reader.require_usual(step.state, self.running & ~ended)
        reader.require_usual(step.final or step.state, self.running & ended)
        if step.final:
            rows[ended], flags[ended] = reader.rows(step.final)[ended], reader.flags(step.final)[ended]
            observations[ended] = reader.observations(step.final)[ended]
        self.states[copies] = next_states = rows[copies]
        self._observations[copies] = observations[copies]
        self._steps[copies] += 1
        outcomes = np.column_stack([step.reward, flags])[copies]
        reader.require_finite(next_states)
        if odd := set(outcomes[:, 1].tolist()) - {0, 1}:
            raise bad_flag(str(self.spec.task.success), f"{odd.pop():g}")
        if not math.isfinite(outcomes[:, 0].sum()):
            raise probe.bad_reward("NaN or infinite")

        numbers, terminated = self._steps[copies], step.terminated[copies]
        if not self.spec.task.can_terminate and terminated.any():
            raise TaskFault("An episode ended early. Remove can_terminate=False.", "can_terminate")
        endings = np.where(numbers == limit, Ending.CUT, Ending.RUNNING) if limit else np.zeros_like(numbers)
        endings[step.truncated[copies] | (numbers >= self.spec.episode_steps)] = Ending.TRUNCATED
        endings[terminated] = Ending.TERMINATED
        self.running[copies] = endings == 0
        return SimSteps(copies, numbers, endings, next_states, outcomes)

    def _step_all(self) -> BatchedStep:
        """Steps the finished copies too, with their last actions, and follows the simulator's own resets."""
        mode = self._driver.mode
        if mode == AutoresetMode.DISABLED and self.spec.resets_one_copy and self._awaits_reset.any():
            self._driver.reset(None, self._awaits_reset)  # It may refuse to step an episode that has ended.
        step = self._driver.step(self._native(self._actions))
        self._latest, ended = step.state, step.terminated | step.truncated
        if mode == AutoresetMode.NEXT_STEP:
            self._restarted |= self._awaits_reset
        if step.final:
            self._restarted |= ended
            self._awaits_reset[:] = False
        else:
            self._restarted &= ~ended
            self._awaits_reset = ended
        return step

    def _native(self, actions: Array) -> Array:
        return native_action(actions, (self.num_envs, *self._action_space.shape), self._action_space.dtype)

    def observations(self, copies: Array) -> Array:
        return self._observations[copies]

    def prev_actions(self, copies: Array) -> Array:
        return np.where(self._steps[copies, None] > 0, self._actions[copies], 0.0)

    def elapsed(self, copies: Array) -> Array:
        return self._steps[copies]

    def due_for_reset(self) -> Array:
        if self.spec.resets_one_copy or not self.running.any():
            return np.flatnonzero(~self.running)
        # A copy whose episode we ended, and not the simulator, has no automatic reset coming.
        reset_is_coming = self._awaits_reset & (self._driver.mode == AutoresetMode.NEXT_STEP)
        stuck = ~(self.running | self._restarted | reset_is_coming)
        if 2 * stuck.sum() >= self.num_envs:
            return np.arange(self.num_envs)
        return np.flatnonzero(self._restarted)

    def close(self) -> None:
        with redirect_stdout(sys.stderr):
            self._driver.env.close()


class _BatchReader:
    """Reads all copies of a batched state at once. Each method returns a new float64 array with a row for each."""

    def __init__(self, task: Task, info: TaskInfo, driver: VectorDriver) -> None:
        self._task, self._env, self._count, self._columns = task, driver.env.unwrapped, driver.num_envs, info.columns()
        self._space = adapt_to_task(SingleCopy(driver), task)[0].observation_space
        self._readers = {field.name: self._reader(task.fields[field.name], field.shape) for field in info.own_fields}
        self._width = sum(field.size for field in info.own_fields)
        self._usual = {name: str(task.fields[name].info) for name in info.usual_fields}

    def _reader(self, field: Field, shape: tuple[int, ...]) -> Callable[[BatchedState], Any]:
        if get := field.get:
            return lambda state: to_numpy(get(self._env))
        if key := field.info:
            default = np.broadcast_to(0.0 if field.default is None else field.default, shape).ravel()
            return lambda state: self._from_info(state.info, key, default)
        example, index = field.locate(self._space.sample())
        places = np.atleast_1d(np.arange(np.size(example)).reshape(np.shape(example)))[index].ravel()
        return lambda state: np.reshape(field.locate(state.obs)[0], (self._count, -1))[:, places]

    def _from_info(self, info: Mapping[str, Any], key: str, default: Array) -> Any:
        if key not in info:
            return np.tile(default, (self._count, 1))
        values = np.asarray(to_numpy(info[key]), np.float64)
        values = values.reshape(self._count, -1) if values.ndim else np.full((self._count, 1), values)
        return np.where(reports(info, key)[:, None], values, default) if f"_{key}" in info else values

    def rows(self, state: BatchedState) -> Array:
        rows = np.empty((self._count, self._width))
        for name, read in self._readers.items():
            columns = self._columns[name]
            try:
                rows[:, columns] = np.asarray(read(state)).reshape(self._count, columns.stop - columns.start)
            except Exception as error:
                message = f"cannot be read for {self._count} copies: {error_line(error)}. Give a row for each copy."
                raise TaskFault(message, name, field=True) from error
        return rows

    def require_finite(self, rows: Array) -> None:
        if not math.isfinite(rows.sum()):
            for name in self._readers:
                probe.filled(name, self._task.fields[name], rows[:, self._columns[name]])

    def require_usual(self, state: BatchedState, copies: Array) -> None:
        """Raises if one of the copies in this boolean mask lacks a key of `info` that every step must report."""
        for name, key in self._usual.items():
            if (copies & ~reports(state.info, key)).any():
                raise needs_default(name, key)

    def flags(self, state: BatchedState) -> Array:
        """The success flag of `info`, of shape (copies,). Zero where the task has none, or it is not reported."""
        if not isinstance(key := self._task.success, str):
            return np.zeros(self._count)
        return self._from_info(state.info, key, np.zeros(1))[:, 0].copy()

    def observations(self, state: BatchedState) -> Array:
        return self._flatten(self._space, state.obs)

    def _flatten(self, space: Any, obs: Any) -> Array:
        """What `spaces.flatten` gives for each copy."""
        if isinstance(space, spaces.Dict | spaces.Tuple):
            parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
            return np.hstack([self._flatten(part, obs[key]) for key, part in parts])
        if isinstance(space, spaces.Discrete) and space.n == 1:  # It stands for a part that the policy does not see.
            return np.ones((self._count, 1))
        values = np.array(obs, np.float64).reshape(self._count, -1)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            choices = values - np.ravel(space.start)
            return np.hstack([choices[:, [axis]] == np.arange(size) for axis, size in enumerate(sizes)]).astype(float)
        return values
