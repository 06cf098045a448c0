"""Tags every MLflow run that starts inside a DVC stage. MLflow finds this through an entry point."""

import os

_VARIABLES = {
    "dvc.stage": "DVC_STAGE",
    # Only `dvc exp run` sets these two.
    "dvc.experiment": "DVC_EXP_NAME",
    "dvc.baseline": "DVC_EXP_BASELINE_REV",
}


class DvcContext:
    """A `RunContextProvider` by shape: MLflow loads it while being imported, so it cannot import MLflow."""

    def in_context(self) -> bool:
        return bool(self.tags())

    def tags(self) -> dict[str, str]:
        return {tag: value for tag, name in _VARIABLES.items() if (value := os.environ.get(name))}
