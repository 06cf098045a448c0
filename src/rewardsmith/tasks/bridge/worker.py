"""The program that the other interpreter runs. It builds a task's environments, and steps them on request.

It needs only Python 3.8 and NumPy there. It reports raw values, and the parent process checks and scores them.
"""

from __future__ import annotations

import faulthandler
import fcntl
import json
import os
import signal
import socket
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

_HERE = Path(__file__).parent


def _run_file(path: Path) -> Any:
    """Runs one of rewardsmith's files without its package. The files that are run after it can import it."""
    name = ".".join(path.with_suffix("").relative_to(_HERE.parents[2]).parts)
    module = sys.modules[name] = ModuleType(name)
    exec(compile(path.read_text("utf-8"), str(path), "exec"), vars(module))
    return module


wire = _run_file(_HERE / "wire.py")
# `Worker.load` imports these, so that a missing NumPy is reported like any other fault.
np: Any = None
wrappers: Any = None
stepping: Any = None
building: Any = None
vectors: Any = None


class _Arguments(SimpleNamespace):
    """Stands in for `Task` and `Field`, and only keeps their arguments."""

    max_steps = obs = mjlab = None
    env_kwargs: Mapping[str, Any] = MappingProxyType({})
    fields: Mapping[str, Any] = MappingProxyType({})


class WorkerEnv:
    """One environment. Each reset or step is written into a record, as `wire.TAIL` describes."""

    def __init__(self, env: Any, number: int, task: Any, setup: dict[str, Any]) -> None:
        self.number, self.success, self.defaults = number, setup["success"], dict(setup["defaults"])
        for name in ("observation_space", "action_space"):
            if not hasattr(getattr(env, name, None), "sample"):
                raise stepping.EnvInterfaceError("env", found=type(env).__name__, lacks=name)
        env, self.notes = building.adapt_to_task(env, task)
        self.env, self.unwrapped = env, env.unwrapped
        self.readers = [(name, key, None if key else task.fields[name].get) for name, key in setup["readers"]]
        self.driver = stepping.EnvDriver(env, {name: get for name, _, get in self.readers if get}, **setup["reads"])
        self.spaces = {"observation": _space(env.observation_space), "action": _space(env.action_space)}
        self.is_box = self.spaces["observation"]["kind"] == "Box"
        self.is_discrete = self.spaces["action"]["kind"] == "Discrete"
        self.shape, self.dtype = env.action_space.shape, env.action_space.dtype
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.width = 0

    def describe(self) -> dict[str, Any]:
        limit, layer = None, self.env
        while limit is None and layer is not None:
            limit, layer = vars(layer).get("_max_episode_steps"), vars(layer).get("env")
        return {
            "number": self.number,
            "limit": limit and int(limit),
            "notes": self.notes,
            "frames": wrappers.stacked_frames(self.env),
            "terminates_when_unhealthy": wrappers.terminates_when_unhealthy(self.env),
            **self.spaces,
        }

    def probe(self, episode_steps: int) -> dict[str, Any]:
        """Takes one step, and gives the fields' shapes and the keys of that step's `info`."""
        _, (obs, reward, _, _, first_info) = self.driver.first_step()
        keys = {name: key for name, key, _ in self.readers if key and name not in self.defaults}
        usual = {name: key for name, key in keys.items() if key in first_info}
        absent = [key for key in keys.values() if key not in first_info]
        info = {**first_info, **self.driver.find_info(absent, episode_steps)}
        self.driver.usual = usual
        self.inspect(obs, reward, info)
        for name, key, _ in self.readers:
            if key:
                self.defaults[name] = np.broadcast_to(self.defaults.get(name, 0.0), self.shapes[name])
        self.width = sum(np.size(part) for part in self.parts(obs, info)) + wire.TAIL
        return {"shapes": self.shapes, "keys": [str(key) for key in first_info]}

    def reset(self, seed: int) -> bytes:
        obs, info = self.driver.reset(seed)
        return self.record(obs, 0.0, False, False, info)

    def step(self, action: Any, times: int, records: list[bytes]) -> None:
        for _ in range(times):
            native = int(action[0]) if self.is_discrete else stepping.native_action(action, self.shape, self.dtype)
            obs, reward, terminated, truncated, info = self.driver.step(native)
            records.append(self.record(obs, reward, terminated, truncated, info))
            if terminated or truncated:
                break

    def parts(self, obs: Any, info: Mapping[str, Any]) -> list[Any]:
        parts = [obs] if self.is_box else [leaf for leaf, _ in _leaves(obs, self.spaces["observation"])]
        return parts + [self.read(*reader, info) for reader in self.readers]

    def read(self, name: str, key: str | None, get: Any, info: Mapping[str, Any]) -> Any:
        """The value of an `info` or `get` field."""
        if key:
            return info[key] if key in info else self.defaults[name]
        return self.driver.final_values[name] if name in self.driver.final_values else get(self.unwrapped)

    def record(self, obs: Any, reward: Any, terminated: Any, truncated: Any, info: Mapping[str, Any]) -> bytes:
        if self.success in info and not stepping.is_flag(info[self.success]):
            raise stepping.EnvInterfaceError("flag", key=self.success, found=f"{info[self.success]!r:.80}")
        try:
            verdict = bool(info[self.success]) if self.success in info else -1
            flags = (verdict, bool(terminated), bool(truncated), self.number)
            record = np.empty(self.width)
            np.concatenate((*self.parts(obs, info), reward, flags), axis=None, out=record)
        except Exception:
            self.inspect(obs, reward, info)
            raise
        return record.tobytes()

    def inspect(self, obs: Any, reward: Any, info: Mapping[str, Any]) -> None:
        """Reads each value alone, to raise an error that names the one at fault."""
        keys = [str(key) for key in info]
        for leaf, space in _leaves(obs, self.spaces["observation"]):
            if space["kind"] == "Box" and list(np.shape(leaf)) != space["shape"]:
                raise stepping.EnvInterfaceError("observation", found=np.shape(leaf), wanted=space["shape"])
        for name, key, get in self.readers:
            if key and key not in info and name not in self.defaults:
                raise stepping.EnvInterfaceError("key", field=name, key=key, keys=keys)
            try:
                shape = _numbers(self.read(name, key, get, info)).shape
            except Exception as error:
                raise stepping.EnvInterfaceError("field", field=name) from error
            if np.prod(self.shapes.setdefault(name, shape)) != np.prod(shape):
                raise stepping.EnvInterfaceError("shape", field=name, found=shape, wanted=self.shapes[name])
        with suppress(TypeError, ValueError):
            if _numbers(reward).size == 1:
                return
        raise stepping.EnvInterfaceError("reward", found=f"{reward!r:.80}")


