import subprocess
import sys
import weakref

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


def test_an_idle_worker_imports_nothing_slow():
    program = "import sys, rewardsmith.search.execution.worker; print({'numpy', 'pydantic'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
