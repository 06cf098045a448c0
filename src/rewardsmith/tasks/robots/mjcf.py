"""Loads an MJCF file, and answers questions about a compiled model."""

import re
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import mujoco
import numpy as np
from mujoco import MjData, MjModel, MjSpec, mjtJoint, mjtTrn

from rewardsmith.errors import nearest
from rewardsmith.records.arrays import Array
from rewardsmith.tasks.faults import TaskFault

Value = TypeVar("Value")
_COUNTS = {
    "body": "nbody",
    "joint": "njnt",
    "geom": "ngeom",
    "site": "nsite",
    "actuator": "nu",
    "sensor": "nsensor",
    "key": "nkey",
}
_URDF = (
    "is a URDF file, not MJCF. Convert it, as with MuJoCo's `compile robot.urdf robot.xml` or "
    "mujoco.MjSpec.from_file('robot.urdf').to_xml(), and give a mobile robot's trunk a <freejoint/>."
)


def robot_fault(message: str) -> TaskFault:
    return TaskFault(message.strip(), "vector_env")


def load(xml: str | PathLike[str]) -> tuple[MjSpec, MjModel]:
    """The file as an editable spec and as a model, with a name for every element. Raises TaskFault."""
    path = Path(xml).absolute()
    if not path.is_file():
        raise robot_fault(f"There is no file {path}. Give the path of an MJCF file.")
    text = re.sub(r"(?s)<!--.*?-->", "", path.read_bytes().decode(errors="replace"))
    root = next(iter(re.findall(r"<([A-Za-z][\w:]*)", text)), None)
    if root == "robot":
        raise robot_fault(f"{path.name} {_URDF}")
    if root != "mujoco":
        raise robot_fault(f"{path.name} is not an MJCF model. Give a UTF-8 file whose outermost element is <mujoco>.")
    try:
        spec = MjSpec.from_file(str(path))
    except ValueError as error:
        raise _refused(path.name, error) from None
    bodies = _depth_first(spec.worldbody)  # As MuJoCo numbers them.
    parts = [[part for body in bodies for part in getattr(body, kind)] for kind in ("joints", "geoms", "sites")]
    groups = bodies, *parts, spec.actuators, spec.sensors, spec.keys
    for kind, elements in zip(_COUNTS, groups, strict=True):
        _name_all(kind, elements)
    return spec, compiled(spec, path.name)


def _depth_first(body: Any) -> list[Any]:
    return [body, *(descendant for child in body.bodies for descendant in _depth_first(child))]


def _name_all(kind: str, elements: Sequence[Any]) -> None:
    taken = {element.name for element in elements}
    for index, element in enumerate(elements):
        if not element.name:
            name = f"{kind}_{index}"
            while name in taken:
                name += "_"
            element.name = name


def compiled(spec: MjSpec, file_name: str) -> MjModel:
    try:
        return spec.compile()
    except ValueError as error:
        raise _refused(file_name, error) from None


def _refused(file_name: str, error: ValueError) -> TaskFault:
    return robot_fault(f"MuJoCo cannot load {file_name}: {' '.join(str(error).split()).rstrip('.')}. Fix the file.")


def names(model: MjModel, kind: str, ids: Iterable[int] | None = None) -> list[str]:
    """Of these elements, or of all of that kind, such as "joint"."""
    ids = range(getattr(model, _COUNTS[kind])) if ids is None else ids
    return [getattr(model, kind)(int(index)).name for index in ids]


def find(model: MjModel, kinds: Sequence[str], name: str, argument: str) -> tuple[str, int]:
    """The first of `kinds` that has an element of this name, and that element's id."""
    known = {kind: names(model, kind) for kind in kinds}
    for kind in kinds:
        if name in known[kind]:
            return kind, known[kind].index(name)
    hint = nearest(str(name), [each for kind in kinds for each in known[kind]])
    raise robot_fault(f"`{argument}` names {name!r}, but the model has no such {' or '.join(kinds)}. {hint}")


def matching(pattern: str, candidates: Sequence[str]) -> list[str]:
    """A name matches only itself. In any other pattern, `*` matches any text."""
    if pattern in candidates:
        return [pattern]
    expression = ".*".join(map(re.escape, pattern.split("*")))
    return [name for name in candidates if re.fullmatch(expression, name, re.DOTALL)]


def expanded(values: Mapping[str, Value], candidates: Sequence[str], argument: str) -> dict[str, Value]:
    """`values` by name in place of pattern, in the order of `candidates`."""
    found: dict[str, Value] = {}
    for pattern, value in values.items():
        if not (matches := matching(pattern, candidates)):
            raise robot_fault(f"`{argument}` has the key {pattern!r}, which matches none of: {', '.join(candidates)}.")
        found |= dict.fromkeys(matches, value)
    return {name: found[name] for name in candidates if name in found}


