"""Policies as MLflow models. They load without pickle, torch or rewardsmith."""

import shutil
from functools import cache
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from rewardsmith.store.files import DamagedFile, write_bytes

_MODULE = "rewardsmith_policy"
_WEIGHTS = "policy.safetensors"


def save_policy(weights: Path, folder: Path) -> None:
    """Makes `folder` a model whose `predict` is `Policy.act`."""
    if not weights.exists():
        raise DamagedFile(f"{weights} is missing. Run the search again to rebuild it.")
    for name, data in _shell().items():
        write_bytes(folder / name, data)
    shutil.copyfile(weights, folder / "data" / _WEIGHTS)


@cache
def _shell() -> dict[Path, bytes]:
    """A model's files. Only the weights differ between policies, so MLflow writes the rest once."""
    import mlflow.pyfunc

    with TemporaryDirectory() as scratch:
        code, weights, model = (Path(scratch, name) for name in (f"{_MODULE}.py", _WEIGHTS, "model"))
        parts = (files("rewardsmith.records") / "policy.py", files("rewardsmith.tracking") / "loader.py.txt")
        code.write_bytes(b"\n\n".join(part.read_bytes() for part in parts))
        weights.touch()
        mlflow.pyfunc.save_model(
            str(model),
            loader_module=_MODULE,
            data_path=str(weights),
            code_paths=[str(code)],
            pip_requirements=["numpy>=2", "safetensors>=0.5"],
        )
        # These two would describe the shell, not the policy.
        about = mlflow.models.Model.load(str(model))
        about.model_uuid = about.model_size_bytes = None
        about.save(str(model / "MLmodel"))
        return {path.relative_to(model): path.read_bytes() for path in model.rglob("*") if path.is_file()}
