"""Runs work on a Ray cluster. The nodes share no disk with us, so each call carries its files there and back."""

import logging
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rewardsmith.errors import RewardsmithError, SetupError
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.store.files import write_bytes
from rewardsmith.tasks.loading import catalog
from rewardsmith.tasks.loading.sources import TaskSources
from rewardsmith.tasks.loading.steady import steady
from rewardsmith.train.job import snapshots_of
from rewardsmith.verify.consent import require_consent_on_node

RETRIES = 3
_BLOB = re.compile(r"\b[0-9a-f]{32}\.[a-z]+")
_CONNECTING = threading.Lock()


@dataclass(frozen=True)
class _Parcel:
    release: str
    variables: dict[str, str]
    model_code: bool
    task_files: dict[str, TaskSources]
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
                for name in sorted(written, key=lambda name: not name.startswith("blobs/")):  # Records name blobs.
                    write_bytes(store.root / name, written[name])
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
            raise SetupError(f"Cannot join a Ray cluster at {address}: {error} Mend `cluster`, or unset it.") from None
    return ray


def _pack(arguments: tuple[Any, ...], store: Store, variables: dict[str, str], model_code: bool) -> _Parcel:
    paths = [store.path(blob) for blob in _BLOB.findall(repr(arguments))]
    infos = [info for info in arguments if isinstance(info, TaskInfo)]
    jobs = [job for job in arguments if isinstance(job, TrainJob)]
    paths += [path for job, info in zip(jobs, infos, strict=False) for path in snapshots_of(job, info, store).files()]
    names = [info.ref.name for info in infos if catalog.task_files(info.ref.name)]
    return _Parcel(
        release=version("rewardsmith"),
        variables=variables,
        model_code=model_code,
        task_files={name: found for name in names if (found := catalog.task_sources(name))},
        files={path.relative_to(store.root).as_posix(): path.read_bytes() for path in paths if path.exists()},
    )


def _work_there(
    parcel: _Parcel, work: Callable[..., Any], arguments: tuple[Any, ...]
) -> tuple[Any, dict[str, bytes], list[str]]:
    """The result, the files written and the files deleted."""
    if parcel.release != version("rewardsmith"):
        raise SetupError(f"A node has rewardsmith {version('rewardsmith')}. Install {parcel.release} on every node.")
    os.environ.update(parcel.variables)
    if parcel.model_code:
        require_consent_on_node()
    with steady(parcel.task_files), tempfile.TemporaryDirectory() as folder:
        for ref in (info.ref for info in arguments if isinstance(info, TaskInfo)):
            if catalog.has_changed(ref):
                raise SetupError(
                    f"On a node, {ref.name} runs on other versions of its packages or data. Install the same there."
                )
        store = Store(Path(folder))
        for name, data in parcel.files.items():
            write_bytes(store.root / name, data)
        result = work(*(store if isinstance(argument, Store) else argument for argument in arguments))
        paths = (path for path in store.root.rglob("*") if path.is_file())
        after = {path.relative_to(store.root).as_posix(): path.read_bytes() for path in paths}
    written = {name: data for name, data in after.items() if parcel.files.get(name) != data}
    return result, written, [name for name in parcel.files if name not in after]
