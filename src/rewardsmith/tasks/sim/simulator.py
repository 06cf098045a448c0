"""`Simulator` steps one Gymnasium environment, reads its fields and detects hidden resets.

`SimulatorList` makes a `VecEnv` of several.
"""

import math
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import cached_property
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from rewardsmith.records.arrays import Array
from rewardsmith.tasks import probe
from rewardsmith.tasks.faults import TaskFault, bad_flag, interface_fault, resets_itself
from rewardsmith.tasks.reading import env_driver, on_newest_frame, usual_keys, with_defaults
from rewardsmith.tasks.scoring import Ending
from rewardsmith.tasks.sim.vec_env import EnvSpec, SimSteps, StepOptions, VecEnv
from rewardsmith.tasks.stepping import EnvInterfaceError, is_flag, native_action
from rewardsmith.tasks.task import Task
from rewardsmith.tasks.wrappers import observations_by_wrapper, stacked_frames, terminates_when_unhealthy

EPISODES_KEPT = 32
LEAST_JUMPS = 3
"""One jump may be chance, such as a respawn that falls on the time limit."""


class _Summary(NamedTuple):
    """The arrays have one value for each column of a state row."""

    terminated: bool
    first: Array
    last: Array
    jumped: Array
    """Whether the last step changed it by over three times as much as any earlier step."""
    changed: Array


class ResetDetector:
    """Watches the whole episodes of one environment."""

    def __init__(self) -> None:
        self._episodes: deque[_Summary] = deque(maxlen=EPISODES_KEPT)

    def check(self, states: Array, terminated: bool) -> None:
        """Takes an episode's state rows. Raises TaskFault once most episodes that ended in this way look reset."""
        moves = np.abs(np.diff(states, axis=0))
        if len(moves) < 4 or not moves[:-1].any():
            return
        jumped = moves[-1] > 3 * moves[:-1].max(axis=0)
        self._episodes.append(_Summary(terminated, states[0].copy(), states[-1].copy(), jumped, moves.max(axis=0) > 0))
        starts = np.array([episode.first for episode in self._episodes])
        low, high = starts.min(axis=0), starts.max(axis=0)
        alike = [episode for episode in self._episodes if episode.terminated == terminated]
        resets = sum(_looks_reset(episode, low, high) for episode in alike)
        if resets >= LEAST_JUMPS and resets > len(alike) / 2:
            raise resets_itself("the state that it returns")


def _looks_reset(episode: _Summary, low: Array, high: Array) -> bool:
    """`low` and `high` bound the initial states seen so far."""
    margin = (high - low) / 2
    if ((episode.last < low - margin) | (episode.last > high + margin)).any():
        return False
    # A collision also makes velocities jump, but leaves the positions, which are at least as many, where they were.
    return bool(episode.jumped.sum() > np.count_nonzero(episode.changed | (high > low)) / 2)


