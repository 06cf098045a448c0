"""The kind of policy that a user's trainer leaves: a Python function.

Only pickle can store one, and loading a pickle runs code. So it goes into a private folder of this user, outside
any project or cache that could be pulled or shared, and the policy file holds only its name.
"""

import gzip
import hashlib
import io
import os
import pickle
import re
import sys
import threading
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any
from uuid import uuid4

import cloudpickle
import numpy as np
from filelock import FileLock
from gymnasium import spaces

from rewardsmith.errors import SetupError
from rewardsmith.policies.actor import ActorContext, PolicyActor
from rewardsmith.records.arrays import Array
from rewardsmith.records.base import digest
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import ActionInfo
from rewardsmith.store.files import write_bytes
from rewardsmith.tasks.faults import error_line
from rewardsmith.tasks.sim.simulator import Simulator

_RUNNING = (io.TextIOWrapper, io.BufferedWriter, threading.Thread, type(threading.Lock()), type(threading.RLock()))


def _folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "rewardsmith" / "functions"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def folder_mark() -> str:
    """Differs between users and machines, so that a shared cache offers no training whose function is elsewhere."""
    path = _folder() / "mark"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            write_bytes(path, uuid4().hex.encode())
    return path.read_text()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        """A policy may hold its trainer's log files and threads. It does not act with them."""
        return (type(None), ()) if isinstance(obj, _RUNNING) else super().reducer_override(obj)


def keep(function: Callable[[Any], Any], trainer_digest: str) -> str:
    """Stores the function, and returns its name, on which its scores are cached.

    The name is a hash of what is stored, and of the trainer's code and inputs, which the function may read as it acts.
    """
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1, mtime=0) as file:  # A replay buffer is mostly zeros.
        _Pickler(file).dump(function)
    name = digest(trainer_digest, hashlib.sha256(packed.getvalue()).hexdigest())
    write_bytes(_folder() / name, packed.getvalue())
    return name


def observation_space(sim: Simulator, designed: int | None) -> Any:
    """The environment's own, unless the policy sees that many flat values in its place."""
    return spaces.Box(-np.inf, np.inf, (designed,), np.float64) if designed else sim.env.observation_space


def flat_action(action: Any, info: ActionInfo) -> Array:
    """From a number, an array or a tensor. Raises ValueError unless it is an action, once clipped to a Box."""
    flat = np.array(action.tolist() if hasattr(action, "tolist") else action, np.float64).ravel()
    if flat.size == info.size and np.isfinite(flat).all():
        # An absent bound becomes NaN, which these two ignore.
        within = np.fmin(np.fmax(flat, np.array(info.low, np.float64)), np.array(info.high, np.float64))
        if info.kind == "box" or np.array_equal(flat, within.round()):
            return within
    raise ValueError(f"{action!r:.80} is not in the action space ({info.kind}, of shape {info.shape})")


class FunctionActor(PolicyActor):
    """Its file holds the `function`'s name, and that of the `trainer`."""

    def __init__(self, policy: Policy, setting: ActorContext) -> None:
        super().__init__(policy, setting)
        name, self.trainer = str(policy.about["function"]), policy.about["trainer"]
        if not (re.fullmatch("[0-9a-f]+", name) and (_folder() / name).is_file()):
            raise SetupError(
                f"This policy is a function from {self.trainer}, and is kept only where it was trained, in "
                f"{_folder()}. Train it again here: search in a new folder, or run `dvc repro --force`."
            )
        with gzip.open(_folder() / name) as file:
            try:
                self.function = pickle.load(file)
            except Exception as error:
                raise self._fault(error) from error

    def __call__(self, sim: Simulator, row: Array) -> Array:
        flat, is_flat = self.observation(sim, row), self.setting.observer or self.policy.observed
        obs = spaces.unflatten(observation_space(sim, len(flat) if is_flat else None), flat)
        try:
            with redirect_stdout(sys.stderr):
                return flat_action(self.function(obs), sim.action)
        except Exception as error:
            raise self._fault(error) from error

    def _fault(self, error: Exception) -> SetupError:
        return SetupError(
            f"The policy that the trainer {self.trainer} returned failed: {error_line(error)}. It must turn one "
            "observation into one action, also in another process."
        )
