"""Tasks with requirements on other people's robots: Gymnasium's walkers, Meta-World's arm and the Adroit hand."""

from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np

from rewardsmith.errors import SetupError
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.requirements import Requirement
from rewardsmith.tasks.suites import metaworld, mujoco
from rewardsmith.tasks.task import Task


@dataclass(frozen=True, kw_only=True)
class LimitsTask(Task):
    suite = "limits"
    packages = ("gymnasium", "mujoco")


def _action_rate(limit: float) -> Requirement:
    return Requirement(
        lambda s, a, n: np.abs(a - s.prev_action).mean(axis=1), max=limit, doc="an action value's change in one step"
    )


def _lean(limit: float) -> Requirement:
    return Requirement(lambda s: np.abs(s.torso_pitch), max=limit, unit="rad", doc="the torso's pitch")


_SPEED_ERROR = Requirement(lambda s: np.abs(s.forward_velocity - 1), max=0.3, unit="m/s", doc="from 1 m/s forward")
_HOPPER_POWER = Requirement(
    lambda s, a, n: np.abs(200 * a * n.joint_velocities).sum(axis=1),
    max=250,
    unit="W",
    doc="mechanical; an action of 1 is a torque of 200 N m",
)
_HOPPER, _WALKER, _ANT = (mujoco.TASKS[f"mujoco/{name}"] for name in ("hopper", "walker2d", "ant"))

LEGGED = {
    "limits/hopper": LimitsTask(
        env=_HOPPER.env,
        goal="Make the one-legged robot hop forward at 1 m/s, upright, smoothly and with little power. The episode "
        "ends if its torso sinks below 0.7 m or pitches by more than 0.2 rad.",
        fields=_HOPPER.fields,
        requirements={
            "speed_error": _SPEED_ERROR,
            "action_rate": _action_rate(0.06),
            "lean": _lean(0.05),
            "power": _HOPPER_POWER,
        },
        action_doc=_HOPPER.action_doc,
        max_steps=500,
    ),
    "limits/walker": LimitsTask(
        env=_WALKER.env,
        goal="Make the two-legged robot walk forward at 1 m/s, upright, smoothly and with little power. The episode "
        "ends if its torso leaves the heights from 0.8 to 2 m or pitches by more than 1 rad.",
        fields=_WALKER.fields,
        requirements={
            "speed_error": _SPEED_ERROR,
            "action_rate": _action_rate(0.1),
            "lean": _lean(0.15),
            "power": Requirement(
                lambda s, a, n: np.abs(100 * a * n.joint_velocities).sum(axis=1),
                max=400,
                unit="W",
                doc="mechanical; an action of 1 is a torque of 100 N m",
            ),
        },
        action_doc=_WALKER.action_doc,
        max_steps=500,
    ),
    "limits/ant": LimitsTask(
        env=_ANT.env,
        env_kwargs={"include_cfrc_ext_in_observation": False, "healthy_z_range": (0.3, 1.0)},
        goal="Make the four-legged robot walk along +x at 1 m/s, level, smoothly and with little effort. The episode "
        "ends if its torso leaves the heights from 0.3 to 1 m.",
        fields=_ANT.fields,
        requirements={
            "speed_error": replace(_SPEED_ERROR, max=0.4),
            "drift": Requirement(lambda s: np.abs(s.sideways_velocity), max=0.4, unit="m/s", doc="the sideways speed"),
            "action_rate": _action_rate(0.3),
            "lean": Requirement(
                lambda s: np.arccos(s.torso_upright.clip(-1, 1)), max=0.2, unit="rad", doc="the torso's tilt"
            ),
            "bounce": Requirement(
                lambda s: np.abs(s.vertical_velocity), max=0.5, unit="m/s", doc="the torso's vertical speed"
            ),
            "effort": Requirement(lambda s, a, n: np.abs(a).mean(axis=1), max=0.45, doc="an action value's size"),
        },
        action_doc=_ANT.action_doc,
        max_steps=200,
    ),
    "limits/backflip": LimitsTask(
        env=_HOPPER.env,
        env_kwargs={"terminate_when_unhealthy": False},
        goal="Make the one-legged robot turn one somersault backwards, land on its foot and stay up. It has 2 s.",
        fields={
            **_HOPPER.fields,
            "knee_height": Field(get=lambda env: env.data.joint("leg_joint").xanchor[2], doc="m", kind="position"),
            "turn": Field(
                update=lambda last, s: last - 0.008 * s.torso_pitch_velocity,
                doc="how far the torso has turned backwards, rad",
                kind="angle",
            ),
        },
        requirements={
            "turn_error": Requirement(
                lambda s: np.abs(s.turn - 2 * np.pi), over="last", max=0.8, unit="rad", doc="from one whole turn"
            ),
            "head_room": Requirement(lambda s: s.torso_height, over="min", min=0.4, unit="m", doc="the torso's height"),
            "knee_room": Requirement(lambda s: s.knee_height, over="min", min=0.12, unit="m", doc="the knee's height"),
            "action_rate": _action_rate(0.05),
            "power": replace(_HOPPER_POWER, max=600),
        },
        action_doc=_HOPPER.action_doc,
        max_steps=250,
        action_repeat=4,
        can_terminate=False,
    ),
}


