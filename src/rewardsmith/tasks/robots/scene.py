"""Completes a robot's model with motors, a floor and sensors, and works out its start pose and its controls."""

import math
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mujoco
import numpy as np
from mujoco import MjData, MjModel, MjSpec, mjtObj, mjtSensor

from rewardsmith.records.arrays import Array
from rewardsmith.tasks.robots import mjcf
from rewardsmith.tasks.robots.camera import add_backdrop
from rewardsmith.tasks.robots.mjcf import robot_fault

if TYPE_CHECKING:
    from rewardsmith.tasks.robots.robot import Motor, Robot

CLEARANCE = 0.01
"""Metres between a legged robot and the ground at the start, which leaves room for the noise in its pose."""
_ADDED = "rewardsmith/"
"""Starts the name of each element that is added to the model."""
_WHOLE_BODY = 100.0
"""The radius of a touch sensor that feels every contact of its body, in m."""
_BASE_SENSORS = {
    "position": mjtSensor.mjSENS_FRAMEPOS,
    "world_velocity": mjtSensor.mjSENS_FRAMELINVEL,
    "velocity": mjtSensor.mjSENS_VELOCIMETER,
    "angular_velocity": mjtSensor.mjSENS_GYRO,
    "orientation": mjtSensor.mjSENS_FRAMEQUAT,
}


