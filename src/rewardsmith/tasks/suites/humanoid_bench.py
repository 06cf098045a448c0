"""HumanoidBench's walk and crawl, for the H1 robot without hands, scored by their own return."""

from dataclasses import dataclass
from functools import partial

from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.suites.external import ExternalTask
from rewardsmith.tasks.suites.humanoid_bench_env import H1
from rewardsmith.tasks.task import Task


@dataclass(frozen=True, kw_only=True)
class HumanoidBenchTask(ExternalTask):
    suite = "humanoid-bench"
    guide = "https://github.com/carlosferrazza/humanoid-bench#installation"


_JOINTS = (
    "left hip yaw, roll and pitch, knee and ankle; the same on the right; the waist; "
    "left shoulder pitch, roll and yaw, and elbow; the same on the right"
)
_REPORTED = (
    ("forward_velocity", "of the centre of mass along +x, in m/s", "velocity"),
    ("sideways_velocity", "of the centre of mass along +y, in m/s", "velocity"),
    ("vertical_velocity", "of the centre of mass, in m/s", "velocity"),
    ("head_height", "above the ground, in metres; 1.68 at the start", "position"),
    ("torso_height", "of the chest above the ground, in metres; 1.26 at the start", "position"),
    ("torso_sideways", "the chest's y, in metres; 0 is the centre line", "position"),
    ("torso_upright", "cosine of the torso's tilt: 1 upright, 0 lying", "other"),
    ("foot_heights", "left and right, in metres", "other"),
    ("contact_force", "on the left and the right foot, in newtons; the robot weighs 507", "other"),
    ("joint_torques", "of the motors, in the order of joint_angles, in N m", "other"),
)
_FIELDS = {
    **{name: Field(info=name, doc=doc, kind=kind) for name, doc, kind in _REPORTED},
    "pelvis_pos": Field(obs=slice(0, 3), doc="in metres: x ahead, y to the left, z up (0.98 at first)", kind="other"),
    "pelvis_quat": Field(obs=slice(3, 7), doc="orientation as a quaternion (w, x, y, z)", kind="other"),
    "pelvis_angular_velocity": Field(obs=slice(29, 32), doc="about its own axes, in rad/s", kind="velocity"),
    "joint_angles": Field(obs=slice(7, 26), doc=f"in radians: {_JOINTS}", kind="angle"),
    "joint_velocities": Field(obs=slice(32, 51), doc="of the same joints, in rad/s", kind="velocity"),
}


def _task(name: str, goal: str, *, can_terminate: bool) -> Task:
    return HumanoidBenchTask(
        env=partial(H1, name),
        goal=goal,
        fields=_FIELDS,
        score="return",
        action_doc="each joint's target angle, in the order of joint_angles; -1 and 1 are the ends of its range",
        can_terminate=can_terminate,
    )


TASKS = {
    "humanoid-bench/walk": _task(
        "walk",
        "Make the humanoid walk upright along +x at 1 m/s or more, without straining its motors. The episode ends "
        "if its pelvis sinks below 0.2 m.",
        can_terminate=True,
    ),
    "humanoid-bench/crawl": _task(
        "crawl",
        "Make the humanoid move along +x at 1 m/s or more through a low tunnel, bent forward and without lying "
        "down. The tunnel starts at x = 2.2 m, is 2.3 m wide, and its ceiling is 1.15 m above the ground.",
        can_terminate=False,
    ),
}