def _numbers(value: Any) -> Any:
    return np.asarray(value).astype(np.float64, casting="same_kind")


def _space(space: Any) -> dict[str, Any]:
    """A space as JSON. It is known by its class's name, which every version of Gymnasium and Gym shares."""
    kinds = [each.__name__ for each in type(space).__mro__]
    if "Box" in kinds:
        bounds = {"low": space.low.tolist(), "high": space.high.tolist()}
        return {"kind": "Box", "shape": list(space.shape), "dtype": space.dtype.name, **bounds}
    if "Discrete" in kinds:
        return {"kind": "Discrete", "n": int(space.n), "start": int(getattr(space, "start", 0))}
    if "MultiDiscrete" in kinds:
        start = getattr(space, "start", 0 * space.nvec)
        return {"kind": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": start.tolist()}
    if "MultiBinary" in kinds:
        return {"kind": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if "Dict" in kinds:
        return {"kind": "Dict", "parts": [[key, _space(part)] for key, part in space.spaces.items()]}
    if "Tuple" in kinds:
        return {"kind": "Tuple", "parts": [[at, _space(part)] for at, part in enumerate(space.spaces)]}
    raise stepping.EnvInterfaceError("space", found=f"{space!s:.200}")


def _leaves(obs: Any, space: dict[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
    if "parts" not in space:
        return [(obs, space)]
    return [leaf for key, part in space["parts"] for leaf in _leaves(obs[key], part)]


class Worker:
    """Answers the requests of `wire`. Each method takes a request's body and returns the reply's."""

    def __init__(self) -> None:
        self.envs: dict[int, Any] = {}
        self.opened = 0

    def load(self, body: bytes) -> bytes:
        global np, wrappers, stepping, building, vectors
        np = import_module("numpy")
        wrappers, stepping, building = (
            _run_file(_HERE.parent / f"{name}.py") for name in ("wrappers", "stepping", "building")
        )
        vectors = _run_file(_HERE / "vector_worker.py")
        self.setup = setup = json.loads(body)
        stand_in = sys.modules["rewardsmith"] = ModuleType("rewardsmith")
        vars(stand_in).update(Task=_Arguments, Field=_Arguments, Requirement=lambda *_, **__: None)
        paths = [setup["modules"][setup["main"]][0], *(path for path, _, _ in setup["modules"].values())]
        _run_file(_HERE.parent / "loading" / "reads.py").record_task(paths, setup["journal"])
        importer = _run_file(_HERE.parent / "importer.py")
        importer.SourceImporter({name: importer.Source(*source) for name, source in setup["modules"].items()}).install()
        self.task = import_module(setup["main"])
        for name in setup["attribute"].split("."):
            self.task = getattr(self.task, name)
        return b""

    def open(self, body: bytes) -> bytes:
        """Given null, builds an environment and gives its spaces. Given its number and time limit, probes it."""
        request = json.loads(body)
        if request is not None:
            number, episode_steps = request
            found = self.envs[number].probe(episode_steps)
            if self.setup["render"]:
                building.set_up_camera(self.envs[number].env)
            return json.dumps(found).encode()
        self.opened += 1
        env = building.make_env(self.task, "rgb_array" if self.setup["render"] else None, adapt=False)
        opened = self.envs[self.opened] = WorkerEnv(env, self.opened, self.task, self.setup)
        return json.dumps(opened.describe()).encode()

    def reset(self, body: bytes) -> bytes:
        number, seed = json.loads(body)
        return self.envs[number].reset(seed)

    def step(self, body: bytes) -> bytes:
        """The values are a count, that many pairs of an environment and its most steps, and their actions."""
        values = np.frombuffer(body)
        count = int(values[0])
        counts, actions = values[1 : 1 + 2 * count].tolist(), values[1 + 2 * count :].reshape(count, -1)
        records: list[bytes] = []
        for at in range(count):
            self.envs[int(counts[2 * at])].step(actions[at], int(counts[2 * at + 1]), records)
        return b"".join(records)

    def render(self, body: bytes) -> bytes:
        frame = np.asarray(self.envs[json.loads(body)].env.render())
        if frame.dtype != np.uint8:
            raise ValueError(f"render() gave {frame.dtype} of shape {frame.shape}, not an RGB picture of uint8")
        return json.dumps(frame.shape).encode() + b"\n" + frame.tobytes()

    def observations_by_wrapper(self, body: bytes) -> bytes:
        return json.dumps(wrappers.observations_by_wrapper(self.envs[json.loads(body)].env)).encode()

    def close(self, body: bytes) -> bytes:
        self.envs.pop(json.loads(body)).env.close()
        return b""

    def vector(self, body: bytes) -> bytes:
        """Opens or closes a vector environment, or calls a method of one."""
        number, method, *arguments = vectors.unpack(body)
        if method == "open":
            if self.task.mjlab and "rewardsmith.tasks.bridge.mjlab_env" not in sys.modules:
                _run_file(_HERE / "mjlab_env.py")
            self.opened += 1
            opened = self.envs[self.opened] = vectors.WorkerVectorEnv(self.task, *arguments, self.setup)
            return vectors.pack([self.opened, opened.describe(_space)])
        if method == "open_trainer":
            for name in ("graph", "tensor_env", "trainer"):
                _run_file(_HERE.parents[1] / "device" / f"{name}.py")
        if method == "close":
            return vectors.pack(self.envs.pop(number).env.close())
        return vectors.pack(getattr(self.envs[number], method)(*arguments))


def _report(error: BaseException) -> bytes:
    is_ours = stepping is not None and isinstance(error, stepping.EnvInterfaceError)
    cause = error.__cause__ if is_ours else error
    report = vars(error)["details"] if is_ours else {}
    if cause is not None:
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(cause.__traceback__)]
        if isinstance(cause, SyntaxError):
            frames.append((str(cause.filename), cause.lineno or 1))
        report.update(type=type(cause).__name__, text=str(cause)[:2000], frames=frames)
        report.update(missing=isinstance(cause, ImportError))
    return json.dumps(report).encode()


def _die_with_parent(lifeline: int) -> None:
    """When the pipe's other end closes, ends this process and all that it started, even in the middle of a call."""
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    else:
        signal.signal(signal.SIGIO, lambda *_: os.killpg(0, signal.SIGKILL))
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def serve(channel: int, lifeline: int) -> None:
    _die_with_parent(lifeline)
    os.set_inheritable(channel, False)
    faulthandler.enable()
    link, worker = socket.socket(fileno=channel), Worker()
    link.setblocking(True)
    verbs = (
        worker.load,
        worker.open,
        worker.reset,
        worker.step,
        worker.render,
        worker.close,
        worker.observations_by_wrapper,
        worker.vector,
    )
    with suppress(EOFError, ConnectionError):
        while True:
            verb, body = wire.receive(link)
            try:
                answer = wire.DONE, verbs[verb](body)
            except (Exception, SystemExit) as error:
                answer = wire.FAULT, _report(error)
            wire.send(link, *answer)


if __name__ == "__main__":
    # This folder's modules must not hide the other environment's.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != _HERE.resolve()]
    serve(int(sys.argv[1]), int(sys.argv[2]))
