"""HumanoidBench's H1, reporting its state by name. It runs in the suite's interpreter, and exports carry a copy."""

from importlib import import_module
from typing import Any

import gymnasium
import numpy as np


class H1(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The suite's environment, unchanged but for `info`, which holds the fields in place of the reward's terms."""

    def __init__(self, name: str, render_mode: str | None = None) -> None:
        import_module("humanoid_bench")
        # Unless render_mode is given, the suite opens a renderer.
        super().__init__(gymnasium.make(f"h1-{name}-v0", render_mode=render_mode, disable_env_checker=True))
        base: Any = self.env.unwrapped
        data = self._data = base.data
        # These are views, which follow the simulator.
        self._head, self._imu = data.site("head").xpos, data.site("imu").xpos
        self._feet = [data.site(f"{side}_foot").xpos for side in ("left", "right")]
        # The model's touch sensors do not cover the soles, and read zero while the robot stands.
        self._pushes = [data.body(f"{side}_ankle_link").cfrc_ext[3:] for side in ("left", "right")]
        self._velocity, self._torso = data.sensor("pelvis_subtreelinvel").data, data.body("torso_link").xmat

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.env.reset(seed=seed, options=options)[0], self._fields()

    def step(self, action: Any) -> Any:
        return *self.env.step(action)[:4], self._fields()

    def _fields(self) -> dict[str, Any]:
        return {
            "forward_velocity": self._velocity[0],
            "sideways_velocity": self._velocity[1],
            "vertical_velocity": self._velocity[2],
            "head_height": self._head[2],
            "torso_height": self._imu[2],
            "torso_sideways": self._imu[1],
            "torso_upright": self._torso[8],
            "foot_heights": np.array([foot[2] for foot in self._feet]),
            "contact_force": np.linalg.norm(self._pushes, axis=1),
            "joint_torques": self._data.actuator_force.copy(),
        }