class Scene:
    """A robot's compiled model, and where in MuJoCo's arrays its quantities lie. Raises TaskFault."""

    def __init__(self, robot: "Robot") -> None:
        _check_arguments(robot)
        spec, model = mjcf.load(robot.xml)
        self.base = None if robot.base is None else mjcf.find(model, ("body",), robot.base, "base")[1]
        if self.base is not None and not model.body_jntnum[self.base]:
            raise robot_fault(f"The base {robot.base!r} has no joint. Give it a <freejoint/>, or remove `base`.")
        joints = mjcf.scalar_joints(model, self.base)
        motors = mjcf.expanded(robot.motors, mjcf.names(model, "joint", joints), "motors")
        driven = [*mjcf.driven_bodies(model), *(int(model.joint(name).bodyid[0]) for name in motors)]
        if not driven:
            raise robot_fault("The model has no actuators. Add some, as in motors={'*': Motor(kp=30, kv=1)}.")

        self.bodies = mjcf.moving_bodies(model, driven + ([self.base] if self.base else []))
        self.joints = joints[np.isin(model.jnt_bodyid[joints], self.bodies)]
        self.other_joints = np.setdiff1d(np.flatnonzero(model.jnt_bodyid != self.base), self.joints)
        """Ball joints, and those of objects."""
        self.start = _start_pose(model, robot, joints)
        """The whole `qpos`."""
        self.feet = [mjcf.foot_geoms(model, foot) for foot in robot.feet]
        others = np.setdiff1d(mjcf.colliding_geoms(model, self.bodies), np.concatenate([[], *self.feet]))
        self.touching_bodies = np.unique(model.geom_bodyid[others.astype(int)])
        """Those that can touch something other than with a foot."""

        _add_motors(spec, model, motors)
        add_backdrop(spec, _ADDED)
        if robot.floor:
            _add_floor(spec)
        spec.option.timestep = robot.timestep or spec.option.timestep
        spec.option.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
        sensors = self._add_sensors(_Sensors(spec, model, mjcf.posed(model, self.start)), robot)
        self.model = mjcf.compiled(spec, Path(robot.xml).name)
        self.columns = {group: sensor_columns(self.model, names) for group, names in sensors.items()}
        """Of the sensor data, by quantity."""
        self.dt = robot.physics_steps * self.model.opt.timestep
        if self.feet and self.base and (robot.pose or robot.keyframe is None):
            self._put_on_the_ground(self.base)
        at_start = mjcf.posed(self.model, self.start)
        self.foot_gaps = np.array([self._gap_below(foot, at_start) for foot in robot.feet])
        """How far each foot is from the ground at the start, in m."""
        self.standing_foot_heights = at_start.sensordata[self.columns["foot_positions"][2::3]] - self.foot_gaps
        self.controls = _controls(self.model, at_start, robot)
        """Shape (3, actuators): the controls that the actions -1, 0 and 1 stand for."""

    def _add_sensors(self, sensors: "_Sensors", robot: "Robot") -> dict[str, list[str]]:
        """The names of the added sensors, by quantity."""
        model, data, add = sensors.model, sensors.data, sensors.add
        joints, bodies = mjcf.names(model, "joint", self.joints), mjcf.names(model, "body", self.bodies)
        soles = [sensors.site(model.geom_bodyid[foot[0]], mjcf.sole(model, data, foot)) for foot in self.feet]
        skins = [sensors.site(body, data.xpos[body], _WHOLE_BODY) for body in self.touching_bodies]
        groups = {
            "torques": add(mjtSensor.mjSENS_JOINTACTFRC, joints, mjtObj.mjOBJ_JOINT),
            "body_positions": add(mjtSensor.mjSENS_FRAMEPOS, bodies, mjtObj.mjOBJ_XBODY),
            "body_forces": add(mjtSensor.mjSENS_TOUCH, skins),
            "foot_positions": add(mjtSensor.mjSENS_FRAMEPOS, soles),
            "foot_velocities": add(mjtSensor.mjSENS_FRAMELINVEL, soles),
            "foot_forces": add(mjtSensor.mjSENS_TOUCH, [sensors.site_around(foot) for foot in self.feet]),
        }
        if self.base:
            frame = sensors.site(self.base, data.xpos[self.base])
            groups |= {group: add(kind, [frame]) for group, kind in _BASE_SENSORS.items()}
        groups["points"] = []
        for name in robot.points.values():
            is_site = mjcf.find(model, ("site", "body"), name, "points")[0] == "site"
            groups["points"] += add(
                mjtSensor.mjSENS_FRAMEPOS, [name], mjtObj.mjOBJ_SITE if is_site else mjtObj.mjOBJ_BODY
            )
        return groups

    def _gap_below(self, foot: str, data: MjData) -> float:
        """The distance from a foot's geoms to the nearest solid part of the world. 0 if the world has none."""
        model, geoms = self.model, mjcf.foot_geoms(self.model, foot)
        solid = (model.geom_contype | model.geom_conaffinity) != 0
        ground = np.flatnonzero(solid & (model.body_weldid[model.geom_bodyid] == 0))
        gaps = (mujoco.mj_geomDistance(model, data, own, other, 10.0, None) for own in geoms for other in ground)
        return float(min(gaps, default=0.0))

    def _put_on_the_ground(self, base: int) -> None:
        """Moves a free base up or down until it is just clear of what lies below, within 10 m."""
        model, joint = self.model, self.model.body_jntadr[base]
        if model.jnt_type[joint] != int(mujoco.mjtJoint.mjJNT_FREE):
            return
        data, height = mjcf.posed(model, self.start), model.jnt_qposadr[joint] + 2
        is_robot = np.isin(model.geom_bodyid, self.bodies)

        def touches(at: float) -> bool:
            data.qpos[height] = at
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            return bool((is_robot[data.contact.geom1] != is_robot[data.contact.geom2]).any())

        starts_in_ground = touches(self.start[height])
        for shift in np.arange(0, 10, CLEARANCE / 2) * (1 if starts_in_ground else -1):
            if touches(self.start[height] + shift) != starts_in_ground:
                self.start[height] += shift + CLEARANCE
                return
        raise robot_fault("The robot finds no ground to stand on. Set floor=True, or add one to the file.")


def sensor_columns(model: MjModel, names: list[str]) -> Array:
    sensors = [model.sensor(name) for name in names]
    return np.array([sensor.adr[0] + axis for sensor in sensors for axis in range(sensor.dim[0])], dtype=int)


