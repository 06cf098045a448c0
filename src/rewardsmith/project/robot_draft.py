"""Writes the draft of a task file for an MJCF file."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from rewardsmith.project.robot_guess import GRAVITY, guess_robot
from rewardsmith.tasks.robots import mjcf
from rewardsmith.tasks.robots.robot import Motor, Robot
from rewardsmith.tasks.robots.scene import sensor_columns

EPISODE_S = 4.0
LINE_LENGTH = 120
MOST_SINGLE_SENSORS = 12
"""With more sensors than this, those of one type share a field."""

_COMMENTS = {
    "base": "GUESS: the trunk; its forward direction is the world's x at the start",
    "feet": "GUESS: geoms or bodies",
    "points": "GUESS: sites or bodies, whose positions the policy sees",
    "floor": "The file has none.",
    "keyframe": "GUESS: the start pose",
    "pose": "GUESS: the start pose, rad or m; the file has no keyframe",
    "motors": "GUESS: the file has no actuators, so these position motors are added",
    "action_scale": "GUESS: how far an action of 1 moves a position motor's target, rad or m",
    "ctrl_ranges": "GUESS: the file gives these actuators no ctrlrange",
    "timestep": "s",
    "physics_steps": "for each action",
    "max_tilt": "GUESS: a fall ends the episode, rad",
    "min_height": "GUESS: so does sinking below this, m",
}
_FIELDS = {
    "velocity": ("velocity", "of the base (forward, left, up), m/s"),
    "angular_velocity": ("velocity", "of the base in its own frame (roll, pitch, yaw), rad/s"),
    "vertical_speed": ("velocity", "of the base in the world, m/s"),
    "position": ("position", "of the base in the world, m"),
    "height": ("position", "of the base, m; {height:.2f} at the start"),
    "tilt": ("angle", "of the base from upright, rad"),
    "up": ("other", "the world's vertical in the base's frame"),
    "joint_angles": ("angle", "from the start pose, rad (m for a slide): {joints}"),
    "joint_speeds": ("velocity", "rad/s: {joints}"),
    "torques": ("other", "of the actuators, N m, on: {joints}"),
    "foot_contact": ("flag", "1 for each foot that touches something: {feet}"),
    "foot_forces": ("other", "the normal force on each foot, N"),
    "foot_speeds": ("velocity", "of each foot along the ground, m/s"),
    "foot_heights": ("position", "of each foot above the ground, m"),
    "body_contact": ("flag", "1 for each body that touches something{but}: {touching}"),
    "body_positions": ("position", "in the world, m: {bodies}"),
    "other_qpos": ("other", "MuJoCo's qpos of the other joints: {others}"),
    "other_qvel": ("other", "MuJoCo's qvel of the same"),
}
"""By key of `info`, in the draft's order: its kind and its doc. The grammar takes the first that fits a term."""
_ACTION_RATE = "'action_rate': Requirement(lambda s, a, n: np.abs(a - s.prev_action).mean(axis=1), max=0.15)"
_POWER = "'power': Requirement(lambda s: np.abs(s.torques * s.joint_speeds).sum(axis=1), max={:g}, unit='W')"


@dataclass(frozen=True)
class _Trial:
    """What one episode each of idling, of a steady action and of random actions showed."""

    start: Mapping[str, Any]
    """The first `info` of one copy."""
    reached: Mapping[str, Any]
    """The last `info` under the steady action."""
    idle_fall_s: float | None
    diverged: bool


def robot_draft(xml: Path, goal: str, out: Path) -> tuple[str, list[str]]:
    """The task file's text, and what is left to do. Text from the user or the file enters only through `repr`."""
    robot, roles = guess_robot(xml)
    steps = round(EPISODE_S / robot.dt)
    trial = _try(robot, steps)
    examples, placeholder = _examples(robot, trial)
    names = ["Field", *(["Motor"] if robot.motors else []), "Requirement", "Robot", "Task"]
    path = _path_code(xml, out)
    lines = [
        '"""Drafted by `rewardsmith new`. Check each guess, and state the goal as requirements or a success test."""',
        "",
        *(["from pathlib import Path", ""] if path.startswith("Path(") else []),
        "import numpy as np",
        "",
        f"from rewardsmith import {', '.join(names)}",
        "",
        "robot = Robot(",
        *_indented([f"{path},", *_argument_lines(robot)]),
        ")",
        *(["dt = robot.timestep * robot.physics_steps"] if robot.feet else []),
        "",
        "requirements = {",
        *_indented([f"# {example}," for example in examples]),
        "}",
        "success = None  # Or a test of the last state, as in lambda s: ...",
        "",
        "task = Task(",
        "    vector_env=robot,",
        f"    goal={goal.strip()!r},",
        "    requirements=requirements,",
        "    success=success,",
        f"    score=None if requirements or success else lambda s: {placeholder},  # Until the goal is stated",
        f"    max_steps={steps},  # GUESS: {steps * robot.dt:.3g} s",
        *_indented(_wrapped("action_doc=", _action_doc(robot), ",", indent=4)),
        "    fields={",
        *_indented(_indented(list(_field_lines(robot, roles, trial.start)))),
        "    },",
        ")",
    ]
    return "\n".join(lines) + "\n", list(_todo(robot, trial))


