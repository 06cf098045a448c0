"""One running environment, seen as rows of fields and flat observations."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium import spaces

from rewardsmith.errors import SetupError
from rewardsmith.records.arrays import Array
from rewardsmith.records.task import ActionInfo
from rewardsmith.tasks.task import RETURN, Task


def simulator(task: Task, *, original: bool = False, render: bool = False) -> "Simulator":
    """The task's fastest simulator or, with `original`, its environment's own `step`."""
    return (None if original else task.lean_simulator(render)) or Simulator(task, render)


class Simulator:
    """It never resets by itself, so no transition can span two episodes."""

    outcome_every = 1
    """How many steps may pass between calls of `outcome` where an estimate is enough."""

    def __init__(self, task: Task, render: bool = False) -> None:
        self.task = task
        self.env = task.make_env(render)
        self.action = _describe_actions(self.env.action_space, task.action_doc)
        limit = task.max_steps or getattr(self.env.spec, "max_episode_steps", None)
        if not limit:
            raise SetupError(
                "The environment declares no time limit. Give the Task one, as in max_steps=500."
            )
        self.episode_steps: int = limit
        # Some fields appear in `info` only after a step, so their shapes take one.
        self.env.reset(seed=0)
        self.env.action_space.seed(0)
        self.obs, self._reward, _, _, self._info = self.env.step(self.env.action_space.sample())
        self.shapes = {name: value.shape for name, value in self._read().items()}
        self.steps = 0

    def reset(self, seed: int) -> Array:
        """Starts an episode and gives its first state row."""
        self.obs, info = self.env.reset(seed=seed)
        absent = {f.info: np.zeros(self.shapes[name]) for name, f in self.task.fields.items() if f.info}
        self._info, self.steps = absent | info, 0
        return self._row()

    def step(self, action: Array) -> tuple[Array, bool, bool]:
        """From a flat action: the next state row, whether it terminated, and whether time ran out."""
        space = self.env.action_space
        native = action.reshape(space.shape).astype(space.dtype)
        self.obs, self._reward, terminated, truncated, self._info = self.env.step(
            int(native) if self.action.kind == "discrete" else native
        )
        self.steps += 1
        return self._row(), bool(terminated), bool(truncated) or self.steps >= self.episode_steps

    def observation(self) -> Array:
        """What a policy sees now."""
        return np.asarray(spaces.flatten(self.env.observation_space, self.obs), dtype=np.float64)

    def outcome(self) -> tuple[float, bool]:
        """The last step's reference reward, and its success flag if `info` carries the test."""
        key = self.task.success
        return float(self._reward), isinstance(key, str) and bool(self._info[key])

    def merit(self, next_states: Array, outcomes: Array) -> Array:
        """Each step's success (0 or 1) or share of the score, from rows and their `outcome`s."""
        test = self.task.success or self.task.score
        if test is None:
            return np.zeros(len(next_states))
        if isinstance(test, str):
            return outcomes[:, 0 if self.task.score == RETURN else 1]
        values = np.asarray(test(self.state(next_states)), dtype=np.float64)
        if values.shape not in ((len(next_states),), (len(next_states), 1)) or not np.isfinite(values).all():
            raise SetupError(
                f"The task's {self.task.measure} function must give one finite value per state, but gave "
                f"shape {values.shape} for {len(next_states)} states. The first axis of each field is the batch."
            )
        return values.ravel() if self.task.measure == "score" else (values.ravel() != 0).astype(np.float64)

    def state(self, rows: Array) -> SimpleNamespace:
        """Rows as named fields."""
        ends = np.cumsum([int(np.prod(shape)) for shape in self.shapes.values()])
        parts = zip(self.shapes.items(), np.split(rows, ends[:-1], axis=1), strict=True)
        return SimpleNamespace(**{name: part.reshape(len(rows), *shape) for (name, shape), part in parts})

    def render(self) -> Array:
        """An upright RGB frame. Needs `render=True`."""
        return np.asarray(self.env.render())

    def close(self) -> None:
        self.env.close()

    def _read(self) -> dict[str, Array]:
        return {name: field.read(self.obs, self._info, self.env) for name, field in self.task.fields.items()}

    def _row(self) -> Array:
        return np.concatenate(list(self._read().values()), axis=None)


def _describe_actions(space: Any, doc: str) -> ActionInfo:
    kind: Any
    if isinstance(space, spaces.Box):
        kind, low, high = "box", space.low, space.high
    elif isinstance(space, spaces.Discrete):
        kind, low, high = "discrete", np.array(space.start), np.array(space.start + space.n - 1)
    elif isinstance(space, spaces.MultiDiscrete):
        kind, low, high = "multi_discrete", space.start, space.start + space.nvec - 1
    else:
        raise SetupError(f"The action space is {space}. Wrap it as a Box, Discrete or MultiDiscrete.")

    def finite(bounds: Any) -> tuple[float | None, ...]:
        return tuple(float(bound) if np.isfinite(bound) else None for bound in bounds.ravel())

    return ActionInfo(kind=kind, shape=space.shape or (), low=finite(low), high=finite(high), doc=doc)
