"""Builds a task's environment. Other interpreters run this file too, with Python 3.8."""

from __future__ import annotations

import inspect
from importlib import import_module
from typing import Any

from rewardsmith.tasks.wrappers import adapt_env


def make_env(task: Any, render_mode: str | None = None, *, adapt: bool = True) -> Any:
    """A new `gymnasium.Env`. With `adapt=False` it keeps every wrapper, as searches did before format 3."""
    options = dict(task.env_kwargs)
    if isinstance(task.env, str):
        options = {"max_episode_steps": task.max_steps, "disable_env_checker": True, **options}
        # A window would slow training to the speed of the screen.
        options.pop("render_mode", None)
        if render_mode:
            options["render_mode"] = render_mode
        env = import_module("gymnasium").make(task.env, **options)
    elif render_mode and "render_mode" in inspect.signature(task.env).parameters:
        env = task.env(**{**options, "render_mode": render_mode})
    else:
        env = task.env(**options)
        if render_mode:
            env.unwrapped.render_mode = render_mode
    return adapt_to_task(env, task)[0] if adapt else env


def adapt_to_task(env: Any, task: Any) -> tuple[Any, list[str]]:
    """`wrappers.adapt_env`, keeping the parts of the observation that the task's fields read."""
    named = [field.obs for field in task.fields.values() if isinstance(field.obs, (str, int, tuple))]
    return adapt_env(env, [path if isinstance(path, tuple) else (path,) for path in named])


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
