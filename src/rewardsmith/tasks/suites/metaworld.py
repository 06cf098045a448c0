"""The 50 Meta-World tasks: their goals in words, their fields and their scripted experts."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.suites.metaworld_env import MetaWorld
from rewardsmith.tasks.task import Expert, Task

WXYZ = "its orientation as a quaternion (w, x, y, z)"
XYZW = "its orientation as a quaternion (x, y, z, w)"
FIXED = "a constant quaternion, which says nothing in this task"
ZERO = "always zero in this task"


class Words(NamedTuple):
    goal: str
    thing: str
    """What `object_pos` marks."""
    quat: str
    target: str = "where the object should end up"
    """What `goal_pos` marks."""
    second: tuple[str, str] | None = None
    """What the second object's position marks, and what its quaternion holds."""


_WRENCH = "the wrench's handle; the centre of its ring starts 0.13 m further along -x"
_BUTTON = "the button's face"
_PRESSED = "where the button's face is when fully pressed"
_HANDLE = "the lever's handle"
_WINDOW_END = "the end of the handle's travel along x; the handle stays 0.09 m nearer the arm in y"
_CONTAINER = "where the container should end up, seen from above"
_WALL = " The wall spans x from -0.02 to 0.22 m and y from 0.74 to 0.76 m, and is 0.12 m high."
_BUTTON_WALL = " The wall spans x from 0 to 0.2 m and y from {} to {} m, and is 0.15 m high."

WORDS = {
    "assembly": Words("Pick up the wrench and lower its ring over the peg.", _WRENCH, WXYZ, "the top of the peg"),
    "basketball": Words("Pick up the ball and carry it over the hoop.", "the ball", WXYZ, "the hoop"),
    "bin-picking": Words(
        "Lift the cube out of its bin and set it down in the other bin.",
        "the cube",
        WXYZ,
        "the middle of the other bin's floor",
    ),
    "box-close": Words("Pick up the lid by its handle and put it on the box.", "the lid", WXYZ),
    "button-press": Words("Press the button in by pushing it away from the arm.", _BUTTON, FIXED, _PRESSED),
    "button-press-topdown": Words("Press the button down from above.", _BUTTON, FIXED, _PRESSED),
    "button-press-topdown-wall": Words(
        "Get past the wall and press the button down from above." + _BUTTON_WALL.format(0.69, 0.71),
        _BUTTON,
        FIXED,
        _PRESSED,
    ),
    "button-press-wall": Words(
        "Get past the wall and press the button in, away from the arm." + _BUTTON_WALL.format(0.59, 0.61),
        _BUTTON,
        FIXED,
        _PRESSED,
    ),
    "coffee-button": Words("Press the coffee machine's button, away from the arm.", _BUTTON, FIXED, _PRESSED),
    "coffee-pull": Words("Pull the mug from under the coffee machine to the goal.", "the mug's base", XYZW),
    "coffee-push": Words("Push the mug to the goal under the coffee machine.", "the mug's base", XYZW),
    "dial-turn": Words(
        "Turn the dial until the mark on its rim is at the goal.",
        "a mark on the dial's rim, 0.05 m from its axis",
        FIXED,
        "where the mark should point, 0.03 m above the mark's own height",
    ),
    "disassemble": Words(
        "Lift the wrench off the peg, until it is higher than the goal.",
        _WRENCH,
        WXYZ,
        "a point above the peg",
    ),
    "door-close": Words("Push the open door shut.", "the door's handle", XYZW),
    "door-lock": Words(
        "Lock the door by turning its lock's lever down.",
        "the tip of the lock's lever",
        FIXED,
        "a point at the height that the tip has when locked",
    ),
    "door-open": Words("Pull the door open by its handle.", "the door's handle", XYZW),
    "door-unlock": Words("Unlock the door by pushing its lock's lever along +x.", "the tip of the lock's lever", FIXED),
    "drawer-close": Words(
        "Push the drawer shut.",
        "a point 0.05 m above the drawer's handle",
        ZERO,
        "where the handle is when the drawer is shut",
    ),
    "drawer-open": Words("Hook the drawer's handle and pull the drawer open.", "the drawer's handle", FIXED),
    "faucet-close": Words("Shut the tap by swinging its handle towards -x.", "the tap handle's tip", FIXED),
    "faucet-open": Words("Open the tap by swinging its handle towards +x.", "the tap handle's tip", FIXED),
    "hammer": Words(
        "Pick up the hammer and drive the nail into the block.",
        "the hammer's handle; its head starts 0.16 m further along x",
        WXYZ,
        "where the nail is when driven in",
        second=("the nail", FIXED),
    ),
    "hand-insert": Words("Take hold of the block and carry it down into the hole in the table.", "the block", WXYZ),
    "handle-press": Words("Press the handle down.", _HANDLE, ZERO),
    "handle-press-side": Words("Press down the handle, which is mounted sideways.", _HANDLE, ZERO),
    "handle-pull": Words("Take hold of the handle and pull it up.", "one end of the handle", ZERO),
    "handle-pull-side": Words("Pull up the handle, which is mounted sideways.", _HANDLE, ZERO),
    "lever-pull": Words("Swing the lever up through a quarter turn.", "the lever's tip", XYZW),
    "peg-insert-side": Words(
        "Pick up the peg and push its tip sideways into the hole in the box.",
        "where the peg is gripped; its tip starts 0.13 m further along -x",
        XYZW,
        "where the peg's tip should end up, inside the hole",
    ),
    "peg-unplug-side": Words("Grip the plug and pull it sideways out of its socket.", "the plug's end", WXYZ),
    "pick-out-of-hole": Words("Lift the puck out of the hole and carry it to the goal.", "the puck", WXYZ),
    "pick-place": Words("Pick up the puck and carry it to the goal.", "the puck", XYZW),
    "pick-place-wall": Words("Pick up the puck and carry it over the wall to the goal." + _WALL, "the puck", XYZW),
    "plate-slide": Words("Slide the plate away from the arm, into the cabinet.", "the plate", FIXED),
    "plate-slide-back": Words("Slide the plate out of the cabinet, towards the arm.", "the plate", FIXED),
    "plate-slide-back-side": Words("Slide the plate sideways out of the cabinet.", "the plate", FIXED),
    "plate-slide-side": Words("Slide the plate sideways into the cabinet.", "the plate", FIXED),
    "push": Words("Push the puck across the table to the goal.", "the puck", XYZW),
    "push-back": Words("Draw the puck back towards the arm, to the goal.", "the puck", XYZW),
    "push-wall": Words("Push the puck round the wall to the goal." + _WALL, "the puck", XYZW),
    "reach": Words(
        "Move the hand to the goal position.",
        "a puck that plays no part",
        XYZW,
        "where the fingertips should end up",
    ),
    "reach-wall": Words(
        "Move the hand over the wall to the goal position." + _WALL,
        "a puck that plays no part",
        XYZW,
        "where the fingertips should end up",
    ),
    "shelf-place": Words("Pick up the block and put it on the shelf.", "the block", XYZW),
    "soccer": Words("Knock the ball into the goal.", "the ball", XYZW),
    "stick-pull": Words(
        "Pick up the stick, put it through the container's handle, and drag the container to the goal.",
        "the stick",
        XYZW,
        _CONTAINER,
        second=("the opening of the container's handle", ZERO),
    ),
    "stick-push": Words(
        "Pick up the stick and, still holding it, push the container to the goal.",
        "the stick",
        XYZW,
        _CONTAINER,
        second=("the container", ZERO),
    ),
    "sweep": Words("Sweep the block along +x to the goal at the table's edge.", "the block", WXYZ),
    "sweep-into": Words("Sweep the block into the hole in the table.", "the block", XYZW),
    "window-close": Words(
        "Slide the window shut by pushing its handle to the goal.", "the window's handle", ZERO, _WINDOW_END
    ),
    "window-open": Words(
        "Slide the window open by pushing its handle to the goal.", "the window's handle", ZERO, _WINDOW_END
    ),
}


