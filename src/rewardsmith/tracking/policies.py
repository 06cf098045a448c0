"""Policies as MLflow models. They load without pickle, torch or rewardsmith."""

import inspect
import json
import platform
import re
import shutil
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import Any

from rewardsmith.policies.actor import learned, standalone
from rewardsmith.records.policy import Policy
from rewardsmith.store.cache import read_arrays
from rewardsmith.tracking.connection import Connection
from rewardsmith.tracking.contents import Contents

_MODULE = "rewardsmith_policy"
_WEIGHTS = "policy.safetensors"
_REQUIREMENTS = "mlflow>=3.18\nnumpy>=2\nsafetensors>=0.5\n"


def save_policy(weights: Path, folder: Path) -> None:
    """Makes `folder` a model whose `predict` is `Policy.act`. What cannot act alone is copied beside it.

    `mlflow.pyfunc.save_model` would spend over a second listing every installed package.
    """
    from mlflow.models import Model
    from mlflow.pyfunc import add_to_model

    policy = Policy(*read_arrays(weights))
    if (module := standalone(policy)) is None:
        shutil.copyfile(weights, folder.with_name("policy.safetensors" if learned(policy) else "planner.safetensors"))
        return
    (folder / "code").mkdir(parents=True)
    shutil.copyfile(weights, folder / _WEIGHTS)
    parts = (Path(inspect.getfile(import_module(module))), files("rewardsmith.tracking") / "loader.py.txt")
    (folder / "code" / f"{_MODULE}.py").write_bytes(b"\n\n".join(part.read_bytes() for part in parts))
    (folder / "requirements.txt").write_text(_REQUIREMENTS)
    environment = {"python": platform.python_version(), "dependencies": ["-r requirements.txt"]}
    (folder / "python_env.yaml").write_text(json.dumps(environment))
    model = Model()
    add_to_model(model, _MODULE, data=_WEIGHTS, code="code", python_env="python_env.yaml")
    model.save(str(folder / "MLmodel"))


def list_policy(connection: Connection, run: Any, search: Contents, folder: Path) -> None:
    """Enters the winner's saved policy under Models, with its run and its scores."""
    from mlflow.entities import LoggedModelOutput, Metric

    client, run_id = connection.client, run.info.run_id
    earlier = client.search_logged_models([connection.experiment_id], f"source_run_id = '{run_id}'")
    name = re.sub(r"[/:.%\"']+", "-", search.name.replace(":", ","))[:250]
    model = earlier[0] if earlier else client.create_logged_model(connection.experiment_id, name, run_id)
    client.log_model_artifacts(model.model_id, str(folder))
    if not (run.outputs and run.outputs.model_outputs):
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
    if (score := search.figures.get("confirmed_mean")) is not None:
        point = Metric("confirmed_mean", score, run.info.start_time, 0, model.model_id)
        client.log_batch(run_id, [point], synchronous=True)
    client.finalize_logged_model(model.model_id, "READY")
