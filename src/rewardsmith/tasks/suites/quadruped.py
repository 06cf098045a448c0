"""Tasks with requirements for our own quadruped, which `quadruped_env` steps in batches."""

from dataclasses import dataclass, replace

import numpy as np

from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.requirements import Requirement
from rewardsmith.tasks.suites.quadruped_env import JUMP_HEIGHT, Quadruped
from rewardsmith.tasks.task import Task


@dataclass(frozen=True, kw_only=True)
class QuadrupedTask(Task):
    suite = "quadruped"
    packages = ("gymnasium", "mujoco")


FIELDS = {
    "velocity": Field(info="velocity", doc="of the trunk in its own frame (forward, left, up), m/s", kind="velocity"),
    "angular_velocity": Field(
        info="angular_velocity", doc="of the trunk in its own frame (roll, pitch, yaw), rad/s", kind="velocity"
    ),
    "vertical_speed": Field(info="vertical_speed", doc="of the trunk in the world, m/s", kind="velocity"),
    "height": Field(info="height", doc="of the trunk, m; about 0.3 when standing", kind="position"),
    "tilt": Field(info="tilt", doc="of the trunk from level, rad", kind="angle"),
    "joint_angles": Field(
        info="joint_angles",
        doc="from the standing pose, rad: hip, thigh and knee of the front left, front right, rear left and rear "
        "right legs",
        kind="angle",
    ),
    "joint_speeds": Field(info="joint_speeds", doc="of the same joints, rad/s", kind="velocity"),
    "torques": Field(info="torques", doc="on the same joints, N m", kind="other"),
    "foot_contact": Field(info="foot_contact", doc="1 for each foot on the floor", kind="flag", role="foot_contact"),
    "foot_speeds": Field(info="foot_speeds", doc="of each foot along the floor, m/s", kind="velocity"),
    "foot_heights": Field(info="foot_heights", doc="of each sole above the floor, m", kind="position"),
    "knee_contact": Field(info="knee_contact", doc="1 for each knee on the floor", kind="flag", role="body_contact"),
    "duty": Field(
        update=lambda last, state: last + 0.1 * (state.foot_contact - last),
        initial=[0.5, 0.5, 0.5, 0.5],
        doc="the share of about the last 0.2 s that each foot spent on the floor",
        kind="other",
    ),
}
COMMAND = Field(info="command", doc="forward and sideways speed in m/s, and turning speed in rad/s", kind="other")
ACTION_DOC = "the target of each joint, in the order of joint_angles; 0 is the standing pose, and 1 is 0.4 rad from it"