def _gently(name: str) -> Task:
    """A Meta-World task in which the goal must hold at the end, and the hand must be slow, smooth and gentle."""
    task = metaworld.TASKS[f"metaworld/{name}"]
    return replace(
        task,
        goal=f"{task.goal} Do it gently and smoothly, and keep it so until the end. A step lasts 0.0125 s.",
        fields={**task.fields, "contact_force": metaworld.CONTACT_FORCE},
        requirements={
            "force": Requirement(lambda s: s.contact_force, over="max", max=300, unit="N", doc="on the fingers"),
            "hand_speed": Requirement(
                lambda s, a, n: np.linalg.norm(n.hand_pos - s.hand_pos, axis=1) / 0.0125,
                over="max",
                max=0.6,
                unit="m/s",
                doc="the hand's speed",
            ),
            "action_rate": _action_rate(0.03),
        },
        success_at="last",
        max_steps=200,
        action_repeat=4,
    )


MANIPULATION = {f"limits/{name}": _gently(name) for name in ("drawer-open", "window-open", "push")}


_PEN_OFFSET = slice(39, 42)


@dataclass(frozen=True, kw_only=True)
class AdroitTask(Task):
    suite = "limits"
    packages = ("gymnasium", "gymnasium-robotics", "mujoco")


class _EndOnDrop(gymnasium.Wrapper):
    """Ends the episode once the pen is 0.075 m from its place on the palm. The package's success ends there too."""

    def step(self, action: Any) -> Any:
        obs, reward, _, truncated, info = self.env.step(action)
        return obs, reward, bool(np.linalg.norm(obs[_PEN_OFFSET]) > 0.075), truncated, info


def adroit_pen(render_mode: str | None = None) -> Any:
    try:
        from gymnasium_robotics.envs.adroit_hand.adroit_pen import AdroitHandPenEnv
    except ModuleNotFoundError:
        raise SetupError("limits/pen needs the Adroit hand. Run: pip install gymnasium-robotics") from None
    return _EndOnDrop(AdroitHandPenEnv(render_mode=render_mode))


PEN = AdroitTask(
    env=adroit_pen,
    goal="Turn the pen in the hand until it points along the target. A step lasts 0.01 s. The episode ends if the "
    "pen is dropped.",
    fields={
        "joint_angles": Field(obs=slice(0, 24), doc="of the wrist and the fingers, rad", kind="angle"),
        "pen_offset": Field(obs=_PEN_OFFSET, doc="from where it should rest on the palm, m", kind="position"),
        "pen_velocity": Field(obs=slice(27, 30), doc="m/s", kind="velocity"),
        "pen_spin": Field(obs=slice(30, 33), doc="rad/s", kind="velocity"),
        "pen_axis": Field(obs=slice(33, 36), doc="a unit vector along the pen", kind="other"),
        "target_axis": Field(obs=slice(36, 39), doc="the unit vector that the pen should point along", kind="other"),
    },
    requirements={
        "angle_error": Requirement(
            lambda s: np.arccos((s.pen_axis * s.target_axis).sum(axis=1).clip(-1, 1)),
            over="last",
            max=0.45,
            unit="rad",
            doc="between the pen and the target",
        ),
        "wobble": Requirement(
            lambda s: np.linalg.norm(s.pen_velocity, axis=1), max=0.15, unit="m/s", doc="the pen's speed"
        ),
        "action_rate": _action_rate(0.05),
    },
    action_doc="the target angle of each of 24 motors, from -1 to 1 over its range",
    max_steps=100,
    action_repeat=2,
)

TASKS = LEGGED | MANIPULATION | {"limits/pen": PEN}
