import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

from rewardsmith.search.execution.resources import Resources


def test_a_worker_frees_the_last_jobs_simulator():
    def open_and_close():
        from rewardsmith.tasks.loading.catalog import load_task
        from rewardsmith.tasks.sim.start import make_simulator

        sim = make_simulator(load_task("metaworld/reach"))
        sys.closed_env = weakref.ref(sim.env.unwrapped)
        sim.close()

    resources = Resources(workers=1)
    for _ in range(2):  # The first job's imports set off collections of their own.
        resources.one(open_and_close)
    assert resources.one(lambda: sys.closed_env() is None)


def test_threads_share_the_workers():
    resources = Resources(workers=1)
    with ThreadPoolExecutor(2) as threads:
        in_threads = set(threads.map(resources.one, [os.getpid] * 2))
    assert in_threads == {resources.one(os.getpid)}


def test_an_idle_worker_imports_nothing_slow():
    program = "import sys, rewardsmith.search.execution.worker; print({'numpy', 'pydantic'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