WALK = {
    "speed_error": Requirement(lambda s: np.abs(s.velocity[:, 0] - 1), max=0.3, unit="m/s", doc="from 1 m/s forward"),
    "turning": Requirement(lambda s: np.abs(s.angular_velocity[:, 2]), max=0.3, unit="rad/s", doc="the yaw rate"),
    "action_rate": Requirement(
        lambda s, a, n: np.abs(a - s.prev_action).mean(axis=1), max=0.13, doc="an action value's change in one step"
    ),
    "slip": Requirement(
        lambda s: (s.foot_speeds * s.foot_contact).mean(axis=1),
        max=0.15,
        unit="m/s",
        doc="the feet's mean speed, where one in the air counts as 0",
    ),
    "lean": Requirement(lambda s: s.tilt, max=0.07, unit="rad", doc="the trunk's tilt"),
    "power": Requirement(lambda s: np.abs(s.torques * s.joint_speeds).sum(axis=1), max=90, unit="W", doc="mechanical"),
    "bounce": Requirement(lambda s: np.abs(s.vertical_speed), max=0.11, unit="m/s", doc="the trunk's vertical speed"),
    "least_duty": Requirement(lambda s: s.duty.min(axis=1), min=0.2, doc="the duty of the least used foot"),
}
FOLLOW = {
    "speed_error": Requirement(
        lambda s: np.linalg.norm(s.velocity[:, :2] - s.command[:, :2], axis=1),
        max=0.25,
        unit="m/s",
        doc="from the commanded velocity",
    ),
    "turn_error": Requirement(
        lambda s: np.abs(s.angular_velocity[:, 2] - s.command[:, 2]),
        max=0.3,
        unit="rad/s",
        doc="from the commanded turning speed",
    ),
    **{name: WALK[name] for name in ("action_rate", "slip", "lean", "power", "bounce", "least_duty")},
}
TROT = {
    "speed_error": Requirement(
        lambda s: np.abs(s.velocity[:, 0] - 0.8), max=0.2, unit="m/s", doc="from 0.8 m/s forward"
    ),
    "trot": Requirement(
        lambda s: np.abs(s.foot_contact @ np.array([0.5, -0.5, -0.5, 0.5])),
        min=0.5,
        doc="1 while just one diagonal pair is on the floor; 0 in standing, pronking, bounding and pacing",
    ),
    "power": replace(WALK["power"], max=60),
    **{name: WALK[name] for name in ("turning", "action_rate", "slip", "lean", "bounce", "least_duty")},
}
JUMP = {
    "peak": Requirement(lambda s: s.peak_height, over="last", min=JUMP_HEIGHT, unit="m", doc="of the trunk"),
    "landing_force": Requirement(
        lambda s: s.foot_forces.max(axis=1), over="max", max=400, unit="N", doc="on the most loaded foot"
    ),
    "lean": replace(WALK["lean"], over="max", max=0.35),
    "drift": Requirement(
        lambda s: np.linalg.norm(s.velocity[:, :2], axis=1), max=0.15, unit="m/s", doc="along the floor"
    ),
    "action_rate": replace(WALK["action_rate"], max=0.08),
    "power": replace(WALK["power"], max=80),
}
JUMP_FIELDS = {
    "foot_forces": Field(info="foot_forces", doc="of the floor on each foot, N", kind="other"),
    "peak_height": Field(
        update=lambda last, state: np.maximum(last, state.height),
        initial=0.32,
        doc="the trunk's greatest height so far, m",
        kind="position",
    ),
}

TASKS = {
    "quadruped/walk": QuadrupedTask(
        vector_env=Quadruped,
        goal="Make the four-legged robot walk straight ahead at 1 m/s, smoothly and on all four feet. A step lasts "
        "0.02 s. The episode ends if the trunk touches the floor or tilts by more than 1 rad.",
        fields=FIELDS,
        requirements=WALK,
        action_doc=ACTION_DOC,
        max_steps=200,
    ),
    "quadruped/commands": QuadrupedTask(
        vector_env=Quadruped,
        env_kwargs={"mode": "commands"},
        goal="Make the four-legged robot follow the commanded forward, sideways and turning speeds, smoothly and on "
        "all four feet. A step lasts 0.02 s. The episode ends if the trunk touches the floor or tilts by more than "
        "1 rad.",
        fields=FIELDS | {"command": COMMAND},
        requirements=FOLLOW,
        action_doc=ACTION_DOC,
        max_steps=200,
    ),
    "quadruped/trot": QuadrupedTask(
        vector_env=Quadruped,
        goal="Make the four-legged robot trot straight ahead at 0.8 m/s on little power: diagonal feet touch the floor "
        "together, and the two pairs take turns. A step lasts 0.02 s. The episode ends if it falls.",
        fields=FIELDS,
        requirements=TROT,
        action_doc=ACTION_DOC,
        max_steps=200,
    ),
    "quadruped/jump": QuadrupedTask(
        vector_env=Quadruped,
        env_kwargs={"mode": "jump"},
        goal="Make the four-legged robot jump straight up until its trunk is 0.5 m high, land softly and stand still. "
        "A step lasts 0.02 s. The episode ends if the trunk touches the floor or tilts by more than 1 rad.",
        fields=FIELDS | JUMP_FIELDS,
        requirements=JUMP,
        action_doc="the target of each joint, in the order of joint_angles; 0 is the standing pose, and 1 is 0.4 rad "
        "from it for a hip, 0.6 for a thigh and 1 for a knee",
        max_steps=100,
    ),
}
