"""Gymnasium's MuJoCo robots at a set speed, within limits on how they move."""

from dataclasses import dataclass

import numpy as np

from rewardsmith.tasks.requirements import Requirement
from rewardsmith.tasks.suites import mujoco
from rewardsmith.tasks.task import Task


@dataclass(frozen=True, kw_only=True)
class LimitsTask(Task):
    suite = "limits"
    packages = ("gymnasium", "mujoco")


_HOPPER = mujoco.TASKS["mujoco/hopper"]

TASKS = {
    "limits/hopper": LimitsTask(
        env=_HOPPER.env,
        goal="Make the one-legged robot hop forward at 1 m/s, upright, smoothly and with little power. The episode "
        "ends if its torso sinks below 0.7 m or pitches by more than 0.2 rad.",
        fields=_HOPPER.fields,
        requirements={
            "speed_error": Requirement(
                lambda s: np.abs(s.forward_velocity - 1), max=0.3, unit="m/s", doc="from 1 m/s forward"
            ),
            "action_rate": Requirement(
                lambda s, a, n: np.abs(a - s.prev_action).mean(axis=1),
                max=0.06,
                doc="an action value's change in one step",
            ),
            "lean": Requirement(lambda s: np.abs(s.torso_pitch), max=0.05, unit="rad", doc="the torso's pitch"),
            "power": Requirement(
                lambda s, a, n: np.abs(200 * a * n.joint_velocities).sum(axis=1),
                max=250,
                unit="W",
                doc="mechanical; an action of 1 is a torque of 200 N m",
            ),
        },
        action_doc=_HOPPER.action_doc,
        max_steps=500,
    ),
}