def _try(robot: Robot, steps: int) -> _Trial:
    with closing(robot(3)) as env:
        rng, size = np.random.default_rng(0), env.model.nu
        start = info = env.reset(seed=0)[1]
        idle_fall_s, diverged = None, False
        for step in range(1, steps + 1):
            *_, terminated, _, info = env.step(np.array([np.zeros(size), np.full(size, 0.4), rng.uniform(-1, 1, size)]))
            diverged = diverged or bool(env.diverged.any())
            if terminated[0] and not env.diverged[0] and idle_fall_s is None:
                idle_fall_s = step * env.dt
            if diverged:
                break
            if terminated.any():
                env.reset(options={"reset_mask": terminated})
    first, last = ({key: values[copy] for key, values in each.items()} for copy, each in enumerate((start, info)))
    return _Trial(first, last, idle_fall_s, diverged)


def _todo(robot: Robot, trial: _Trial) -> Iterator[str]:
    if trial.diverged:
        yield "The simulation diverged, which ends an episode. Lower `timestep`, the gains or the ctrl ranges."
    yield "State the goal: uncomment and edit the `requirements`, or write a `success` test."
    if robot.motors:
        yield "The file has no actuators. Put your robot's own gains and limits into `motors`."
    if trial.idle_fall_s:
        yield f"With actions of 0 it falls after {trial.idle_fall_s:.1f} s. If it should stand, check the start pose."
    if robot.base and not robot.feet:
        yield "No feet were found, so no fall ends an episode. Set `feet`, `max_tilt` and `min_height` if it can fall."


def _examples(robot: Robot, trial: _Trial) -> tuple[list[str], str]:
    """Requirements that suit the robot, of which the first states a goal; and a score that needs none."""
    if robot.base is None:
        moved = "object_position" if {"object_position", "goal_position"} <= {*robot.points} else "effector_position"
        others = [key for key in robot.points if key not in (moved, "effector_position")]
        target = f"s.{others[0]}" if others else repr((trial.reached[moved].round(2) + 0.0).tolist())
        distance = f"np.linalg.norm(s.{moved} - {target}, axis=1)"
        examples = [f"'distance': Requirement(lambda s: {distance}, over='last', max=0.05, unit='m')", _ACTION_RATE]
        if "joint_speeds" in trial.start:
            examples.append("'joint_speed': Requirement(lambda s: np.abs(s.joint_speeds).max(axis=1), max=1.5)")
        return examples, "s.effector_position[:, 2]"
    scene, speed = robot.scene, 0.5
    if robot.min_height is not None:  # A trot's speed grows with the root of the leg's length.
        speed = min(1.0, round(0.6 * np.sqrt(2 * GRAVITY * (trial.start["height"] - robot.min_height)), 1))
    speed_error = f"np.abs(s.velocity[:, 0] - {speed:g})"
    examples = [
        f"'speed_error': Requirement(lambda s: {speed_error}, max={0.3 * speed:.2g}, unit='m/s')",
        "'turning': Requirement(lambda s: np.abs(s.angular_velocity[:, 2]), max=0.3, unit='rad/s')",
        _ACTION_RATE,
    ]
    if robot.feet:
        power = float(f"{GRAVITY * scene.model.body_mass[scene.bodies].sum() * speed:.2g}")
        examples += [
            "'lean': Requirement(lambda s: s.tilt, max=0.1, unit='rad')",
            "'slip': Requirement(lambda s: (s.foot_speeds * s.foot_contact).mean(axis=1), max=0.2, unit='m/s')",
            "'swing_time': Requirement(lambda s: s.air_time.max(axis=1), max=0.25, unit='s')",
            *([_POWER.format(power)] if "torques" in trial.start else []),
        ]
    return examples, "s.velocity[:, 0]"


def _path_code(xml: Path, out: Path) -> str:
    """Relative if the file lies in the task's folder, so that the two can move, and an export can copy it."""
    path, folder = xml.parent.resolve() / xml.name, out.parent.resolve()
    if path.is_relative_to(folder):
        return f"Path(__file__).parent / {path.relative_to(folder).as_posix()!r}"
    return repr(str(path))


