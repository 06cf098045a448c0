"""A Gymnasium vector environment that passes each call, with its whole batch, to one in another interpreter."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any

from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from rewardsmith.tasks.bridge import wire
from rewardsmith.tasks.bridge.simulator import space_from, worker_for
from rewardsmith.tasks.bridge.vector_worker import pack, unpack
from rewardsmith.tasks.task import Task


def through_bridge(task: Task) -> Task:
    """A task with `python` and a batched simulator, as one that the adapters of this process can step."""

    def vector_env(num_envs: int, render_mode: str | None = None) -> VectorEnv[Any, Any, Any]:
        return BridgedVectorEnv(task, num_envs, render_mode)

    fields = {name: replace(f, get=_fetched(name, f.get)) if f.get else f for name, f in task.fields.items()}
    local = copy(task)
    vars(local).update(vector_env=vector_env, mjlab=None, env_kwargs={}, python=None, fields=fields)
    return local


def _fetched(name: str, get: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Prompts still quote the user's own function."""
    return wraps(get)(lambda env: env.values[name])


class BridgedVectorEnv(VectorEnv[Any, Any, Any]):
    def __init__(self, task: Task, num_envs: int, render_mode: str | None) -> None:
        self._process, self.render_mode = worker_for(task, render_mode is not None), render_mode
        self._number, self._has_stepped = None, False
        self._number, found = self._call("open", num_envs)
        self.num_envs, self.notes_from_worker = found["num_envs"], found["notes"]
        self.single_observation_space = space_from(found["observation"])
        self.single_action_space = space_from(found["action"])
        self.metadata = {"autoreset_mode": AutoresetMode(found["mode"])}
        self.spec = EnvSpec("Bridged", max_episode_steps=found["limit"])
        self.values: dict[str, Any] = {}
        """What each field's `get` gave after the latest reset or step."""

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        start, self.values = self._call("reset", seed, (options or {}).get("reset_mask"))
        return start

    def step(self, actions: Any) -> Any:
        step, self.values = self._call("step", actions)
        self._has_stepped = True
        return step

    def render(self) -> Any:
        return self._call("render")

    def open_trainer(self, setup: Mapping[str, Any]) -> Any:
        """Builds a `device.trainer.Trainer` beside the simulator, and gives an object with the same methods."""
        self._call("open_trainer", setup)
        methods = ("restart", "collect", "update", "weights")
        return SimpleNamespace(**{name: partial(self._call, "train", name) for name in methods})

    def close_extras(self, **options: Any) -> None:
        if self._process.alive:
            self._call("close")

    def _call(self, method: str, *arguments: Any) -> Any:
        # A search tries seeds for each copy and a reset mask, which the environment may refuse.
        may_fail, is_slow = method == "reset", method in ("render", "open_trainer", "train") or not self._has_stepped
        request = pack([self._number, method, *arguments])
        return unpack(self._process.ask(wire.VECTOR, request, slow=is_slow, may_fail=may_fail))
