"""A `Simulator`, and a list of them, whose environment runs in another interpreter."""

import json
import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rewardsmith.records.arrays import Array
from rewardsmith.tasks import probe
from rewardsmith.tasks.bridge import process, wire
from rewardsmith.tasks.loading.inputs import journal_for
from rewardsmith.tasks.reading import on_newest_frame, usual_keys, what_is_read
from rewardsmith.tasks.sim.simulator import ResetDetector, Simulator, SimulatorList
from rewardsmith.tasks.sim.vec_env import SimSteps, StepOptions, VecEnv
from rewardsmith.tasks.task import Task


def worker_for(task: Task, render: bool) -> process.WorkerProcess:
    """The process in which the task's environments run."""
    python, sources = task.interpreter(), task.worker_sources()
    assert python
    setup = {
        "modules": sources.modules,
        "main": sources.main,
        "attribute": sources.attribute,
        "journal": journal_for(sources),
        "readers": [(name, field.info) for name, field in task.read_fields.items() if field.obs is None],
        "defaults": {
            name: np.asarray(f.default, float).tolist() for name, f in task.fields.items() if f.default is not None
        },
        "reads": what_is_read(task),
        "success": task.success if isinstance(task.success, str) else None,
        "render": render,
    }
    return process.shared(python, setup)


class BridgedSimulator(Simulator):
    """All of a task's simulators share one worker process. `env` holds only the spaces, and no MuJoCo model."""

    def __init__(self, task: Task, render: bool = False) -> None:
        self.task, self.steps, self._over = task, 0, False
        self._process = worker_for(task, render)
        self._ahead: deque[tuple[Array, Array, list[float]]] = deque()
        self._tail = [0.0] * wire.TAIL
        found = json.loads(self._process.ask_json(wire.OPEN, None))
        self._number, self.notes = found["number"], found["notes"]
        self.terminates_when_unhealthy = found["terminates_when_unhealthy"]
        self.reset_detector = ResetDetector()
        try:
            self.env = gymnasium.Env()
            self.env.observation_space = self._observation_space = space_from(found["observation"])
            self.env.action_space = space_from(found["action"])
            probe.check_observations(self._observation_space)
            self.action = probe.describe_actions(self.env.action_space, task.action_doc)
            self.episode_steps = probe.time_limit(task, found["limit"])
            self.fields = on_newest_frame(task.read_fields, self._observation_space, found["frames"])
            probed = json.loads(self._process.ask_json(wire.OPEN, [self._number, self.episode_steps]))
            self._index_records(probed["shapes"])
            self._info = dict.fromkeys(probed["keys"])
            self.usual_keys = usual_keys(task, self._info)
            self.verdict_at_end = isinstance(task.success, str) and task.success not in self._info
        except BaseException:
            self.close()
            raise

    def _index_records(self, shapes: dict[str, list[int]]) -> None:
        """Finds each field's indices in a step's record, by reading it from an observation filled with indices."""
        self._is_box = isinstance(self._observation_space, spaces.Box)
        self._places, self._observed = _numbered(self._observation_space, 0)
        places, end = {}, self._observed
        for name, field in self.fields.items():
            if field.obs is None:
                start, end = end, end + math.prod(shapes[name])
                places[name] = probe.filled(name, field, np.arange(start, end).reshape(shapes[name]))
            else:
                places[name] = probe.read_checked(name, field, self._places, {}, None)
        self.shapes = probe.within_limit({name: place.shape for name, place in places.items()})
        self._indices = np.concatenate(list(places.values()), axis=None).astype(np.intp)
        self._width = end + wire.TAIL

    def reset(self, seed: int) -> Array:
        self._ahead.clear()
        self.steps, self._over = 0, False
        self._record = self._table(self._process.ask_json(wire.RESET, [self._number, int(seed)]))[0]
        return self._record.take(self._indices)

    @staticmethod
    def vec_env(sims: Sequence[Simulator]) -> VecEnv:
        return BridgedList(sims)

    def fetch(self, sims: Sequence[Any], actions: Array, options: StepOptions) -> None:
        """Has the worker take an agent step in all `sims` in one exchange. Their `step` then hands out the results."""
        last = min(options.limit or self.episode_steps, self.episode_steps)
        orders, queues = [len(sims)], {}
        for sim in sims:
            orders += sim._number, max(1, min(options.action_repeat, last - sim.steps))
            queues[sim._number] = sim._ahead
        request = np.array(orders, np.float64).tobytes() + np.asarray(actions, np.float64).tobytes()
        table = self._table(self._process.ask(wire.STEP, request))
        rows = table.take(self._indices, axis=1)
        for at, tail in enumerate(table[:, -wire.TAIL :].tolist()):
            queues[tail[-1]].append((table[at], rows[at], tail))

    def step(self, action: Array) -> tuple[Array, bool, bool]:
        if not self._ahead:
            self.fetch([self], action, StepOptions())
        self._record, row, self._tail = self._ahead.popleft()
        return self._stepped(row, self._tail[2], self._tail[3])

    def observation(self) -> Array:
        if self._is_box:
            return self._record[: self._observed]
        obs = _filled(self._observation_space, self._places, self._record)
        return np.array(spaces.flatten(self._observation_space, obs), np.float64)

    def outcome(self) -> tuple[float, bool]:
        return self._tail[0], self._missing_flag() if self._tail[1] < 0 else bool(self._tail[1])

    def observations_by_wrapper(self) -> list[tuple[str, list[float], list[float]]]:
        return [tuple(each) for each in json.loads(self._process.ask_json(wire.WRAPPERS, self._number))]

    def render(self) -> Array:
        shape, _, pixels = self._process.ask_json(wire.RENDER, self._number).partition(b"\n")
        return np.frombuffer(pixels, np.uint8).reshape(json.loads(shape))

    def close(self) -> None:
        number, self._number = self._number, None
        if number is not None and self._process.alive:
            self._process.ask_json(wire.CLOSE, number)

    def _table(self, records: bytes) -> Array:
        table = np.frombuffer(records).reshape(-1, self._width)
        if not math.isfinite(table.sum()):
            for record in table:
                self._raise_for_bad_value(record)
        return table

    def _raise_for_bad_value(self, record: Array) -> None:
        for name, value in vars(self.spec.named(record.take(self._indices)[None])).items():
            probe.filled(name, self.task.fields[name], value)
        probe.check_finite_observation(record[: self._observed], self.steps)
        if not math.isfinite(reward := record[-wire.TAIL]):
            raise probe.bad_reward(str(reward))


