"""Gymnasium's MuJoCo tasks, scored in metres instead of by their return, which favours the environment's own reward.

The inverted pendulum is not among them: its return already counts the steps that it survives.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from rewardsmith.tasks.suites import mujoco
from rewardsmith.tasks.task import Task

_STEP_S = {"half-cheetah": 0.05, "hopper": 0.008, "walker2d": 0.008, "swimmer": 0.04, "ant": 0.05, "humanoid": 0.015}
_REACHER_STEPS = 50


def _by_distance_covered(name: str, step_s: float) -> Task:
    return replace(
        mujoco.TASKS[f"mujoco/{name}"],
        score=lambda s: step_s * s.forward_velocity,
        # The distance is final when the robot falls. Otherwise a backward fall would be extended to the time limit.
        terminates_on_success=True,
    )


def _minus_final_distance(state: Any) -> Any:
    return -np.linalg.norm(state.fingertip_pos - state.goal_pos, axis=1) * (state.step == _REACHER_STEPS)


TASKS = {f"physical/{name}": _by_distance_covered(name, step_s) for name, step_s in _STEP_S.items()}
TASKS["physical/reacher"] = replace(mujoco.TASKS["mujoco/reacher"], score=_minus_final_distance)