class Simulator:
    """One environment of a task. The caller resets it, so no transition can span two episodes.

    What the environment prints goes to stderr. A value that is missing or not finite raises TaskFault, so
    that it is never blamed on a reward.
    """

    outcome_every = 1
    """See `EnvSpec`."""
    prev_action: Array
    """The flat action that led to the current state, as a `SimulatorList` keeps it."""

    def __init__(self, task: Task, render: bool = False) -> None:
        self.task = task
        with redirect_stdout(sys.stderr):
            self.env, self.notes = probe.build_env(task, render)
            self.action = probe.describe_actions(self.env.action_space, task.action_doc)
            self.episode_steps = probe.time_limit(task, probe.declared_time_limit(self.env))
            self._driver = env_driver(task, self.env)
            self.obs, self._reward, self._info = probe.first_step(self._driver)
            self.usual_keys = usual_keys(task, self._info)
            fields = on_newest_frame(task.read_fields, self.env.observation_space, stacked_frames(self.env))
            absent = [f.info for f in fields.values() if f.info and f.default is None and f.info not in self._info]
            info = {**self._info, **self._driver.find_info(absent, self.episode_steps)}
            self.shapes = probe.field_shapes(fields, self.obs, info, self.env)
        self._driver.usual = self.usual_keys
        self.fields = with_defaults(fields, self.shapes)
        """The task's fields, as they are read from this environment."""
        self.reset_detector = ResetDetector()
        self.terminates_when_unhealthy = terminates_when_unhealthy(self.env)
        self.steps, self._over = 0, False
        self.verdict_at_end = isinstance(task.success, str) and task.success not in self._info
        self._action_space, self._observation_space = self.env.action_space, self.env.observation_space
        self._index_fields()

    @cached_property
    def spec(self) -> EnvSpec:
        return EnvSpec(self.task, self.action, self.shapes, self.episode_steps, self.verdict_at_end, self.outcome_every)

    @staticmethod
    def vec_env(sims: Sequence["Simulator"]) -> VecEnv:
        """The adapter whose copies are these simulators, which must be of this class and of one task."""
        return SimulatorList(sims)

    def _index_fields(self) -> None:
        """Prepares one index array that reads all the fields in a Box observation. The others are read one by one."""
        space = self._observation_space
        self._is_box = isinstance(space, spaces.Box)
        indices, self._slow_fields, start = [], [], 0
        for name, field in self.fields.items():
            size = math.prod(self.shapes[name])
            if self._is_box and field.obs is not None:
                indices.append(field.read(np.arange(math.prod(space.shape)).reshape(space.shape), {}, None))
            else:
                indices.append(np.zeros(size))
                self._slow_fields.append((name, field, slice(start, start + size), self.shapes[name]))
            start += size
        self._indices = np.concatenate(indices, axis=None).astype(np.intp)

    def reset(self, seed: int) -> Array:
        """Starts an episode and returns its first state row, of shape (state size,)."""
        with redirect_stdout(sys.stderr):
            self.obs, self._info = self._driver.reset(seed)
            self.steps, self._over = 0, False
            return self._row()

    def step(self, action: Array) -> tuple[Array, bool, bool]:
        """Takes a flat action. Returns the next state row, `terminated` and `truncated`."""
        given = native_action(action, self._action_space.shape, self._action_space.dtype)
        with redirect_stdout(sys.stderr):
            try:
                step = self._driver.step(int(given) if self.action.kind == "discrete" else given)
            except EnvInterfaceError as error:
                raise interface_fault(error.details) from None
            self.obs, self._reward, terminated, truncated, self._info = step
            return self._stepped(self._row(), terminated, truncated)

    def _stepped(self, row: Array, terminated: object, truncated: object) -> tuple[Array, bool, bool]:
        self.steps += 1
        if terminated and not self.task.can_terminate:
            raise TaskFault("An episode ended early. Remove can_terminate=False.", "can_terminate")
        timed_out = bool(truncated) or self.steps >= self.episode_steps
        self._over = timed_out or bool(terminated)
        return row, bool(terminated), timed_out

    def observation(self) -> Array:
        """The policy's current input, as float64 of shape (observation size,)."""
        space = self._observation_space
        obs = np.array(self.obs if self._is_box else spaces.flatten(space, self.obs), np.float64).ravel()
        if not math.isfinite(obs.sum()):
            probe.check_finite_observation(obs, self.steps)
        return obs

    def outcome(self) -> tuple[float, bool]:
        """The last step's reference reward, and its success flag if `info` carries the test."""
        key, reward = self.task.success, np.asarray(self._reward, np.float64)
        if reward.size != 1 or not math.isfinite(reward.item()):
            raise probe.bad_reward(f"{self._reward!r:.80}")
        if not isinstance(key, str):
            return reward.item(), False
        if key not in self._info:
            return reward.item(), self._missing_flag()
        if not is_flag(self._info[key]):
            raise bad_flag(key, f"{self._info[key]!r:.80}")
        return reward.item(), bool(self._info[key])

    def _missing_flag(self) -> bool:
        """A step without the success flag has not succeeded. Raises if the flag was due at the episode's end."""
        if self._over and self.verdict_at_end and isinstance(key := self.task.success, str):
            missing = probe.missing_key(key, "the `info` of an episode's last step", self._info)
            raise TaskFault(
                f"`success` {missing} Report it there. If it comes only with success, add the field "
                f"'done': Field(info={key!r}, default=0), and write success=lambda state: state.done > 0.",
                "success",
            )
        return False

    def observations_by_wrapper(self) -> list[tuple[str, list[float], list[float]]]:
        """See `wrappers.observations_by_wrapper`. Reset the simulator afterwards."""
        with redirect_stdout(sys.stderr):
            return observations_by_wrapper(self.env)

    def render(self) -> Array:
        """An upright RGB frame. Needs `render=True`."""
        with redirect_stdout(sys.stderr):
            return np.asarray(self.env.render())

    def close(self) -> None:
        with redirect_stdout(sys.stderr):
            self.env.close()

    def _row(self) -> Array:
        try:
            row = np.asarray(self.obs, np.float64).take(self._indices) if self._is_box else 0.0 * self._indices
            final = self._driver.final_values
            for name, field, columns, shape in self._slow_fields:
                value = final[name] if name in final else field.read(self.obs, self._info, self.env)
                row[columns] = value.reshape(shape).ravel()
        except Exception:
            self._raise_for_bad_field()
            raise
        if not math.isfinite(row.sum()):
            self._raise_for_bad_field()
        return row

    def _raise_for_bad_field(self) -> None:
        for name, field in self.fields.items():
            shape = probe.read_checked(name, field, self.obs, self._info, self.env).shape
            if math.prod(shape) != math.prod(self.shapes[name]):
                raise probe.changed_shape(name, self.shapes[name], shape)


