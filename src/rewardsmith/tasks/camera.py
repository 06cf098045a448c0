"""Prepares a Gymnasium MuJoCo environment for filming. Other interpreters run this file too."""

from typing import Any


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