# In these, what happens while the hand settles depends on the placement, so it cannot be cached.
_PLACEMENT_MOVES_SETTLING = frozenset(
    (
        *("box-close", "disassemble", "door-lock", "door-unlock", "peg-unplug-side"),
        *("handle-press", "handle-press-side", "handle-pull", "handle-pull-side"),
    )
)


@dataclass(frozen=True, kw_only=True)
class MetaWorldTask(Task):
    name: str

    suite = "metaworld"
    packages = ("gymnasium", "metaworld", "mujoco")

    def lean_simulator(self, render: bool = False) -> Any:
        from rewardsmith.tasks.suites.metaworld_lean import LeanMetaWorld

        return LeanMetaWorld(self, render, cache_reset=self.name not in _PLACEMENT_MOVES_SETTLING)

    def expert(self) -> Expert:
        from metaworld.policies import ENV_POLICY_MAP

        policy_class: Any = ENV_POLICY_MAP[f"{self.name}-v3"]
        policy = policy_class()

        def act(sim: Any) -> Any:
            with warnings.catch_warnings(action="ignore"):
                return np.clip(policy.get_action(sim.observation().copy()), -1, 1).astype(np.float64)

        return act


def _contact_force(env: Any) -> float:
    if not env.curr_path_length:  # MuJoCo computes these forces in a step.
        return 0.0
    fingers = [env.model.body(name).id for name in ("leftclaw", "leftpad", "rightclaw", "rightpad")]
    return float(np.linalg.norm(env.data.cfrc_ext[fingers, 3:], axis=1).sum())


CONTACT_FORCE = Field(get=_contact_force, doc="on the gripper's two fingers together, N", kind="other")
"""A further field, for tasks with requirements. It must come last."""


def _task(name: str, words: Words) -> Task:
    fields = {
        "hand_pos": Field(
            obs=slice(0, 3),
            doc="the hand, in metres (x right, y away from the arm, z up)",
            kind="position",
            role="effector",
        ),
        "fingertip_pos": Field(
            get=lambda env: env.tcp_center,
            doc="midway between the fingertips, about 0.045 m below hand_pos",
            kind="position",
            role="effector",
        ),
        "gripper_opening": Field(obs=3, doc="1 when wide open, about 0.3 when shut", kind="other", role="gripper"),
        "object_pos": Field(obs=slice(4, 7), doc=words.thing, kind="position", role="object"),
        "object_quat": Field(obs=slice(7, 11), doc=words.quat, kind="other"),
    }
    if words.second:
        thing, quat = words.second
        fields["second_object_pos"] = Field(obs=slice(11, 14), doc=thing, kind="position", role="object")
        fields["second_object_quat"] = Field(obs=slice(14, 18), doc=quat, kind="other")
    fields["goal_pos"] = Field(obs=slice(36, 39), doc=words.target, kind="position", role="goal")
    return MetaWorldTask(
        name=name,
        env=partial(MetaWorld, name),
        goal=words.goal,
        fields=fields,
        success="success",
        success_at="any",  # The benchmark's own rule.
        action_doc="0-2 move the hand along x, y and z by up to 1 cm; 3 shuts (+1) or opens (-1) the gripper",
        max_steps=500,
        can_terminate=False,
    )


TASKS = {f"metaworld/{name}": _task(name, words) for name, words in WORDS.items()}
