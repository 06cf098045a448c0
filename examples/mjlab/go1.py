"""mjlab's Go1 on flat ground, which must follow its commanded velocity smoothly."""

import numpy as np

from rewardsmith import Field, Requirement, Task


def robot(env):
    return env.scene["robot"].data


task = Task(
    mjlab="Mjlab-Velocity-Flat-Unitree-Go1",
    python="../../.venv/mjlab/bin/python",
    goal="Follow the commanded velocity, smoothly and with a level trunk.",
    fields={
        "command": Field(
            get=lambda env: env.command_manager.get_command("twist"), kind="other", doc="forward, left (m/s), turning"
        ),
        "velocity": Field(get=lambda env: robot(env).root_link_lin_vel_b, doc="of the trunk in its own frame, m/s"),
        "gravity": Field(get=lambda env: robot(env).projected_gravity_b, kind="other", doc="(0, 0, -1) when level"),
        "joint_speeds": Field(get=lambda env: robot(env).joint_vel, doc="rad/s"),
        "foot_contact": Field(get=lambda env: env.scene["feet_ground_contact"].data.found > 0, role="foot_contact"),
    },
    requirements={
        "speed_error": Requirement(
            lambda s: np.linalg.norm(s.velocity[:, :2] - s.command[:, :2], axis=1), max=0.3, unit="m/s"
        ),
        "lean": Requirement(lambda s: np.linalg.norm(s.gravity[:, :2], axis=1), max=0.1),
        "action_rate": Requirement(lambda s, a, n: abs(a - s.prev_action).mean(axis=1), max=0.15),
    },
    max_steps=100,
)