class _Sensors:
    """Adds sensors and invisible sites to `spec`. `model` and `data` show it without them, in the start pose."""

    def __init__(self, spec: MjSpec, model: MjModel, data: MjData) -> None:
        self.spec, self.model, self.data = spec, model, data
        self._bodies = {body.name: body for body in spec.bodies}
        self._count = 0

    def _name(self) -> str:
        self._count += 1
        return f"{_ADDED}{self._count}"

    def add(self, kind: Any, targets: list[str], target_type: Any = mjtObj.mjOBJ_SITE) -> list[str]:
        add = self.spec.add_sensor
        return [add(name=self._name(), type=kind, objtype=target_type, objname=target).name for target in targets]

    def site(self, body: int, position: Array, radius: float = 0.005) -> str:
        """A sphere on the body that, in the start pose, lies at this world position and has the world's axes."""
        site = self._bodies[self.model.body(int(body)).name].add_site(name=self._name())
        site.pos = self.data.xmat[body].reshape(3, 3).T @ (position - self.data.xpos[body])
        site.quat = self.data.xquat[body] * (1, -1, -1, -1)
        # The rest may have come from the file's defaults.
        site.alt.type, site.fromto = mujoco.mjtOrientation.mjORIENTATION_QUAT, np.full(6, np.nan)
        site.type, site.size, site.group = mujoco.mjtGeom.mjGEOM_SPHERE, np.full(3, radius), 5
        return str(site.name)

    def site_around(self, geoms: Array) -> str:
        """A touch sensor feels only its own body, so this zone sets a foot apart from the shin that carries it."""
        centres = self.data.geom_xpos[geoms]
        reach = np.linalg.norm(centres - centres.mean(axis=0), axis=1) + self.model.geom_rbound[geoms]
        return self.site(self.model.geom_bodyid[geoms[0]], centres.mean(axis=0), 1.5 * reach.max())


def _check_arguments(robot: "Robot") -> None:
    def is_number(value: Any, least: float = -math.inf) -> bool:
        return isinstance(value, Real) and math.isfinite(value) and float(value) >= least

    def is_range(value: Any) -> bool:
        return isinstance(value, tuple | list) and len(value) == 2 and is_number(value[0]) and is_number(*value[::-1])

    def is_motor(motor: Any) -> bool:
        limits = [getattr(motor, name, None) for name in ("max_force", "armature")]
        gains = is_number(getattr(motor, "kp", None), 1e-9) and is_number(motor.kv, 0)
        return gains and all(each is None or is_number(each, 0) for each in limits)

    def falls_at(limit: Any) -> bool:
        return limit is None or (is_number(limit) and robot.base is not None)

    rules = {
        "feet": (not isinstance(robot.feet, str), "a list of names"),
        "pose": (all(map(is_number, robot.pose.values())), "a number for each joint"),
        "motors": (
            all(map(is_motor, robot.motors.values())),
            "a Motor for each joint, with kp > 0 and no negative value",
        ),
        "action_scale": (is_number(robot.action_scale, 1e-9), "a positive number"),
        "ctrl_ranges": (all(map(is_range, robot.ctrl_ranges.values())), "a pair (low, high) for each actuator"),
        "timestep": (robot.timestep is None or is_number(robot.timestep, 1e-9), "a positive number of seconds"),
        "physics_steps": (isinstance(robot.physics_steps, Integral) and robot.physics_steps > 0, "1 or more"),
        "max_tilt": (falls_at(robot.max_tilt), "a number, for a robot with a `base`"),
        "min_height": (falls_at(robot.min_height), "a number, for a robot with a `base`"),
        "command": (all(map(is_range, robot.command)), "a list of pairs (low, high)"),
    }
    for name, (ok, wanted) in rules.items():
        if not ok:
            raise robot_fault(f"The robot's `{name}` is {getattr(robot, name)!r:.80}. It must be {wanted}.")


def _start_pose(model: MjModel, robot: "Robot", joints: Array) -> Array:
    qpos = model.qpos0.copy()
    if robot.keyframe is not None:
        qpos = model.key_qpos[mjcf.find(model, ("key",), robot.keyframe, "keyframe")[1]].copy()
    for name, value in mjcf.expanded(robot.pose, mjcf.names(model, "joint", joints), "pose").items():
        joint = model.joint(name)
        if joint.limited[0] and not joint.range[0] <= value <= joint.range[1]:
            limits = f"{joint.range[0]:.4g} to {joint.range[1]:.4g}"
            raise robot_fault(f"`pose` puts {name!r} at {value}. Keep it in its range, {limits}; angles are radians.")
        qpos[joint.qposadr] = value
    return qpos


