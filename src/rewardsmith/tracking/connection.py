"""Opens MLflow for one writer at a time, and turns whatever goes wrong in it into one SetupError."""

import json
import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from rewardsmith.errors import RewardsmithError, SetupError
from rewardsmith.store.cache import Store, project_root
from rewardsmith.store.files import write_bytes

EXPERIMENT = "rewardsmith"
"""Unless MLFLOW_EXPERIMENT_NAME names another."""
VIEW = "scores"
"""A saved view of the runs, with the scores among its columns and first among its charts."""

_WIDTHS = {
    "attributes.`Run Name`": 390,
    "tags.`status`": 90,
    "metrics.`confirmed_mean`": 120,
    "metrics.`benchmark_score`": 125,
    "metrics.`epic`": 70,
    "params.`round`": 70,
    "metrics.`fitness`": 80,
    "metrics.`reference_score`": 120,
}
_IN_SCORES = {"metricSectionId": "scores", "runsCountToCompare": 10, "deleted": False, "isGenerated": False}
_CURVE = {"type": "LINE", "xAxisKey": "step", "scaleType": "linear", "xAxisScaleType": "linear", "lineSmoothness": 0}
_SCORE_CURVE = {"uuid": "curve", "metricKey": "train/task_score", **_CURVE, **_IN_SCORES}
RUN_VIEW_STATE = {
    # MLflow adds its own sections after this one. Left alone, it sorts them by name, with the components first.
    "isAccordionReordered": True,
    "autoRefreshEnabled": True,
    "compareRunSections": [{"uuid": "scores", "name": "Scores", "display": True, "isReordered": True}],
    "compareRunCharts": [_SCORE_CURVE],
}
"""The charts on one run's page."""
VIEW_STATE = RUN_VIEW_STATE | {
    "selectedColumns": list(_WIDTHS)[1:],
    "columnOrder": list(_WIDTHS),
    "columnWidths": _WIDTHS,
    "compareRunCharts": [
        _SCORE_CURVE,
        {"uuid": "confirmed", "metricKey": "confirmed_mean", "type": "BAR", **_IN_SCORES},
        {"uuid": "score", "metricKey": "benchmark_score", "type": "BAR", **_IN_SCORES},
    ],
}

_ARTIFACT_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
    ("trace_tags", "value"),
)
"""The tables and columns of MLflow's database that may hold an artifact's address."""

_NO_CALLS_HOME = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
# MLflow's own defaults try a dead server for minutes.
_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


@dataclass(frozen=True)
class Connection:
    client: Any
    """An `MlflowClient`."""
    backend: Any
    """Its store, which alone takes traces whose ids we choose."""
    experiment_id: str


def tracking_uri() -> str:
    from sqlalchemy import URL

    embedded = URL.create("sqlite", database=str(project_root() / "mlflow.db"))
    return os.environ.get("MLFLOW_TRACKING_URI") or embedded.render_as_string()


def without_password(text: str) -> str:
    """
    >>> without_password("at https://me:secret@host/path")
    'at https://host/path'
    """
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def load_mlflow() -> None:
    """The imports, which take seconds."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    os.environ.update(_NO_CALLS_HOME)
    import_module("mlflow.store.tracking.sqlalchemy_store" if is_database(tracking_uri()) else "mlflow")


@contextmanager
def connect() -> Iterator[Connection]:
    load_mlflow()
    import mlflow
    from mlflow.tracing.client import TracingClient

    uri, database = tracking_uri(), None
    # It would narrate its migrations, and print the tracebacks of errors that it also raises.
    logging.getLogger("mlflow.store").setLevel(logging.CRITICAL)
    try:
        database = _database_file(uri)
        folder = database.parent / "mlartifacts" if database else Store.default().root
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".mlflow.lock"):
            if database and not (database.exists() and database.stat().st_size):
                write_bytes(database, _empty_database())
            elif not database and not uri.startswith("http"):
                _probe_database(uri)
            client, backend = mlflow.MlflowClient(uri), TracingClient(uri).store
            try:
                yield Connection(client, backend, _experiment(client, backend, folder if database else None))
            finally:
                if database:
                    backend.engine.dispose()  # a pooled connection would outlive a deleted file
    except RewardsmithError:
        raise
    except Exception as error:  # MLflow passes on the errors of every driver and artifact store
        fix = (
            f"If {database} is damaged, move it away: `rewardsmith ui` rebuilds it."
            if database
            else "Check MLFLOW_TRACKING_URI, or unset it. `rewardsmith ui` logs what was missed."
        )
        cause = without_password(str(error)).partition("\n")[0][:300].rstrip(".")
        raise SetupError(f"MLflow at {without_password(uri)} failed: {cause}. {fix}") from error


def open_early() -> None:
    """Imports MLflow and makes its database. A fault shows when the mirror connects."""
    with suppress(SetupError), connect():
        pass


def is_database(uri: str) -> bool:
    return uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))


def _database_file(uri: str) -> Path | None:
    from sqlalchemy import make_url

    return Path(make_url(uri).database or "").resolve() if uri.startswith("sqlite") else None


def _probe_database(uri: str) -> None:
    """Fails at once where MLflow would retry for two minutes."""
    from sqlalchemy import NullPool, create_engine

    if is_database(uri):
        create_engine(uri, poolclass=NullPool).connect().close()


@cache
def _empty_database() -> bytes:
    """MLflow's migrations are slow on disk and cannot resume after a kill, so they run in memory."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with SqlAlchemyStore("sqlite:///:memory:", "mlflow-artifacts:/").engine.connect() as connection:
        # MLflow makes its "Default" experiment anew, with the right folder, when it opens the file.
        connection.exec_driver_sql("DELETE FROM experiments")
        connection.commit()
        made: Any = connection.connection.driver_connection
        with TemporaryDirectory() as folder:  # Some builds of SQLite lack `serialize`.
            with closing(sqlite3.connect(path := Path(folder, "empty.db"))) as copy:
                made.backup(copy)
            return path.read_bytes()


def _experiment(client: Any, backend: Any, artifacts: Path | None) -> str:
    """The id of our experiment, which is made or repaired as needed. `artifacts` lies beside a SQLite database."""
    from mlflow.utils.file_utils import local_file_uri_to_path

    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
    view = {f"mlflow.sharedViewState.{VIEW}": json.dumps(VIEW_STATE)}
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        tags = view | {"mlflow.experimentKind": "custom_model_development"}
        return client.create_experiment(name, artifacts.as_uri() if artifacts else None, tags)
    location = experiment.artifact_location
    is_ours = name == EXPERIMENT or view.keys() <= experiment.tags.keys()  # Another's keeps its artifacts anywhere.
    if is_ours and artifacts and location.startswith("file:"):
        made_for = Path(local_file_uri_to_path(location))
        if made_for != artifacts and made_for.name == artifacts.name:
            _relocate(backend, location, artifacts.as_uri())
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    for tag, value in view.items() - experiment.tags.items() if is_ours else ():
        client.set_experiment_tag(experiment.experiment_id, tag, value)
    return experiment.experiment_id


def _relocate(backend: Any, old: str, new: str) -> None:
    """Points a moved or copied project's database at its own artifacts. MLflow stores their absolute addresses."""
    with backend.engine.begin() as connection:
        for table, column in _ARTIFACT_COLUMNS:
            connection.exec_driver_sql(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                {"old": old, "new": new},
            )
