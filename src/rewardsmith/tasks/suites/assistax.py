"""Assistax's assistive tasks, with a passive person, scored by their own return."""

from dataclasses import dataclass
from functools import partial

from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.suites.assistax_env import Assisted
from rewardsmith.tasks.suites.external import ExternalTask
from rewardsmith.tasks.task import Task


@dataclass(frozen=True, kw_only=True)
class AssistaxTask(ExternalTask):
    suite = "assistax"
    slow = True
    guide = "https://github.com/assistive-autonomy/assistax#-installation"


_Row = tuple[str, str, str, str | None]
_COMMON: tuple[_Row, ...] = (
    ("tool_quat", "the tool's orientation as a quaternion (w, x, y, z)", "other", None),
    ("tool_velocity", "of tool_pos, in m/s, averaged over the step that led here", "velocity", None),
    ("contact_force", "how hard the tool presses on the person, in newtons; 0 without contact", "other", None),
    ("shoulder_pos", "the person's right shoulder, in metres", "position", None),
    ("elbow_pos", "the person's right elbow, in metres", "position", None),
    ("joint_angles", "of the robot's seven joints from the base outwards, in radians", "angle", None),
    ("joint_velocities", "of the same joints, in rad/s", "velocity", None),
    ("human_joint_angles", "of the person's right shoulder (2) and elbow, in radians", "angle", None),
)


def _task(name: str, goal: str, tool: str, *own: _Row, can_terminate: bool = False) -> Task:
    rows = (("tool_pos", f"{tool}, in metres; z is up", "position", "effector"), *own, *_COMMON)
    return AssistaxTask(
        env=partial(Assisted, name),
        goal=goal,
        fields={key: Field(info=key, doc=doc, kind=kind, role=role) for key, doc, kind, role in rows},
        score="return",
        action_doc="each robot joint's target angle, in units of pi radians; a joint stops at its own limits",
        max_steps=1000,
        action_repeat=4,
        can_terminate=can_terminate,
    )


TASKS = {
    "assistax/scratch-itch": _task(
        "scratchitch",
        "Bring the robot arm's scratcher to the itch on the right arm of a person in a wheelchair, and scratch it "
        "gently.",
        "the scratcher's tip",
        ("itch_pos", "the itch, in metres; each episode puts it elsewhere on the arm", "position", "goal"),
    ),
    "assistax/bed-bathing": _task(
        "bedbathing",
        "Wipe all 52 spots on the right arm of a person in bed. A spot is wiped when the pad is within 0.1 m of it "
        "while touching the arm. The episode ends when none is left.",
        "the centre of the wiper's pad",
        ("spot_pos", "the nearest spot that is not yet wiped, in metres", "position", "goal"),
        ("spots_left", "how many spots are not yet wiped; 52 at the start", "other", None),
        can_terminate=True,
    ),
    "assistax/arm-manipulation": _task(
        "armmanipulation",
        "Hook the limp right forearm of a person in bed, and lift it onto their waist.",
        "the centre of the hook's platform",
        ("forearm_pos", "the point on the forearm to hook, in metres", "position", "object"),
        ("goal_pos", "where that point should come to rest, in metres", "position", "goal"),
    ),
}
