"""Serves MLflow's UI to this machine only."""

import json
import logging
import os
import warnings
from contextlib import suppress
from importlib.resources import files
from typing import Any

from rewardsmith.report.serving import listen
from rewardsmith.tracking.connection import (
    RUN_VIEW_STATE,
    VIEW,
    VIEW_STATE,
    connect,
    is_database,
    tracking_uri,
    without_password,
)
from rewardsmith.tracking.mirror import mirror_known

logger = logging.getLogger(__name__)

# MLflow routes by the address's fragment, which only the browser sees.
# By itself it would open the experiment in its GenAI view, with no metric among the columns. Later choices stay.
# Each run's page keeps its charts under a key of its own, so that default is supplied when the key is read.
_LANDING = """<script>
const page = %s.split("&")[0], experiment = page.split("/")[3];
if (!location.hash) location.replace(page);
if (!localStorage.getItem(`rewardsmith.${experiment}`)) for (const [key, value] of [
  [`rewardsmith.${experiment}`, true],
  ["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", true],
  ["mlflow.workflowType_v1", "machine_learning"],
  [`MLflowLocalStorage-1.1-ExperimentPage-["${experiment}"]-ReactComponentState`, %s],
]) localStorage.setItem(key, JSON.stringify(value));
const stored = Storage.prototype.getItem;
Storage.prototype.getItem = function (key) {
  return stored.call(this, key) ?? (/-RunPage-.*-model-chartUIState$/.test(key) ? JSON.stringify(%s) : null);
};
</script>"""


def serve(port: int = 5000) -> None:
    """Mirrors every known search, then serves until Ctrl-C. Port 0 takes any free port.

    If MLFLOW_TRACKING_URI names a server, this says where the runs are, and returns.
    """
    uri = tracking_uri()
    if not is_database(uri):
        logger.info("The runs are at %s%s", without_password(uri).rstrip("/"), _catch_up())
        return
    with listen(port) as listener, suppress(KeyboardInterrupt):
        page = _catch_up()
        import uvicorn

        # MLflow's launcher would add workers and job runners. Its app alone leaves no process behind.
        config = uvicorn.Config(
            _app(uri, page), workers=1, log_level="warning", lifespan="off", timeout_graceful_shutdown=2
        )
        logger.info("MLflow is at http://%s:%d (Ctrl-C stops it)", *listener.getsockname())
        uvicorn.Server(config).run([listener])


def _app(uri: str, page: str) -> Any:
    """MLflow's app, opening on `page`, and without its assistant, which can run commands on this machine."""
    from mlflow.server.constants import BACKEND_STORE_URI_ENV_VAR

    os.environ[BACKEND_STORE_URI_ENV_VAR] = uri
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = os.environ["MLFLOW_ENABLE_AI_GATEWAY"] = "false"
    # It logs an error for each request that its own page makes in vain. The page shows real ones.
    logging.getLogger("mlflow.server.handlers").setLevel(logging.CRITICAL)
    with warnings.catch_warnings(action="ignore"):
        from mlflow.server.fastapi_app import app
    from starlette.responses import HTMLResponse, JSONResponse
    from starlette.routing import Mount, Route

    html = (files("mlflow.server") / "js/build/index.html").read_text(encoding="utf-8")
    landing = _LANDING % tuple(map(json.dumps, (page, VIEW_STATE, RUN_VIEW_STATE)))
    home = HTMLResponse(html.replace("<head>", f"<head>{landing}", 1))
    refusal = JSONResponse({"detail": "`rewardsmith ui` runs without the assistant."}, 404)
    app.router.routes[:0] = [Route("/", home), Mount("/ajax-api/3.0/mlflow/assistant", refusal)]
    return app


def _catch_up() -> str:
    """Gives the path of the page that lists the runs."""
    found = mirror_known()
    logger.info("Searches found in this project: %d", found)
    with connect() as connection:
        return f"/#/experiments/{connection.experiment_id}/runs?workflowType=machine_learning&viewStateShareKey={VIEW}"