def scalar_joints(model: MjModel, base: int | None) -> Array:
    """The hinges and slides, without those by which the body `base` moves through the world."""
    scalar = np.isin(model.jnt_type, (int(mjtJoint.mjJNT_HINGE), int(mjtJoint.mjJNT_SLIDE)))
    return np.flatnonzero(scalar & (model.jnt_bodyid != base))


def joint_ranges(model: MjModel, joints: Array) -> Array:
    """Shape (2, joints): the lower and upper limits, which are infinite for a joint without them."""
    return np.where(model.jnt_limited[joints, None], model.jnt_range[joints], (-np.inf, np.inf)).T


def drives_joint(model: MjModel) -> Array:
    """For each actuator, whether it acts on one joint."""
    return np.isin(model.actuator_trntype, (int(mjtTrn.mjTRN_JOINT), int(mjtTrn.mjTRN_JOINTINPARENT)))


def is_position_motor(model: MjModel) -> Array:
    """For each actuator, whether its control is a joint's target position."""
    kp = model.actuator_gainprm[:, 0]
    pulls_back = (model.actuator_biastype == int(mujoco.mjtBias.mjBIAS_AFFINE)) & (model.actuator_biasprm[:, 1] == -kp)
    integrates = model.actuator_dyntype == int(mujoco.mjtDyn.mjDYN_INTEGRATOR)
    return drives_joint(model) & pulls_back & (kp > 0) & ~integrates


def driven_bodies(model: MjModel) -> list[int]:
    """A body for each joint, site or tendon wrap on which an actuator acts."""
    bodies: list[int] = []
    for actuator, on_joint in enumerate(drives_joint(model)):
        kind, target = int(model.actuator_trntype[actuator]), model.actuator_trnid[actuator, 0]
        if kind == int(mjtTrn.mjTRN_TENDON):
            owners = {
                int(mujoco.mjtWrap.mjWRAP_JOINT): model.jnt_bodyid,
                int(mujoco.mjtWrap.mjWRAP_SITE): model.site_bodyid,
            }
            wraps = model.tendon_adr[target] + np.arange(model.tendon_num[target])
            bodies += [owners[model.wrap_type[w]][model.wrap_objid[w]] for w in wraps if model.wrap_type[w] in owners]
        elif kind == int(mjtTrn.mjTRN_BODY):
            bodies.append(target)
        else:
            bodies.append((model.jnt_bodyid if on_joint else model.site_bodyid)[target])
    return [int(body) for body in bodies if body]


def moving_bodies(model: MjModel, members: Sequence[int]) -> Array:
    """The bodies that can move, in the kinematic trees that hold `members`."""
    return np.flatnonzero(np.isin(model.body_rootid, model.body_rootid[list(members)]) & (model.body_weldid > 0))


def colliding_geoms(model: MjModel, bodies: Sequence[int] | Array) -> Array:
    collides = (model.geom_contype | model.geom_conaffinity) != 0
    collides[model.pair_geom1] = collides[model.pair_geom2] = True
    return np.flatnonzero(collides & np.isin(model.geom_bodyid, bodies))


def posed(model: MjModel, qpos: Array) -> MjData:
    data = MjData(model)
    data.qpos[:] = qpos
    mujoco.mj_forward(model, data)
    return data


def sole(model: MjModel, data: MjData, geoms: Sequence[int] | Array) -> Array:
    """Where these geoms would bear weight, in the world: the mean of their lowest centres and capsules' ends."""
    is_capsule = model.geom_type[geoms] == int(mujoco.mjtGeom.mjGEOM_CAPSULE)
    half_axes = data.geom_xmat[geoms][:, 2::3] * (model.geom_size[geoms, 1] * is_capsule)[:, None]
    points = np.vstack([data.geom_xpos[geoms] + half_axes, data.geom_xpos[geoms] - half_axes])
    return points[points[:, 2] <= points[:, 2].min() + 0.005].mean(axis=0)


def foot_geoms(model: MjModel, foot: str) -> Array:
    """The geom of this name, or else the colliding geoms of the body."""
    kind, index = find(model, ("geom", "body"), foot, "feet")
    geoms = colliding_geoms(model, [model.geom_bodyid[index] if kind == "geom" else index])
    geoms = geoms[geoms == index] if kind == "geom" else geoms
    if not len(geoms):
        raise robot_fault(f"The foot {foot!r} collides with nothing. Name a collision geom, or a body that has one.")
    return geoms
