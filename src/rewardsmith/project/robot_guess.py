"""Guesses from an MJCF file what `Robot` needs to be told: the base, feet, start pose, motors and points."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from mujoco import MjData, MjModel, mjtGeom, mjtJoint
from scipy.optimize import least_squares

from rewardsmith.errors import InputError
from rewardsmith.records.arrays import Array
from rewardsmith.tasks.robots import mjcf
from rewardsmith.tasks.robots.robot import Motor, Robot
from rewardsmith.tasks.robots.scene import CLEARANCE

CONTROL_PERIOD_S = 0.02
GRAVITY = 9.81
MOST_OBJECTS = 8
_EFFECTOR_NAMES = ("grasp|pinch", "tcp|tool", r"effector|(?<![a-z])eef?(?![a-z])", "tip", "attach|grip|hand")
"""Patterns, the likeliest first."""


def guess_robot(xml: Path) -> tuple[Robot, dict[str, str]]:
    """The robot, and the role of each of its points."""
    model = mjcf.load(xml)[1]
    bodies = _robot_bodies(model, xml.name)
    base = int(bodies[0]) if _moves_about(model, bodies[0]) else None
    joints = mjcf.scalar_joints(model, base)
    joints = joints[np.isin(model.jnt_bodyid[joints], bodies)]
    if not (model.nu or len(joints)):
        raise InputError(f"{xml.name} has no actuator, and no hinge or slide joint to add one to. Add either.")
    keyframe = _keyframe(model)
    reference = (model.qpos0 if keyframe is None else model.key(keyframe).qpos).copy()
    start = reference if keyframe else _within_limits(model, joints, is_fixed=base is None)
    foot_bodies = _foot_bodies(model, mjcf.posed(model, start), bodies) if base else []
    if foot_bodies and not np.allclose(start, reference, rtol=0, atol=0.1):
        start = _feet_back_under(model, joints, foot_bodies, start)
    data = mjcf.posed(model, start)

    arguments: dict[str, Any] = {"keyframe": keyframe, "action_scale": 0.4 if base else 1.0}
    leg_length = None
    if base:
        arguments["base"] = model.body(base).name
    if foot_bodies:
        leg_length = data.xpos[base, 2] - min(_sole_of(model, data, body)[2] for body in foot_bodies)
        arguments |= {"feet": [_foot(model, data, body) for body in foot_bodies], "max_tilt": 1.0}
    has_ground = len(mjcf.colliding_geoms(model, np.flatnonzero(model.body_weldid == 0) if base else [0])) > 0
    can_drop = foot_bodies or (model.jnt_type == int(mjtJoint.mjJNT_FREE)).any()
    arguments["floor"] = bool(can_drop and not has_ground)
    angles = {model.joint(int(j)).name: float(start[model.jnt_qposadr[j]]) for j in joints}
    moved = mjcf.names(model, "joint", joints[(start != reference)[model.jnt_qposadr[joints]]])
    everything = mjcf.names(model, "joint", mjcf.scalar_joints(model, base))
    arguments["pose"] = _as_patterns({name: angles[name] for name in moved}, everything)

    timestep = model.opt.timestep
    if not model.nu:
        arguments["motors"] = _as_patterns(_motors(model, data, joints, foot_bodies, leg_length), everything)
        if timestep == mujoco.MjSpec().option.timestep:  # The file does not say, and position motors allow this.
            timestep = 0.005
    arguments |= {"timestep": timestep, "physics_steps": max(1, round(CONTROL_PERIOD_S / timestep))}
    arguments["ctrl_ranges"] = _as_patterns(_missing_ranges(model, data), mjcf.names(model, "actuator"))
    points = _points(model, bodies, base)
    robot = Robot(xml, points={key: name for key, (name, _) in points.items()}, **arguments)
    if leg_length:
        standing = mjcf.posed(robot.scene.model, robot.scene.start).xpos[base, 2]
        standing -= max(robot.scene.foot_gaps.min() - CLEARANCE, 0)  # A keyframe may drop it from higher up.
        lowest = float(round(standing - leg_length / 2, 3 if leg_length < 0.1 else 2))
        robot = Robot(xml, points=robot.points, min_height=lowest, **arguments)
    return robot, {key: role for key, (_, role) in points.items()}


def _robot_bodies(model: MjModel, file_name: str) -> Array:
    """Those of the kinematic trees with actuators or, if none has any, with the most joints."""
    if not model.njnt:
        raise InputError(f"{file_name} has no joint, so nothing in it can move. Give the robot's own file.")
    joints_by_root = np.bincount(model.body_rootid[model.jnt_bodyid])
    largest = np.flatnonzero(joints_by_root == joints_by_root.max()).tolist()
    return mjcf.moving_bodies(model, mjcf.driven_bodies(model) or largest)


def _moves_about(model: MjModel, body: int) -> bool:
    """Whether it has a free joint or, as a planar walker does, two slides without limits or actuators."""
    joints = np.flatnonzero(model.jnt_bodyid == body)
    loose = np.setdiff1d(joints[model.jnt_limited[joints] == 0], model.actuator_trnid[mjcf.drives_joint(model), 0])
    kinds = model.jnt_type[loose].tolist()
    return int(mjtJoint.mjJNT_FREE) in kinds or kinds.count(int(mjtJoint.mjJNT_SLIDE)) >= 2


def _keyframe(model: MjModel) -> str | None:
    """One that sets a pose. Files also hold blank ones, which only reserve room."""
    names = mjcf.names(model, "key", np.flatnonzero((model.key_qpos != model.qpos0).any(axis=1)))
    return next(iter([name for name in names if re.search("(?i)home|stand|default|init", name)] or names), None)


def _within_limits(model: MjModel, joints: Array, is_fixed: bool) -> Array:
    """The reference pose, with each joint that lies outside its range, or an arm's hinge at its end, in the middle.

    A leg's joint that is only just outside stays at the nearest end.
    """
    qpos, places = model.qpos0.copy(), model.jnt_qposadr[joints]
    low, high = mjcf.joint_ranges(model, joints)
    margin = (0.01 if is_fixed else -0.1) * (model.jnt_type[joints] == int(mjtJoint.mjJNT_HINGE))
    outside = (qpos[places] < low + margin) | (qpos[places] > high - margin)
    qpos[places] = qpos[places].clip(low, high)
    qpos[places[outside]] = [_rounded(middle, 3) for middle in (low[outside] + high[outside]) / 2]
    return qpos


def _sole_of(model: MjModel, data: MjData, body: int) -> Array:
    return mjcf.sole(model, data, mjcf.colliding_geoms(model, [body]))


def _ancestors(model: MjModel, body: int) -> list[int]:
    """From its parent up, without the world."""
    parent = int(model.body_parentid[body])
    return [parent, *_ancestors(model, parent)] if parent else []


def _foot_bodies(model: MjModel, data: MjData, bodies: Array) -> list[int]:
    """The ends of the limbs that reach about as far down as any does. A wheel or a fixed skid is no foot."""
    base, solid = bodies[0], np.unique(model.geom_bodyid[mjcf.colliding_geoms(model, bodies)]).tolist()
    inner = {ancestor for body in solid for ancestor in _ancestors(model, body)}
    ends = [body for body in solid if body not in inner and model.body_weldid[body] != base]
    depths = {
        body: data.xpos[base, 2] - _sole_of(model, data, body)[2] for body in ends if not _rolls(model, data, body)
    }
    return [body for body, depth in depths.items() if depth > 0.7 * max(*depths.values(), 0)]


def _rolls(model: MjModel, data: MjData, body: int) -> bool:
    """Whether it turns without limit about an axis through its own centre."""
    joint = model.body_jntadr[model.body_weldid[body]]
    off_axis = np.linalg.norm(np.cross(_sole_of(model, data, body) - data.xanchor[joint], data.xaxis[joint]))
    size = model.geom_rbound[mjcf.colliding_geoms(model, [body])].max()
    return bool(not model.jnt_limited[joint] and off_axis < 0.1 * size)


def _feet_back_under(model: MjModel, joints: Array, feet: Sequence[int], bent: Array) -> Array:
    """Bending a knee swings its foot out. This turns the other joints to bring it back below where it was."""
    others = joints[(bent == model.qpos0)[model.jnt_qposadr[joints]]]
    places, data, straight = model.jnt_qposadr[others], mjcf.posed(model, bent), mjcf.posed(model, model.qpos0)
    soles = np.array([_sole_of(model, straight, foot) for foot in feet])
    offsets = np.einsum("fji,fj->fi", straight.xmat[feet].reshape(-1, 3, 3), soles - straight.xpos[feet])
    size = np.linalg.norm(soles - straight.xpos[model.body_rootid[feet]], axis=1).mean()

    def errors(angles: Array) -> Array:
        data.qpos[places] = angles
        mujoco.mj_kinematics(model, data)
        moved = data.xpos[feet] + np.einsum("fij,fj->fi", data.xmat[feet].reshape(-1, 3, 3), offsets)
        return np.append((moved - soles)[:, :2] / size, 0.05 * (angles - bent[places]))

    qpos, limits = bent.copy(), mjcf.joint_ranges(model, others)
    if len(others):
        qpos[places] = (least_squares(errors, bent[places], bounds=limits).x.round(2) + 0.0).clip(*limits)
    return qpos


def _foot(model: MjModel, data: MjData, body: int) -> str:
    """The geom at the end of a shin, if it is named as a foot or is a ball. Otherwise the whole body."""
    geoms, sole = mjcf.colliding_geoms(model, [body]), _sole_of(model, data, body)
    named = [geom for geom in geoms if re.search("(?i)foot|paw", model.geom(int(geom)).name)]
    at_sole = np.linalg.norm(data.geom_xpos[geoms] - sole, axis=1) < model.geom_rbound[geoms] / 2
    balls = geoms[(model.geom_type[geoms] == int(mjtGeom.mjGEOM_SPHERE)) & at_sole]
    for candidates in (named, balls):
        if len(candidates) == 1 and len(geoms) > 1:
            return str(model.geom(int(candidates[0])).name)
    return str(model.body(body).name)


def _load(model: MjModel, data: MjData, joint: int) -> float:
    """The most that gravity can ask of a joint to hold what hangs from it, in N m or N."""
    body = model.jnt_bodyid[joint]
    carried = [each for each in range(model.nbody) if body in (each, *_ancestors(model, each))]
    arms = np.linalg.norm(data.xipos[carried] - data.xanchor[joint], axis=1)
    is_slide = model.jnt_type[joint] == int(mjtJoint.mjJNT_SLIDE)
    return float(GRAVITY * (model.body_mass[carried] * (1 if is_slide else arms)).sum())


def _motors(
    model: MjModel, data: MjData, joints: Array, feet: Sequence[int], leg_length: float | None
) -> dict[str, Motor]:
    """A leg's stiffness is the robot's weight times the leg's length. Another joint sags 0.1 rad or 2 mm at most."""
    legs = {body for foot in feet for body in (foot, *_ancestors(model, foot))}
    coupled = (model.eq_type == int(mujoco.mjtEq.mjEQ_JOINT)) & (model.eq_obj2id >= 0)
    followers = np.maximum(model.eq_obj1id, model.eq_obj2id)[coupled]
    motors = {}
    for joint in np.setdiff1d(joints, followers).tolist():
        body, dof = model.jnt_bodyid[joint], model.jnt_dofadr[joint]
        if leg_length and body in legs:
            kp = GRAVITY * model.body_subtreemass[model.body_rootid[body]] * leg_length
            kv, max_force = kp / 70, kp
        else:
            sag = 0.002 if model.jnt_type[joint] == int(mjtJoint.mjJNT_SLIDE) else 0.1
            kp = max(_load(model, data, joint) / sag, 400 * model.dof_M0[dof])
            kv, max_force = 2 * np.sqrt(kp * model.dof_M0[dof]), kp * (0.02 if sag < 0.1 else 0.3)
        # Without a rotor's inertia, a light link would ring faster than the physics steps.
        armature = None if model.dof_armature[dof] else _rounded(kp / 3500, 1)
        gains = {"kp": _rounded(kp), "kv": _rounded(kv), "max_force": _rounded(max_force)}
        motors[model.joint(joint).name] = Motor(**gains, armature=armature)
    return motors


