"""Policies as MLflow models. They load without pickle, torch or rewardsmith."""

import inspect
import json
import platform
import shutil
from importlib import import_module
from importlib.resources import files
from pathlib import Path

from rewardsmith.policies.actor import standalone
from rewardsmith.records.policy import Policy
from rewardsmith.store.cache import read_arrays

_MODULE = "rewardsmith_policy"
_WEIGHTS = "policy.safetensors"
_REQUIREMENTS = "mlflow>=3.18\nnumpy>=2\nsafetensors>=0.5\n"


def save_policy(weights: Path, folder: Path) -> None:
    """Makes `folder` a model whose `predict` is `Policy.act`. A planner cannot act alone, so it is copied beside.

    `mlflow.pyfunc.save_model` would spend over a second listing every installed package.
    """
    from mlflow.models import Model
    from mlflow.pyfunc import add_to_model

    if (module := standalone(Policy(*read_arrays(weights)))) is None:
        shutil.copyfile(weights, folder.with_name("planner.safetensors"))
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
