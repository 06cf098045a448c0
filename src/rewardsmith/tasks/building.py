"""Builds a task's environment, and takes its first step. Other interpreters run this file too, on Python 3.8."""

import inspect
from importlib import import_module
from typing import Any, Mapping  # noqa: UP035

NO_BOUND = 1e8
"""A bound this large, such as the largest float32, only stands for the lack of one."""


class Misfit(Exception):
    """The environment does not give what the task asks for. `reports.fault_from` puts the details into words."""

    def __init__(self, what: str, **details: Any) -> None:
        super().__init__(what)
        self.details = {"what": what, **details}


def make_env(task: Any, render: bool = False) -> Any:
    options = dict(task.env_kwargs)
    if isinstance(task.env, str):
        options = {"max_episode_steps": task.max_steps, "disable_env_checker": True, **options}
        # A window would slow training to the speed of the screen.
        options.pop("render_mode", None)
        return import_module("gymnasium").make(task.env, **options, **({"render_mode": "rgb_array"} if render else {}))
    if render and "render_mode" in inspect.signature(task.env).parameters:
        return task.env(**{**options, "render_mode": "rgb_array"})
    env = task.env(**options)
    if render:
        env.unwrapped.render_mode = "rgb_array"
    return env


def native(action: Any, shape: Any, dtype: Any) -> Any:
    """A flat array as a space of that shape and type holds it. Casting alone would truncate 0.9 to 0."""
    return (action if dtype.kind == "f" else action.round()).reshape(shape).astype(dtype)


def first_step(env: Any) -> Any:
    """What `reset` and then one `step` return. Some keys appear in `info` only after a step."""
    try:
        start = env.reset(seed=0)
    except TypeError as error:
        if "reset()" in str(error) and "keyword argument" in str(error):
            raise Misfit("old", found="its `reset` must take `seed` and `options`") from None
        raise
    if not (isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], Mapping)):
        raise Misfit("old", found="its `reset` must return (observation, info)")
    env.action_space.seed(0)
    action = env.action_space.sample()
    if hasattr(env.action_space, "high"):
        action[env.action_space.high >= NO_BOUND] = 1
        action[env.action_space.low <= -NO_BOUND] = 0
    step = env.step(action)
    if not (isinstance(step, tuple) and len(step) == 5 and isinstance(step[4], Mapping)):
        raise Misfit("old", found="its `step` must return (observation, reward, terminated, truncated, info)")
    return start, step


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
