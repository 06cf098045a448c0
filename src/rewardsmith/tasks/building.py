"""Builds a task's environment. Other interpreters run this file too, so it needs only Python 3.8."""

import inspect
from importlib import import_module
from typing import Any


def make_env(task: Any, render: bool = False) -> Any:
    options = {"render_mode": "rgb_array"} if render else {}
    if isinstance(task.env, str):
        make = import_module("gymnasium").make
        return make(task.env, max_episode_steps=task.max_steps, disable_env_checker=True, **options)
    if not render or "render_mode" in inspect.signature(task.env).parameters:
        return task.env(**options)
    env = task.env()
    env.unwrapped.render_mode = "rgb_array"
    return env


def set_up_camera(env: Any) -> None:
    """Makes frames cheap, and keeps the robot in them. It leaves any other kind of environment alone."""
    base = env.unwrapped
    if not hasattr(base, "mujoco_renderer"):
        return
    # Each of these draws the scene again, and none changes the physics.
    base.model.vis.quality.offsamples = 0
    base.model.light_castshadow[:] = 0
    base.model.mat_reflectance[:] = 0
    # Since Gymnasium 1.0 the free camera is the default. It stays where its first frame put it.
    if getattr(base.mujoco_renderer, "camera_id", None) != -1:
        return
    cameras = [base.model.camera(index).name for index in range(base.model.ncam)]
    if "track" in cameras:
        base.mujoco_renderer.camera_id = cameras.index("track")
    else:
        # Always the same first frame, or the view would depend on what was filmed before.
        env.reset(seed=0)
        env.render()
