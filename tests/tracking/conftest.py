import os
from unittest import mock

import pytest


@pytest.fixture
def project(tmp_path):
    """An empty project's root, with none of the developer's own MLflow or DVC settings."""
    root = tmp_path / "my 100% project"
    root.mkdir()
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("MLFLOW_", "DVC_", "REWARDSMITH_"))}
    with mock.patch.dict(os.environ, kept | {"DVC_ROOT": str(root)}, clear=True):
        yield root
