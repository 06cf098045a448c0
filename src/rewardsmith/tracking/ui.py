"""Serves MLflow's UI to this machine only."""

import logging
import os
import socket
from contextlib import suppress

from rewardsmith.errors import InputError, SetupError
from rewardsmith.tracking.connection import connect, is_database, tracking_uri, without_password
from rewardsmith.tracking.mirror import mirror_known

logger = logging.getLogger(__name__)

_HOST = "127.0.0.1"


def serve(port: int = 5000) -> None:
    """Mirrors every known search, then serves until Ctrl-C. Port 0 takes any free port.

    If MLFLOW_TRACKING_URI names a server, this says where the runs are, and returns.
    """
    uri = tracking_uri()
    if not is_database(uri):
        logger.info("The runs are at %s%s", without_password(uri).rstrip("/"), _catch_up())
        return
    with _listen(port) as listener, suppress(KeyboardInterrupt):
        page = _catch_up()
        # MLflow's launcher would add workers and job runners. Its app alone leaves no process behind.
        import uvicorn
        from mlflow.server.constants import BACKEND_STORE_URI_ENV_VAR

        os.environ[BACKEND_STORE_URI_ENV_VAR] = uri
        os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = os.environ["MLFLOW_ENABLE_AI_GATEWAY"] = "false"
        from mlflow.server.fastapi_app import app

        config = uvicorn.Config(
            app, log_level="warning", lifespan="off", workers=1, timeout_graceful_shutdown=2
        )
        logger.info("Open http://%s:%d%s (Ctrl-C stops it)", *listener.getsockname(), page)
        uvicorn.Server(config).run([listener])


def _catch_up() -> str:
    """Gives the path of the page that lists the runs."""
    found = mirror_known()
    logger.info("Searches found in this project: %d", found)
    with connect() as connection:
        return f"/#/experiments/{connection.experiment_id}/runs"


def _listen(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InputError(f"There is no port {port}. Give --port a number up to 65535.")
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise SetupError(f"Cannot listen on port {port}: {reason}. Choose another with --port.") from None
