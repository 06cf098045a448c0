"""One running environment, seen as rows of fields and flat observations."""

import math
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from types import SimpleNamespace

import numpy as np
from gymnasium import spaces

from rewardsmith.errors import nearest
from rewardsmith.records.arrays import Array
from rewardsmith.tasks import probe
from rewardsmith.tasks.building import native
from rewardsmith.tasks.faults import TaskFault, brief
from rewardsmith.tasks.task import RETURN, Task

BATCHED = (
    "It is given many states at once: the first axis of each field is the batch. Use [:, 0] for [0], "
    "axis=1 in norms and sums, and & or | for `and` or `or`."
)


class Simulator:
    """It never resets by itself, so no transition can span two episodes.

    What the environment prints goes to stderr. A value that is missing or not finite raises TaskFault, so
    that it is never blamed on a reward.
    """

    outcome_every = 1
    """How many steps may pass between calls of `outcome` where an estimate is enough."""

    terminates_when_unhealthy = False
    """Whether it is like Gymnasium's walking robots, whose every termination is a fall."""

    def __init__(self, task: Task, render: bool = False) -> None:
        self.task = task
        with redirect_stdout(sys.stderr):
            self.env = probe.build_env(task, render)
            self.action = probe.describe_actions(self.env.action_space, task.action_doc)
            self.episode_steps = probe.time_limit(task, probe.own_limit(self.env))
            self.obs, self._reward, self._info = probe.first_step(self.env)
            self.shapes = probe.field_shapes(task, self.obs, self._info, self.env)
        self.terminates_when_unhealthy = hasattr(self.env.unwrapped, "is_healthy")
        self.steps, self._over = 0, False
        self.verdict_at_end = isinstance(task.success, str) and task.success not in self._info
        """`info` tells of success only when an episode ends, so one that is cut short has no score."""
        self._action_space, self._observation_space = self.env.action_space, self.env.observation_space
        self._plan_rows()

    def _plan_rows(self) -> None:
        """Fields that index a Box observation are all read by one lookup."""
        space = self._observation_space
        self._is_box = isinstance(space, spaces.Box)
        picks, self._slow_fields, start = [], [], 0
        for name, field in self.task.fields.items():
            size = math.prod(self.shapes[name])
            if self._is_box and field.obs is not None:
                picks.append(field.read(np.arange(math.prod(space.shape)).reshape(space.shape), {}, None))
            else:
                picks.append(np.zeros(size))
                self._slow_fields.append((field, slice(start, start + size), self.shapes[name]))
            start += size
        self._picks = np.concatenate(picks, axis=None).astype(np.intp)

    def reset(self, seed: int) -> Array:
        """Starts an episode and gives its first state row."""
        with redirect_stdout(sys.stderr):
            self.obs, info = self.env.reset(seed=seed)
            absent = {f.info: np.zeros(self.shapes[name]) for name, f in self.task.fields.items() if f.info}
            self._info, self.steps, self._over = absent | info, 0, False
            return self._row()

    def step(self, action: Array) -> tuple[Array, bool, bool]:
        """From a flat action: the next state row, whether it terminated, and whether time ran out."""
        given = native(action, self._action_space.shape, self._action_space.dtype)
        with redirect_stdout(sys.stderr):
            self.obs, self._reward, terminated, truncated, self._info = self.env.step(
                int(given) if self.action.kind == "discrete" else given
            )
            return self._stepped(self._row(), terminated, truncated)

    def _stepped(self, row: Array, terminated: object, truncated: object) -> tuple[Array, bool, bool]:
        self.steps += 1
        if terminated and not self.task.can_terminate:
            raise TaskFault("An episode ended early. Remove can_terminate=False.", "can_terminate")
        timed_out = bool(truncated) or self.steps >= self.episode_steps
        self._over = timed_out or bool(terminated)
        return row, bool(terminated), timed_out

    def step_ahead(self, sims: Sequence["Simulator"], actions: Array, action_repeat: int, limit: int | None) -> None:
        """Announces that each of `sims` will now `step` its action `action_repeat` times, or until its episode is over.

        An episode is also over at `limit` steps. Another interpreter takes all those steps in one exchange.
        """

    def observation(self) -> Array:
        """What a policy sees now."""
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
        return reward.item(), isinstance(key, str) and (
            bool(self._info[key]) if key in self._info else self._no_verdict()
        )

    def _no_verdict(self) -> bool:
        """A step without the success flag has not succeeded. An episode that ends without it is a fault."""
        if self._over and isinstance(key := self.task.success, str):
            missing = probe.missing_key(key, "the `info` of an episode's last step", self._info)
            raise TaskFault(f"`success` {missing} Report it there, or at every step.", "success")
        return False

    def step_score(self, next_states: Array, outcomes: Array) -> Array:
        """Each step's success (0 or 1) or share of the score, from rows and their `outcome`s."""
        test, measure = self.task.success or self.task.score, self.task.measure
        if test is None or measure is None:
            return np.zeros(len(next_states))
        if isinstance(test, str):
            return outcomes[:, 0 if self.task.score == RETURN else 1]
        state = self.state(next_states.copy())
        try:
            with redirect_stdout(sys.stderr):
                values = np.asarray(test(state), dtype=np.float64)
        except Exception as error:
            misspelt = isinstance(error, AttributeError) and error.obj is state and error.name
            hint = nearest(misspelt, self.shapes) if misspelt else BATCHED
            raise TaskFault(f"The `{measure}` function failed: {brief(error)}. {hint}", measure) from error
        if values.shape not in ((len(next_states),), (len(next_states), 1)):
            raise TaskFault(
                f"The `{measure}` function must give one value per state, but gave shape {values.shape} for "
                f"{len(next_states)} states. {BATCHED}",
                measure,
            )
        if not np.isfinite(values).all():
            raise TaskFault(f"The `{measure}` function gave NaN or infinity. Keep it finite.", measure)
        return values.ravel() if measure == "score" else (values.ravel() != 0).astype(np.float64)

    def state(self, rows: Array) -> SimpleNamespace:
        """Rows as named fields."""
        ends = np.cumsum([int(np.prod(shape)) for shape in self.shapes.values()])
        parts = zip(self.shapes.items(), np.split(rows, ends[:-1], axis=1), strict=True)
        return SimpleNamespace(**{name: part.reshape(len(rows), *shape) for (name, shape), part in parts})

    def render(self) -> Array:
        """An upright RGB frame. Needs `render=True`."""
        with redirect_stdout(sys.stderr):
            return np.asarray(self.env.render())

    def close(self) -> None:
        with redirect_stdout(sys.stderr):
            self.env.close()

    def _row(self) -> Array:
        try:
            row = np.asarray(self.obs, np.float64).take(self._picks) if self._is_box else 0.0 * self._picks
            for field, columns, shape in self._slow_fields:
                row[columns] = field.read(self.obs, self._info, self.env).reshape(shape).ravel()
        except Exception:
            self._blame_field()
            raise
        if not math.isfinite(row.sum()):
            self._blame_field()
        return row

    def _blame_field(self) -> None:
        for name, field in self.task.fields.items():
            shape = probe.read_checked(name, field, self.obs, self._info, self.env).shape
            if math.prod(shape) != math.prod(self.shapes[name]):
                raise probe.changed_shape(name, self.shapes[name], shape)