def _missing_ranges(model: MjModel, data: MjData) -> dict[str, tuple[float, float]]:
    """For each actuator that needs a ctrlrange and has none: the controls that reach its likely force limit."""
    ranges = {}
    for index in np.flatnonzero((model.actuator_ctrllimited == 0) & ~mjcf.is_position_motor(model)).tolist():
        gear, joint = np.abs(model.actuator_gear[index]).max() or 1, model.actuator_trnid[index, 0]
        gain = abs(model.actuator_gainprm[index, 0]) or 1
        if model.actuator_biastype[index] != int(mujoco.mjtBias.mjBIAS_NONE):  # Its control is no force.
            force = gain
        elif model.actuator_forcelimited[index]:
            force = np.abs(model.actuator_forcerange[index]).max()
        elif not mjcf.drives_joint(model)[index] or gear * gain != 1:  # A gear is how files scale a control of 1.
            force = gain
        elif model.jnt_actfrclimited[joint]:
            force = np.abs(model.jnt_actfrcrange[joint]).max()
        else:
            force = 3 * _load(model, data, joint) or 1
        ranges[model.actuator(index).name] = (-_rounded(force / gain, 3), _rounded(force / gain, 3))
    return ranges


def _points(model: MjModel, bodies: Array, base: int | None) -> dict[str, tuple[str, str]]:
    """By key: the name of a site or body, and its role."""
    outside = [body for body in range(1, model.nbody) if body not in bodies]
    sites = np.flatnonzero(~np.isin(model.site_bodyid, bodies))
    marks = [*mjcf.names(model, "site", sites), *mjcf.names(model, "body", outside)]
    goals = [name for name in marks if re.search("(?i)goal|target", name)]
    moving = mjcf.names(model, "body", [body for body in outside if model.body_jntnum[body]])
    objects = [name for name in moving if name not in goals][:MOST_OBJECTS]
    points = {} if base else {"effector_position": (_effector(model, bodies), "effector")}
    for number, name in enumerate(objects, 1):
        points[f"object_{number}_position" if objects[1:] else "object_position"] = name, "object"
    return points | ({"goal_position": (goals[0], "goal")} if goals else {})