def _add_motors(spec: MjSpec, model: MjModel, motors: "dict[str, Motor]") -> None:
    on_joints = zip(spec.actuators, mjcf.drives_joint(model), strict=True)
    existing = {actuator.target: actuator for actuator, on_joint in on_joints if on_joint}
    joints, taken = {joint.name: joint for joint in spec.joints}, mjcf.names(model, "actuator")
    for name, motor in motors.items():
        actuator = existing.get(name) or spec.add_actuator(name=_ADDED + name if name in taken else name)
        actuator.trntype, actuator.target, actuator.gear = mujoco.mjtTrn.mjTRN_JOINT, name, [1, 0, 0, 0, 0, 0]
        actuator.dyntype, actuator.actdim, actuator.actlimited = mujoco.mjtDyn.mjDYN_NONE, 0, False
        actuator.gaintype, actuator.biastype = mujoco.mjtGain.mjGAIN_FIXED, mujoco.mjtBias.mjBIAS_AFFINE
        actuator.gainprm[:3], actuator.biasprm[:3] = (motor.kp, 0, 0), (0, -motor.kp, -motor.kv)
        actuator.ctrllimited, actuator.inheritrange, actuator.forcelimited = False, 0, motor.max_force is not None
        if motor.max_force is not None:
            actuator.forcerange = -motor.max_force, motor.max_force
        if motor.armature is not None:
            joints[name].armature = motor.armature
    if not motors:
        return
    for key in spec.keys:
        key.ctrl, key.act = [], []  # Their lengths no longer fit.
    if spec.option.integrator == mujoco.mjtIntegrator.mjINT_EULER:  # It is unstable under a motor's damping.
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST


def _add_floor(spec: MjSpec) -> None:
    floor = spec.worldbody.add_geom(name=f"{_ADDED}floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    floor.contype = floor.conaffinity = 2**31 - 1  # Whatever collides with anything collides with it.
    # The rest may have come from the file's defaults.
    floor.material, floor.rgba, floor.group, floor.condim = f"{_ADDED}floor", [0.5, 0.5, 0.5, 1], 0, 3
    floor.pos, floor.quat, floor.fromto = [0, 0, 0], [1, 0, 0, 0], np.full(6, np.nan)
    floor.alt.type, floor.meshname = mujoco.mjtOrientation.mjORIENTATION_QUAT, ""


def _controls(model: MjModel, at_start: MjData, robot: "Robot") -> Array:
    """A position motor's 0 holds the start pose. Another actuator's is no effort, or else the middle of its range."""
    names = mjcf.names(model, "actuator")
    stated = mjcf.expanded(robot.ctrl_ranges, names, "ctrl_ranges")
    controls = []
    for index, (name, holds_position) in enumerate(zip(names, mjcf.is_position_motor(model), strict=True)):
        own = model.actuator_ctrlrange[index] if model.actuator_ctrllimited[index] else (-np.inf, np.inf)
        low, high = np.clip(stated.get(name, own), *own)
        if holds_position:
            gear, rest = model.actuator_gear[index, 0], at_start.actuator_length[index]
            limits = np.sort(gear * mjcf.joint_ranges(model, model.actuator_trnid[index, :1])[:, 0])
            targets = rest + abs(gear) * robot.action_scale * np.array([-1, 0, 1])
            controls.append(targets.clip(*limits).clip(low, high))
        elif math.isfinite(high - low):
            controls.append(np.array([low, 0 if low < 0 < high else (low + high) / 2, high]))
        else:
            raise robot_fault(
                f"The actuator {name!r} has no ctrlrange. Give one, as in ctrl_ranges={{{name!r}: (-1, 1)}}."
            )
    return np.array(controls).T
