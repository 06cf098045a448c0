"""Gives stages the cache, the worker processes and the model clients. None of these changes a result."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rewardsmith.config.model_settings import ModelSettings, RequestSettings
from rewardsmith.config.settings import Settings
from rewardsmith.errors import RewardsmithError, SetupError
from rewardsmith.models.connect import CachedModel
from rewardsmith.models.model import Model
from rewardsmith.records.plans import Runtime
from rewardsmith.search.execution import worker
from rewardsmith.search.execution.caps import Meter
from rewardsmith.store.cache import Store, simulation_code
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading import pinning
from rewardsmith.tasks.suite_python import SUITE_PYTHON, set_suite_python

R = TypeVar("R")
HALT = threading.Event()
"""Set by whoever runs searches in threads, which Ctrl-C does not reach. Waiting for workers then ends."""
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_POOL_OWNER = ThreadPoolExecutor(1)
"""loky keeps a pool for each thread that asks for one. Only this thread asks, so a study's threads share their pool."""


@dataclass(frozen=True)
class Resources:
    store: Store = field(default_factory=Store.default)
    workers: int | None = None
    requests: RequestSettings = field(default_factory=RequestSettings)
    meter: Meter = field(default_factory=Meter)
    cluster: str | None = None
    idle_work: list[Callable[[], object]] = field(default_factory=list)
    """Functions that prepare later work. They are called while a worker is idle, and some may never be."""
    folder: Path | None = None
    """The search's folder, in which its model replies are kept."""
    model_code: bool = False
    """Whether the rewards were written by a model, so that a cluster's nodes must be able to confine them."""

    @staticmethod
    def for_settings(settings: Settings | Runtime) -> "Resources":
        set_suite_python(settings.suite_python)
        return Resources(Store.default(), settings.workers, settings.requests, cluster=settings.cluster)

    @staticmethod
    def of(workspace: Workspace) -> "Resources":
        """Those that the workspace's settings ask for, with the workspace's blobs in the cache."""
        from rewardsmith.verify.consent import has_model_code, require_consent

        resources = replace(Resources.for_settings(workspace.runtime()), folder=workspace.root)
        if plan := workspace.stored_plan():
            require_consent(plan.settings)
            resources = replace(resources, model_code=has_model_code(plan.settings))
        workspace.restore_blobs(resources.store)
        return resources

    def model(self, settings: ModelSettings) -> Model:
        folder, billed = self.folder or self.store.root, partial(self.meter.billed, settings)
        return self.meter.watch(CachedModel(settings, self.requests, self.store, folder, billed), settings)

    def each(self, work: Callable[..., R], arguments: Sequence[tuple[Any, ...]]) -> Iterator[tuple[int, R]]:
        """Calls `work` on each tuple in a single-threaded worker, and yields (index, result) as they finish.

        Workers stay warm between calls, which saves importing torch and the simulator again.
        """
        if not arguments:
            return
        if self.cluster:
            from rewardsmith.search.execution import cluster

            variables = {SUITE_PYTHON: os.environ.get(SUITE_PYTHON, "")}
            yield from cluster.each(self.cluster, work, arguments, self.store, variables, HALT, self.model_code)
            return
        import loky

        workers = self.workers or loky.cpu_count(only_physical_cores=True)
        options = {"timeout": 300, "initializer": worker.start, "initargs": (os.getpid(),), "env": _ONE_THREAD}
        pool = _POOL_OWNER.submit(loky.get_reusable_executor, workers, **options).result()
        setting = (Path.cwd(), dict(os.environ) | _ONE_THREAD, pinning.command(), simulation_code())
        futures = {pool.submit(worker.work_in, *setting, work, *each): i for i, each in enumerate(arguments)}
        try:
            pending = set(futures)
            while pending:
                if HALT.is_set():
                    raise KeyboardInterrupt
                finished, pending = wait(pending, 0.2, FIRST_COMPLETED)
                if self.idle_work and not finished and len(pending) < workers:
                    self.idle_work.pop(0)()
                for future in finished:
                    yield futures[future], future.result()
        except loky.BrokenProcessPool:
            raise SetupError(
                "A worker process died: the simulator crashed, or memory ran out. Finished work is kept. "
                "Run the command again, with fewer `workers` if memory is short."
            ) from None
        except RewardsmithError as error:
            raise error from None
        finally:
            if not all(future.done() for future in futures):
                pool.shutdown(kill_workers=True)

    def one(self, work: Callable[..., R], *arguments: Any) -> R:
        return dict(self.each(work, [arguments]))[0]
