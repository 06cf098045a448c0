"""The interface of a learner, and the snapshots from which a paused or killed training resumes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.records.policy import Policy
from rewardsmith.store.cache import BlobName, Store
from rewardsmith.store.files import DamagedFile
from rewardsmith.tasks.loading import pinning
from rewardsmith.tasks.loading.catalog import require

Snapshot = dict[str, Any]
"""JSON values and arrays, nested at will. Tuples come back as lists, and keys must be text."""


@dataclass(frozen=True)
class SnapshotStore:
    store: Store
    key: str

    def save(self, state: Snapshot) -> None:
        arrays: dict[str, Array] = {}

        def pack(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                arrays[name := str(len(arrays))] = value
                return {"array": name, "shape": value.shape}
            if isinstance(value, dict):
                # As pairs, because the order of a dictionary can decide the order of a sum.
                return {"pairs": [[key, pack(item)] for key, item in value.items()]}
            return [pack(item) for item in value] if isinstance(value, list | tuple) else value

        for ref in list(pinning.REFS.values()):
            require(ref)  # A snapshot is a result too, so what the task has read must be on record before it.
        tree, old = pack(state), self._saved()
        blob = self.store.put_arrays(arrays, {"tree": tree})
        self.store.put_blob_name("snapshots", self.key, blob)
        if old and old.blob != blob:
            self.store.path(old.blob).unlink(missing_ok=True)

    def load(self) -> Snapshot | None:
        """None if there is none, or it is damaged."""
        if not (saved := self._saved()):
            return None
        try:
            arrays, about = self.store.get_arrays(saved.blob)
        except (DamagedFile, FileNotFoundError):
            return None

        def unpack(value: Any) -> Any:
            if isinstance(value, dict):
                if "array" in value:
                    return arrays[value["array"]].reshape(value["shape"])
                return {key: unpack(item) for key, item in value["pairs"]}
            return [unpack(item) for item in value] if isinstance(value, list) else value

        return unpack(about["tree"])

    def files(self) -> list[Path]:
        saved = self._saved()
        return [self.store.root / "snapshots" / f"{self.key}.json", self.store.path(saved.blob)] if saved else []

    def clear(self) -> None:
        for path in self.files():
            path.unlink(missing_ok=True)

    def _saved(self) -> BlobName | None:
        return self.store.get_record("snapshots", self.key, BlobName)


class Learner(Protocol):
    """Built as `cls(environments: Environments, job: TrainJob, options, start: Policy | None)`.

    `options` is an instance of its `Options`, a subclass of `LearnerOptions`. If it has none, they are just those.

    If it has `details`, a dictionary of JSON values, they join the result.
    """

    def advance(self) -> None:
        """Acts for a while, but not once `job.steps` are spent; collects `environments.rewards()`; learns."""

    def policy(self) -> Policy:
        """A copy that later learning does not change."""


@runtime_checkable
class Resumable(Protocol):
    """A learner with these carries on after a pause or a kill. Any other starts again."""

    def snapshot(self) -> Snapshot:
        """Everything that later learning depends on, taken between two calls of `advance`."""

    def restore(self, state: Snapshot) -> None: ...