class BridgedList(SimulatorList):
    """Steps all its simulators in one exchange with the worker."""

    def step(self, copies: Array, actions: Array, options: StepOptions) -> SimSteps:
        sims: list[Any] = [self.sims[copy] for copy in copies.tolist()]
        sims[0].fetch(sims, actions, options)
        return super().step(copies, actions, options)


def space_from(found: dict[str, Any]) -> Any:
    match found["kind"]:
        case "Box":
            dtype = np.dtype(found["dtype"])
            return spaces.Box(np.array(found["low"], dtype), np.array(found["high"], dtype), dtype=dtype.type)
        case "Discrete":
            return spaces.Discrete(found["n"], start=found["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(found["nvec"], start=found["start"])
        case "MultiBinary":
            return spaces.MultiBinary(found["n"])
        case "Dict":
            # A list keeps the order, where a dict would be sorted.
            return spaces.Dict([(key, space_from(part)) for key, part in found["parts"]])
    return spaces.Tuple(space_from(part) for _, part in found["parts"])


def _numbered(space: Any, start: int) -> tuple[Any, int]:
    """An observation whose values are their own indices in a record, and the index after the last."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = {}
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            parts[key], start = _numbered(part, start)
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values()), start
    end = start + math.prod(space.shape)
    return np.arange(start, end).reshape(space.shape), end


def _filled(space: Any, places: Any, record: Array) -> Any:
    """The observation that a record holds."""
    if isinstance(space, spaces.Dict):
        return {key: _filled(part, places[key], record) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_filled(part, place, record) for part, place in zip(space, places, strict=True))
    return record[places].astype(space.dtype)
