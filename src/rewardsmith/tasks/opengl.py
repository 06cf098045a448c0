"""Keeps a bad OpenGL backend from stopping work that draws nothing."""

import logging
import os
from importlib import import_module

from rewardsmith.tasks.faults import error_line


def drop_broken_backend() -> None:
    """Unsets MUJOCO_GL if it makes MuJoCo fail on import, as an unknown or uninstalled backend does."""
    if backend := os.environ.get("MUJOCO_GL"):
        try:
            import_module("mujoco")
        except Exception as error:
            logging.getLogger(__name__).warning("Ignoring MUJOCO_GL=%s (%s).", backend, error_line(error))
            del os.environ["MUJOCO_GL"]
