"""Runs work on a Ray cluster. The nodes share no disk with us, so each call carries its files there and back."""

import logging
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rewardsmith.errors import RewardsmithError, SetupError
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.store.cache import Store, simulation_code
from rewardsmith.store.files import write_bytes
from rewardsmith.tasks.loading import catalog
from rewardsmith.tasks.loading.inputs import HISTORY
from rewardsmith.tasks.loading.pinning import PinnedCommand, command, pin_task_sources
from rewardsmith.train.job import snapshots_of
from rewardsmith.verify.consent import require_consent_on_node

RETRIES = 3
_BLOB = re.compile(r"\b[0-9a-f]{32}\.[a-z]+")
_CONNECTING = threading.Lock()


@dataclass(frozen=True)
class _Parcel:
    """Everything that a node needs for one job, besides the job's arguments."""

    release: str
    code: str
    variables: dict[str, str]
    model_code: bool
    command: PinnedCommand
    files: dict[str, bytes]
    """By their path in the cache."""


def each(
    address: str,
    work: Callable[..., Any],
    arguments: Sequence[tuple[Any, ...]],
    store: Store,
    variables: dict[str, str],
    halt: threading.Event,
    model_code: bool,
) -> Iterator[tuple[int, Any]]:
    """As `Resources.each`. What the work wrote in its cache is in `store` by the time its result is yielded."""
    ray = _connect(address)
    remote = ray.remote(num_cpus=1, max_retries=RETRIES)(_work_there)
    pending = {
        remote.remote(_pack(each, store, variables, model_code), work, each): i for i, each in enumerate(arguments)
    }
    try:
        while pending:
            if halt.is_set():
                raise KeyboardInterrupt
            for ready in ray.wait(list(pending), timeout=0.2)[0]:
                index, (result, written, deleted) = pending.pop(ready), ray.get(ready)
                _take_over(written, arguments[index], store)
                for name in deleted:
                    (store.root / name).unlink(missing_ok=True)
                yield index, result
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        if isinstance(cause, RewardsmithError):
            raise cause from None
        raise SetupError(
            f"A job failed on the cluster at {address}: {cause}\nFinished work is kept. Every node needs this "
            "release of rewardsmith and the task's simulator."
        ) from None
    finally:
        for ref in pending:
            ray.cancel(ref, force=True)


def _take_over(written: dict[str, bytes], arguments: tuple[Any, ...], store: Store) -> None:
    """Stores a node's files: first what its task read, which must match here, then blobs, then records naming them."""
    late = [name for name in written if name.startswith(f"{HISTORY}/")]
    for name in late:
        write_bytes(store.root / name, written[name])
    for info in arguments:
        if isinstance(info, TaskInfo):
            catalog.require(info.ref)
    for name in sorted(written.keys() - late, key=lambda name: not name.startswith("blobs/")):
        write_bytes(store.root / name, written[name])


def _connect(address: str) -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise SetupError("`cluster` needs Ray. Install rewardsmith with its `ray` extra.") from None
    with _CONNECTING:
        try:
            if not ray.is_initialized():
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ValueError, RuntimeError) as error:
            raise SetupError(f"Cannot join a Ray cluster at {address}: {error} Fix `cluster`, or unset it.") from None
    return ray


def _pack(arguments: tuple[Any, ...], store: Store, variables: dict[str, str], model_code: bool) -> _Parcel:
    paths = [store.path(blob) for blob in _BLOB.findall(repr(arguments))]
    infos = [info for info in arguments if isinstance(info, TaskInfo)]
    jobs = [job for job in arguments if isinstance(job, TrainJob)]
    paths += [path for job, info in zip(jobs, infos, strict=False) for path in snapshots_of(job, info, store).files()]
    with pin_task_sources():
        for info in infos:
            catalog.require(info.ref)
        # Variables may hold keys, so a node uses its own, and compares digests of those that the task reads.
        pinned = replace(command(), variables={})
    return _Parcel(
        release=version("rewardsmith"),
        code=simulation_code(),
        variables=variables,
        model_code=model_code,
        command=pinned,
        files={path.relative_to(store.root).as_posix(): path.read_bytes() for path in paths if path.exists()},
    )


def _work_there(
    parcel: _Parcel, work: Callable[..., Any], arguments: tuple[Any, ...]
) -> tuple[Any, dict[str, bytes], list[str]]:
    """The result, the files written and the files deleted."""
    if parcel.code != simulation_code():
        raise SetupError(
            f"A node has other code of rewardsmith ({version('rewardsmith')}) than this machine ({parcel.release}). "
            "Install the same on every node."
        )
    os.environ.update(parcel.variables)
    if parcel.model_code:
        require_consent_on_node()
    refs = [info.ref for info in arguments if isinstance(info, TaskInfo)]
    with pin_task_sources(replace(parcel.command, variables=dict(os.environ))), tempfile.TemporaryDirectory() as folder:
        os.environ["REWARDSMITH_CACHE"] = folder  # The late inputs that are found here travel back with the result.
        try:
            for ref in refs:
                catalog.require(ref)
        except catalog.TaskChanged as error:
            raise SetupError(
                f"A node has other packages, files or variables than this machine. Make them the same. There, {error}"
            ) from None
        store = Store(Path(folder))
        for name, data in parcel.files.items():
            write_bytes(store.root / name, data)
        result = work(*(store if isinstance(argument, Store) else argument for argument in arguments))
        for ref in refs:
            catalog.require(ref)
        paths = (path for path in store.root.rglob("*") if path.is_file())
        after = {path.relative_to(store.root).as_posix(): path.read_bytes() for path in paths}
    written = {name: data for name, data in after.items() if parcel.files.get(name) != data}
    return result, written, [name for name in parcel.files if name not in after]