def _argument_lines(robot: Robot) -> Iterator[str]:
    """The arguments that say something about this robot."""
    for name in _COMMENTS:
        value = getattr(robot, name)
        is_idle = name == "action_scale" and not mjcf.is_position_motor(robot.scene.model).any()
        is_unset = value is None or value is False or (isinstance(value, list | tuple | dict) and not value)
        if is_idle or is_unset:
            continue
        comment = f"  # {_COMMENTS[name]}"
        if not isinstance(value, dict | list):
            yield f"{name}={_code(value)},{comment}"
            continue
        left, right = ("{", "}") if isinstance(value, dict) else ("[", "]")
        items = [f"{key!r}: {_code(value[key])}" if isinstance(value, dict) else repr(key) for key in value]
        line = f"{name}={left}{', '.join(items)}{right},{comment}"
        if len(line) + 4 <= LINE_LENGTH:
            yield line
        else:
            yield from (f"{name}={left}{comment}", *_indented([f"{item}," for item in items]), f"{right},")


def _code(value: Any) -> str:
    if isinstance(value, Motor):
        return f"Motor({', '.join(f'{name}={each:g}' for name, each in vars(value).items() if each is not None)})"
    return repr(value)


def _action_doc(robot: Robot) -> str:
    model = robot.scene.model
    holds_position = mjcf.is_position_motor(model)
    meanings = []
    if holds_position.any():
        meanings.append("A position motor's target is the start pose at 0")
    if not holds_position.all():
        meanings.append(f"{'Another' if meanings else 'An'} actuator's control spans its range")
    actuators = zip(mjcf.names(model, "actuator"), mjcf.drives_joint(model), model.actuator_trnid[:, 0], strict=True)
    names = ", ".join(model.joint(int(target)).name if on_joint else name for name, on_joint, target in actuators)
    return f"From -1 to 1, every {robot.dt:.3g} s, for: {names}. {'. '.join(meanings)}."


def _field_lines(robot: Robot, roles: Mapping[str, str], start: Mapping[str, Any]) -> Iterator[str]:
    scene, model = robot.scene, robot.scene.model
    words = {
        "height": start.get("height"),
        "feet": ", ".join(robot.feet),
        "but": ", other than with a foot" if robot.feet else "",
        "joints": ", ".join(mjcf.names(model, "joint", scene.joints)),
        "others": ", ".join(mjcf.names(model, "joint", scene.other_joints)),
        "touching": ", ".join(mjcf.names(model, "body", scene.touching_bodies)),
        "bodies": ", ".join(mjcf.names(model, "body", scene.bodies)),
    }
    for key, name in robot.points.items():
        yield from _field(key, f"info={key!r}", "position", roles[key], f"of {name} in the world, m")
    for key, (kind, doc) in _FIELDS.items():
        if key in start:
            role = key if robot.feet and key in ("foot_contact", "body_contact") else None
            yield from _field(key, f"info={key!r}", kind, role, doc.format(**words))
    if robot.feet:
        update = "update=lambda last, s: np.where(s.foot_contact, 0, last + dt)"
        yield from _field(
            "air_time",
            f"{update}, initial=np.zeros({len(robot.feet)})",
            "other",
            None,
            "since each foot last touched something, s; dt is the time of one step",
        )
    taken = {*robot.points, *_FIELDS, "air_time"}
    for label, kind, sensors in _sensor_groups(robot):
        name = "sensor_" + "_".join(re.findall("[a-z0-9]+", label.lower()))
        while name in taken:
            name += "_"
        taken.add(name)
        yield from _field(name, f"get=lambda env: env.sensor({', '.join(map(repr, sensors))})", "other", None, kind)


def _sensor_groups(robot: Robot) -> list[tuple[str, str, list[str]]]:
    """A label, the type and the names of the sensors, for each field that the file's own sensors get."""
    model, added = robot.scene.model, np.concatenate(list(robot.scene.columns.values()))
    own = [name for name in mjcf.names(model, "sensor") if sensor_columns(model, [name])[0] not in added]
    by_type = defaultdict(list)
    for name in own:
        by_type[mujoco.mjtSensor(model.sensor(name).type[0]).name.removeprefix("mjSENS_").lower()].append(name)
    if len(own) > MOST_SINGLE_SENSORS:
        return [(kind, kind, names) for kind, names in by_type.items()]
    return [(name.removeprefix("sensor_"), kind, [name]) for kind, names in by_type.items() for name in names]


def _field(name: str, source: str, kind: str, role: str | None, doc: str) -> list[str]:
    arguments = f"{source}, kind={kind!r}," + (f" role={role!r}," if role else "")
    line = f"{name!r}: Field({arguments} doc={doc!r}),"
    if len(line) + 8 <= LINE_LENGTH:
        return [line]
    return [f"{name!r}: Field(", *_indented([arguments, *_wrapped("doc=", doc, ",", indent=12)]), "),"]


def _wrapped(before: str, text: str, after: str, indent: int) -> list[str]:
    """Adjacent string literals that spell `text`, one to a line."""
    width = LINE_LENGTH - indent - len(before) - len(after) - 2
    parts = textwrap.wrap(text, width, drop_whitespace=False, break_long_words=False, break_on_hyphens=False)
    lines = [repr(part) for part in parts]
    lines[0] = before + lines[0]
    lines[-1] += after
    return lines


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]
