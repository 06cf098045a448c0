"""Gymnasium's MuJoCo tasks, version 5, scored by their own return."""

from dataclasses import dataclass
from typing import Any

from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.task import Task


@dataclass(frozen=True, kw_only=True)
class MuJoCoTask(Task):
    suite = "mujoco"
    packages = ("gymnasium", "mujoco")


def _velocity(doc: str, **source: Any) -> Field:
    return Field(**source, doc=doc, kind="velocity")


def _joints(angles: slice, velocities: Field, names: str) -> dict[str, Field]:
    return {
        "joint_angles": Field(obs=angles, doc=f"in radians: {names}", kind="angle"),
        "joint_velocities": velocities,
    }


_RATES = "of the same joints, in rad/s"
_FORWARD = _velocity("along +x, in m/s, averaged over the step that led here", info="x_velocity")
_SIDEWAYS = _velocity("along +y, in m/s, averaged over the step that led here", info="y_velocity")


def _planar(joints: int, names: str, height: str) -> dict[str, Field]:
    # Velocities come from the simulator, because the hopper and the walker observe them clipped to 10.
    return {
        "forward_velocity": _FORWARD,
        "vertical_velocity": _velocity("of the torso, in m/s", get=lambda env: env.data.qvel[1]),
        "torso_height": Field(obs=0, doc=height, kind="position"),
        "torso_pitch": Field(obs=1, doc="in radians; 0 is the starting posture", kind="angle"),
        "torso_pitch_velocity": _velocity("in rad/s", get=lambda env: env.data.qvel[2]),
        **_joints(slice(2, 2 + joints), _velocity(_RATES, get=lambda env: env.data.qvel[3:]), names),
    }


def _free(joints: int, names: str, height: str) -> dict[str, Field]:
    rates = 5 + joints
    return {
        "forward_velocity": _FORWARD,
        "sideways_velocity": _SIDEWAYS,
        "vertical_velocity": _velocity("of the torso, in m/s", obs=rates + 2),
        "torso_height": Field(obs=0, doc=height, kind="position"),
        "torso_quat": Field(obs=slice(1, 5), doc="orientation as a quaternion (w, x, y, z)", kind="other"),
        "torso_upright": Field(
            get=lambda env: 1 - 2 * (env.data.qpos[4] ** 2 + env.data.qpos[5] ** 2),
            doc="cosine of the torso's tilt: 1 upright, -1 upside down",
            kind="other",
        ),
        "torso_angular_velocity": _velocity("about its own axes, in rad/s", obs=slice(rates + 3, rates + 6)),
        **_joints(slice(5, rates), _velocity(_RATES, obs=slice(rates + 6, rates + 6 + joints)), names),
    }


def _task(env: str, goal: str, fields: dict[str, Field], action_doc: str, *, can_terminate: bool) -> Task:
    return MuJoCoTask(
        env=env, goal=goal, fields=fields, score="return", action_doc=action_doc, can_terminate=can_terminate
    )


_TORQUES = "the torque on each joint, in the order of joint_angles"
_STANDING = "above the ground, in metres; {} at the start"

TASKS = {
    "mujoco/half-cheetah": _task(
        "HalfCheetah-v5",
        "Make the two-legged cheetah run forward as fast as it can, without wasting effort.",
        _planar(
            6,
            "back thigh, shin and foot, then front thigh, shin and foot",
            "in metres, measured from its starting height of 0.7",
        ),
        _TORQUES,
        can_terminate=False,
    ),
    "mujoco/hopper": _task(
        "Hopper-v5",
        "Make the one-legged robot hop forward fast without falling. The episode ends if its torso sinks "
        "below 0.7 m or pitches by more than 0.2 rad.",
        _planar(3, "thigh, leg, foot", _STANDING.format(1.25)),
        _TORQUES,
        can_terminate=True,
    ),
    "mujoco/walker2d": _task(
        "Walker2d-v5",
        "Make the two-legged robot walk forward fast without falling. The episode ends if its torso leaves "
        "the heights from 0.8 to 2 m or pitches by more than 1 rad.",
        _planar(6, "right thigh, leg and foot, then left thigh, leg and foot", _STANDING.format(1.25)),
        _TORQUES,
        can_terminate=True,
    ),
    "mujoco/swimmer": _task(
        "Swimmer-v5",
        "Make the three-link snake swim along +x as fast as it can.",
        {
            "forward_velocity": _FORWARD,
            "sideways_velocity": _SIDEWAYS,
            "heading": Field(obs=0, doc="of the front link, in radians; 0 lies along x", kind="angle"),
            "heading_velocity": _velocity("in rad/s", obs=5),
            **_joints(slice(1, 3), _velocity(_RATES, obs=slice(6, 8)), "front joint, rear joint"),
        },
        _TORQUES,
        can_terminate=False,
    ),
    "mujoco/inverted-pendulum": _task(
        "InvertedPendulum-v5",
        "Keep the pole upright by moving the cart. The episode ends if the pole leans by more than 0.2 rad.",
        {
            "cart_position": Field(obs=0, doc="in metres; the rail runs from -1 to 1", kind="position"),
            "pole_angle": Field(obs=1, doc="in radians; 0 is upright", kind="angle"),
            "cart_velocity": _velocity("in m/s", obs=2),
            "pole_angular_velocity": _velocity("in rad/s", obs=3),
        },
        "the force on the cart",
        can_terminate=True,
    ),
    "mujoco/reacher": _task(
        "Reacher-v5",
        "Bring the two-link arm's fingertip to the goal and keep it there, using little torque.",
        {
            "fingertip_pos": Field(
                get=lambda env: env.data.body("fingertip").xpos[:2],
                doc="x and y in metres, from the shoulder; the arm is 0.21 m long",
                kind="position",
                role="effector",
            ),
            "goal_pos": Field(obs=slice(4, 6), doc="x and y in metres", kind="position", role="goal"),
            "joint_angles": Field(get=lambda env: env.data.qpos[:2], doc="in radians: shoulder, elbow", kind="angle"),
            "joint_velocities": _velocity(_RATES, obs=slice(6, 8)),
        },
        _TORQUES,
        can_terminate=False,
    ),
    "mujoco/ant": _task(
        "Ant-v5",
        "Make the four-legged robot walk along +x fast, without wasting effort. The episode ends if its "
        "torso leaves the heights from 0.2 to 1 m.",
        _free(8, "hip and ankle of legs 1 to 4", _STANDING.format(0.75)),
        "torques on the hip and ankle of leg 4, then of legs 1, 2 and 3",
        can_terminate=True,
    ),
    "mujoco/humanoid": _task(
        "Humanoid-v5",
        "Make the humanoid walk along +x fast without falling. The episode ends if its torso leaves the "
        "heights from 1 to 2 m.",
        _free(
            17,
            "abdomen z, y, x; right hip x, z, y and knee; the same on the left; "
            "right shoulder (2) and elbow; the same on the left",
            _STANDING.format(1.4),
        ),
        f"{_TORQUES}, except that the first two are swapped",
        can_terminate=True,
    ),
}
