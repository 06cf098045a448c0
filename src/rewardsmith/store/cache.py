"""The cache of model replies, trainings and scorings that all of a project's searches share, and its keys.

It lies outside DVC's outputs, so that a stage that runs again finds its earlier work.
"""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy

from rewardsmith.records.arrays import Array, Episode
from rewardsmith.records.base import FORMAT, Stored, digest
from rewardsmith.store.files import DamagedFile, S, damaged, lock, read_record, refuse_newer, write_bytes, write_record


def project_root() -> Path:
    """Where the cache and MLflow's database lie. `DVC_ROOT` names the real project even under --temp."""
    return Path(os.environ.get("DVC_ROOT") or Path.cwd()).resolve()


def content_name(data: bytes, suffix: str) -> str:
    """The file name of a blob: a hash of its bytes, and the suffix."""
    return hashlib.sha256(data).hexdigest()[:32] + suffix


class BlobName(Stored):
    """A record that only points to a blob."""

    blob: str


@dataclass(frozen=True)
class Store:
    """Holds blobs (files named by a hash of their content) and JSON records, each under a folder's name and a key.

    Make the key of a computed result with `result_key`.
    """

    root: Path

    @staticmethod
    def default() -> "Store":
        moved = os.environ.get("REWARDSMITH_CACHE")
        return Store(project_root() / Path(moved or ".rewardsmith").expanduser())

    def get_record(self, namespace: str, key: str, kind: type[S]) -> S | None:
        """The record stored under `key`. None if there is none, or it is damaged and must be computed again."""
        try:
            return read_record(self.root / namespace / f"{key}.json", kind)
        except DamagedFile:
            return None

    def put_record(self, namespace: str, key: str, record: Stored) -> None:
        write_record(self.root / namespace / f"{key}.json", record)

    def get_blob_name(self, namespace: str, key: str) -> str | None:
        """The name of the blob stored under `key`, or None."""
        filed = self.get_record(namespace, key, BlobName)
        return filed.blob if filed and self.has(filed.blob) else None

    def put_blob_name(self, namespace: str, key: str, blob: str) -> str:
        self.put_record(namespace, key, BlobName(blob=blob))
        return blob

    def lock_record(self, namespace: str, key: str) -> AbstractContextManager[Any]:
        """A lock on one key, so that two searches that share the cache do not both compute its record."""
        return lock(self.root / "locks" / namespace / key)

    def path(self, blob: str) -> Path:
        return self.root / "blobs" / Path(blob).name

    def put(self, data: bytes, suffix: str) -> str:
        """Stores the bytes, and returns the blob's name."""
        blob = content_name(data, suffix)
        if not self.has(blob):
            write_bytes(self.path(blob), data)
        return blob

    def get(self, blob: str) -> bytes:
        """Raises DamagedFile if the blob is missing, or its content does not match its name."""
        path = self.path(blob)
        with suppress(OSError):
            if content_name(data := path.read_bytes(), path.suffix) == blob:
                return data
            path.unlink()  # so that the search's own copy is put back
        raise DamagedFile(f"{path} is missing or damaged. Run the search again to rebuild it.")

    def has(self, blob: str) -> bool:
        try:
            self.get(blob)
        except DamagedFile:
            return False
        return True

    def put_arrays(self, arrays: Mapping[str, Array], about: Mapping[str, Any] | None = None) -> str:
        """Stores named arrays as safetensors, with the JSON values `about`. Returns the blob's name."""
        # One metadata key, because safetensors writes several in an order that changes from run to run.
        metadata = {"rewardsmith": json.dumps({"format": FORMAT, **(about or {})}, sort_keys=True)}
        contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        return self.put(safetensors.numpy.save(contiguous, metadata), ".safetensors")

    def get_arrays(self, blob: str) -> tuple[dict[str, Array], dict[str, Any]]:
        self.get(blob)
        return read_arrays(self.path(blob))

    def put_episodes(self, episodes: Sequence[Episode]) -> str:
        # Actions keep every digit, or a replay would drift. States are only read.
        arrays = {f"states.{i}": episode.states.astype(np.float32) for i, episode in enumerate(episodes)}
        arrays |= {f"actions.{i}": episode.actions for i, episode in enumerate(episodes)}
        terminated = [i for i, episode in enumerate(episodes) if episode.terminated]
        return self.put_arrays(arrays, {"seeds": [episode.seed for episode in episodes], "terminated": terminated})

    def get_episodes(self, blob: str) -> list[Episode]:
        self.get(blob)
        return read_episodes(self.path(blob))


def read_episodes(path: Path) -> list[Episode]:
    """A file written by `Store.put_episodes`."""
    arrays, about = read_arrays(path)
    terminated = about.get("terminated", ())
    return [
        Episode(seed, arrays[f"states.{i}"].astype(np.float64), arrays[f"actions.{i}"], i in terminated)
        for i, seed in enumerate(about["seeds"])
    ]


def read_arrays(path: Path) -> tuple[dict[str, Array], dict[str, Any]]:
    """A file written by `Store.put_arrays`: its arrays, and what it says about them."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            about = json.loads(file.metadata()["rewardsmith"])
            refuse_newer(path, about["format"])
            return {name: file.get_tensor(name) for name in file.keys()}, about  # noqa: SIM118
    except FileNotFoundError:
        raise DamagedFile(f"{path} is missing. Run the search again to rebuild it.") from None
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError):
        raise damaged(path) from None


PACKAGE = Path(__file__).parents[1]

Scope = Literal["simulation", "search", "report"]
_PRESENTATION = ("api.py", "cli", "export", "project", "rate", "report", "studies", "tracking")
_LEFT_OUT: dict[Scope, tuple[str, ...]] = {
    "simulation": (*_PRESENTATION, "generate", "select", "models"),
    "search": _PRESENTATION,
    "report": (),
}
"""The parts of the package that each kind of work never runs. Every other file counts, and so does any new one."""


def result_key(*inputs: Any) -> str:
    """The key under which to cache a training, a scoring or any other result that rewardsmith computes.

    `inputs` are records or JSON values, and must include the task's fingerprint if the task was run. The key also
    covers our own code. Model replies do not use it, because they depend on their request alone.
    """
    return digest(simulation_code(), *inputs)


@cache
def simulation_code() -> str:
    """A digest of the code that this process trains and scores with."""
    return code_digest("simulation")


def code_digest(scope: Scope) -> str:
    """A digest of every file of ours, prompts included, that the scope's work may read."""
    found = {}
    for folder, subfolders, names in os.walk(PACKAGE):
        left_out = _LEFT_OUT[scope] if folder == str(PACKAGE) else ("__pycache__",)
        subfolders[:] = [name for name in subfolders if name not in (*left_out, "__pycache__")]
        for name in names:
            # Editors keep hidden files and backups beside the ones that are open.
            if name not in left_out and not name.startswith((".", "#")) and not name.endswith("~"):
                path = f"{folder}/{name}"
                found[path.removeprefix(str(PACKAGE))] = _module_digest(path) if name.endswith(".py") else _digest(path)
    return digest(found)


def _digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


# A running process keeps the code that it imported, whatever is edited later. Prompts are read anew on each use.
_module_digest = cache(_digest)
