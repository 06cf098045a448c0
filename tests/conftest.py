import logging
import os
import signal

import pytest

for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[name] = "1"
# A shell makes its background jobs ignore Ctrl-C, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _no_outside_world(monkeypatch):
    """No test inherits the developer's keys, servers or project."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "MLFLOW_TRACKING", "MLFLOW_RUN", "DVC_ROOT", "REWARDSMITH_")):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _restore_logger():
    """A command that is run in this process takes over our logger, and later tests would then capture nothing."""
    log = logging.getLogger("rewardsmith")
    handlers, propagate, level = list(log.handlers), log.propagate, log.level
    yield
    log.handlers, log.propagate = handlers, propagate
    log.setLevel(level)


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def shared_verdicts():
    """Searches that share a cache verify a sound reply once, since each verification starts an interpreter."""
    from rewardsmith.search.stages import verify
    from rewardsmith.store.cache import Store

    accepted, verify_reply = {}, verify.verify_reply

    def remembered(reply, task, sample, *more, **options):
        key = Store.default().root, reply, repr((task, more, options))
        verdict = accepted.get(key) or verify_reply(reply, task, sample, *more, **options)
        if verdict.ok:
            accepted[key] = verdict
        return verdict

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(verify, "verify_reply", remembered)
        yield


@pytest.fixture
def project(tmp_path, monkeypatch, shared_cache, shared_verdicts):
    """An empty working folder. The cache is shared, so that tests do not repeat each other's trainings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REWARDSMITH_CACHE", str(shared_cache))
    return tmp_path


@pytest.fixture
def lone_project(project, monkeypatch):
    """With a cache of its own, for tests that answer by file: a shared one may hold another test's answers."""
    monkeypatch.setenv("REWARDSMITH_CACHE", str(project / "cache"))
    return project


@pytest.fixture
def no_distances(monkeypatch):
    """For searches whose EPIC distances nobody reads. They are a third of a tiny search's work."""
    from rewardsmith.records.distances import DistanceTable

    monkeypatch.setattr("rewardsmith.search.finish.finish.search_distances", lambda *arguments: DistanceTable())
