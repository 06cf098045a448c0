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

import numpy as np

from rewardsmith.policies.actor import learned, standalone
from rewardsmith.records.policy import Policy
from rewardsmith.store.cache import read_arrays
from rewardsmith.tracking.connection import Connection
from rewardsmith.tracking.contents import RunContents
from rewardsmith.tracking.runs import DESCRIPTION_TAG

_MODULE = "rewardsmith_policy"
_WEIGHTS = "policy.safetensors"
_REQUIREMENTS = "mlflow>=3.18\nnumpy>=2\nsafetensors>=0.5\n"
_DESCRIPTION = """The policy that the search's winning reward trained from scratch. It needs only NumPy and safetensors.

```python
policy = mlflow.pyfunc.load_model("models:/{model_id}")
actions = policy.predict(observations)  # (batch, observation) to (batch, action)
```

Pass an array of raw, flat observations, or what the reward's own `observation` returns. The action repeat, in
simulator steps, is {action_repeat}.
"""


def save_policy(weights: Path, folder: Path) -> None:
    """Makes `folder` a model whose `predict` is `Policy.act`. What cannot act alone is copied beside it.

    `mlflow.pyfunc.save_model` would spend over a second listing every installed package.
    """
    from mlflow.models import Model, ModelSignature
    from mlflow.pyfunc import add_to_model
    from mlflow.types import Schema, TensorSpec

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
    # The signature names no input, because MLflow would then refuse lists, and either float32 or float64.
    actions = len(policy.arrays["action_low"]) if "action_low" in policy.arrays else -1
    model = Model(signature=ModelSignature(outputs=Schema([TensorSpec(np.dtype("float64"), (-1, actions))])))
    add_to_model(model, _MODULE, data=_WEIGHTS, code="code", python_env="python_env.yaml")
    model.save(str(folder / "MLmodel"))


def register_policy(connection: Connection, run: Any, search: RunContents, folder: Path) -> None:
    """Lists the winner's saved policy under Models, with its run, its score and an example of its use."""
    from mlflow.entities import LoggedModelOutput, Metric

    client, run_id = connection.client, run.info.run_id
    earlier = client.search_logged_models([connection.experiment_id], f"source_run_id = '{run_id}'")
    name = re.sub(r"[/:.%\"']+", "-", search.name.replace(":", ","))[:250]
    model = earlier[0] if earlier else client.create_logged_model(connection.experiment_id, name, run_id)
    action_repeat = Policy(*read_arrays(folder / _WEIGHTS)).action_repeat
    description = _DESCRIPTION.format(model_id=model.model_id, action_repeat=action_repeat)
    client.set_logged_model_tags(model.model_id, {DESCRIPTION_TAG: description})
    client.log_model_artifacts(model.model_id, str(folder))
    if not (run.outputs and run.outputs.model_outputs):
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
    if (score := search.metrics.get("confirmed_mean")) is not None:
        point = Metric("confirmed_mean", score, run.info.start_time, 0, model.model_id)
        client.log_batch(run_id, [point], synchronous=True)
    client.finalize_logged_model(model.model_id, "READY")
