"""Finds reward functions for reinforcement learning, and shows the evidence.

The names in `__all__` are the public API. They are imported on first use, because every DVC stage
imports this package and most need none of them.
"""

import os
from importlib import import_module
from typing import Any

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["DVC_NO_ANALYTICS"] = "1"

_HOMES = {
    "Field": "tasks.fields",
    "HillClimbSampler": "studies.sampler",
    "Motor": "tasks.robots.robot",
    "Requirement": "tasks.requirements",
    "Robot": "tasks.robots.robot",
    "Task": "tasks.task",
    "RewardsmithError": "errors",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rewardsmith' has no attribute {name!r}")
    return getattr(import_module(f"rewardsmith.{_HOMES[name]}"), name)