def _effector(model: MjModel, bodies: Array) -> str:
    """By its name, or else a site on the last link, or that link."""
    sites = np.flatnonzero(np.isin(model.site_bodyid, bodies))
    for names in (mjcf.names(model, "site", sites), mjcf.names(model, "body", bodies)):
        for pattern in _EFFECTOR_NAMES:
            if found := [name for name in names if re.search(pattern, name.lower())]:
                return found[0]
    last = max(bodies.tolist(), key=lambda body: len(_ancestors(model, body)))
    return [model.body(last).name, *mjcf.names(model, "site", sites[model.site_bodyid[sites] == last])][-1]


def _as_patterns(values: Mapping[str, Any], candidates: Sequence[str]) -> dict[str, Any]:
    """The same mapping, with one pattern for the names that share a value, where it matches no other candidate."""
    patterns: dict[str, Any] = {}
    for value, count in Counter(values.values()).most_common():
        names = [name for name in candidates if name in values and values[name] == value]
        words = [re.split(r"([\W_])", name) for name in names]
        pattern = "".join([*_shared_start(words), "*", *_shared_start([each[::-1] for each in words])[::-1]])
        pattern = "*" if names == list(candidates) else pattern
        fits = count > 1 and mjcf.matching(pattern, candidates) == names
        if count > 1 and not (fits or patterns) and len(values) == len(candidates) and "*" not in candidates:
            patterns["*"] = value  # The later keys override it.
        else:
            patterns |= dict.fromkeys([pattern] if fits else names, value)
    return patterns


def _shared_start(lists: Sequence[list[str]]) -> list[str]:
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*lists, strict=False))]


def _rounded(value: float, digits: int = 2) -> float:
    return float(f"{value:.{digits}g}")