class SimulatorList:
    """A `VecEnv` that steps its simulators in turn."""

    def __init__(self, sims: Sequence[Simulator]) -> None:
        self.sims, self.spec, self.num_envs = sims, sims[0].spec, len(sims)
        self.states = np.zeros((len(sims), sum(map(math.prod, self.spec.shapes.values()))))
        self.running = np.zeros(len(sims), dtype=bool)

    def reset(self, copies: Array, seeds: Array) -> None:
        for copy, seed in zip(copies.tolist(), seeds.tolist(), strict=True):
            self.states[copy], self.running[copy] = self.sims[copy].reset(seed), True
            self.sims[copy].prev_action = np.zeros(self.spec.action.size)

    def step(self, copies: Array, actions: Array, options: StepOptions) -> SimSteps:
        action_repeat, limit, outcome_every = options
        labels, rows, outcomes = [], [], []
        for at, copy in enumerate(copies.tolist()):
            sim, action = self.sims[copy], actions[at]
            for _ in range(action_repeat):
                row, terminated, truncated = sim.step(action)
                ended = terminated or truncated or sim.steps == limit
                labels.append((copy, sim.steps, int(Ending.of(terminated, truncated, cut=True)) if ended else 0))
                rows.append(row)
                is_needed = ended or (outcome_every and sim.steps % outcome_every == 0)
                outcomes.append(sim.outcome() if is_needed else (math.nan, False))
                if ended:
                    self.running[copy] = False
                    break
            self.states[copy], sim.prev_action = row, action.copy()
        table = np.array(labels)
        return SimSteps(table[:, 0], table[:, 1], table[:, 2], np.array(rows), np.array(outcomes, np.float64))

    def observations(self, copies: Array) -> Array:
        return np.array([self.sims[copy].observation() for copy in copies.tolist()])

    def prev_actions(self, copies: Array) -> Array:
        return np.array([self.sims[copy].prev_action for copy in copies.tolist()])

    def elapsed(self, copies: Array) -> Array:
        return np.array([self.sims[copy].steps for copy in copies.tolist()])

    def due_for_reset(self) -> Array:
        return np.flatnonzero(~self.running)

    def close(self) -> None:
        for sim in self.sims:
            sim.close()
