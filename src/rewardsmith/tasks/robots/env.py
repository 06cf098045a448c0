"""Copies of a robot, stepped by one call of `mujoco.rollout` on the calling thread."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import mujoco
import mujoco.rollout
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rewardsmith.records.arrays import Array
from rewardsmith.tasks.robots import mjcf
from rewardsmith.tasks.robots.camera import Camera
from rewardsmith.tasks.robots.scene import sensor_columns

if TYPE_CHECKING:
    from rewardsmith.tasks.robots.robot import Robot

Info = dict[str, Array]

CONTACT_SHARE = 0.01
"""A part counts as touching when it bears this share of the robot's weight on Earth."""
POSE_NOISE = 0.05
"""At most this many radians, and this share of a joint's range, are added to the start pose. A slide gets a fifth."""
DIVERGED = 1e6
"""No position or speed of a sound simulation is as large."""
OBSERVED = (
    *("velocity", "angular_velocity", "up", "height", "joint_angles", "joint_speeds"),
    *("foot_contact", "other_qpos", "other_qvel", "command"),
)
"""Those of these keys of `info` that a robot has make up its observation, in order. Its points follow."""
_STATE = mujoco.mjtState.mjSTATE_FULLPHYSICS


class RobotEnv(VectorEnv[Array, Array, Array]):
    """`num_envs` independent robots. A copy's episode depends only on its seed and its actions.

    An action has a value from -1 to 1 for each actuator. The reward is always 0. A fall terminates an episode, and so
    does a simulation that diverges, which keeps its last sound state. There is no time limit and no automatic reset:
    call `reset(options={"reset_mask": terminated})`.

    docs/robots.md lists the keys of `info`. MuJoCo reads sensors before it integrates, so all values but the joints'
    positions and speeds are one physics step old.
    """

    def __init__(self, robot: "Robot", num_envs: int, render_mode: str | None = None) -> None:
        if num_envs < 1:
            raise ValueError(f"num_envs must be at least 1, not {num_envs}.")
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be None or 'rgb_array', not {render_mode!r}.")
        self.robot, self.num_envs, self.render_mode = robot, num_envs, render_mode
        self.scene = scene = robot.scene
        self.model = model = scene.model
        self.dt = scene.dt
        self.metadata = {
            "autoreset_mode": AutoresetMode.DISABLED,
            "render_modes": ["rgb_array"],
            "render_fps": round(1 / self.dt),
        }
        self.diverged = np.zeros(num_envs, dtype=bool)
        """For each copy, whether its last step did."""
        self._data = mjcf.posed(model, scene.start)  # Scratch space that all copies share.
        self._rollout = mujoco.rollout.Rollout(nthread=0)
        self._camera: Camera | None = None
        self._sensor_columns: dict[tuple[str, ...], Array] = {}

        # Columns of a state, which holds the time, then qpos, then qvel.
        self._angles = 1 + model.jnt_qposadr[scene.joints]
        self._speeds = 1 + model.nq + model.jnt_dofadr[scene.joints]
        joint_of_qpos = np.searchsorted(model.jnt_qposadr, np.arange(model.nq), side="right") - 1
        self._other_qpos = 1 + np.flatnonzero(np.isin(joint_of_qpos, scene.other_joints))
        self._other_qvel = 1 + model.nq + np.flatnonzero(np.isin(model.dof_jntid, scene.other_joints))

        self._start_angles = scene.start[self._angles - 1]
        low, high = mjcf.joint_ranges(model, scene.joints)
        is_slide = model.jnt_type[scene.joints] == int(mujoco.mjtJoint.mjJNT_SLIDE)
        noise = POSE_NOISE * np.minimum(np.where(is_slide, 0.2, 1), high - low)
        self._start_range = [(self._start_angles + sign * noise).clip(low, high) for sign in (-1, 1)]
        self._contact_force = CONTACT_SHARE * 9.81 * model.body_mass[scene.bodies].sum()
        foot_bodies = np.array([model.geom_bodyid[foot[0]] for foot in scene.feet])
        self._carried_by = (foot_bodies[:, None] == scene.touching_bodies).astype(float)
        """Shape (feet, touching bodies): 1 where the foot is a part of the body."""

        self._rngs = [np.random.default_rng() for _ in range(num_envs)]
        self._started = np.zeros(num_envs, dtype=bool)
        self._states = np.zeros((num_envs, mujoco.mj_stateSize(model, _STATE)))
        self._sensors = np.tile(self._data.sensordata, (num_envs, 1))
        self._commands = np.zeros((num_envs, len(robot.command)))

        info = self._robot_info()
        if taken := sorted(info.keys() & robot.points.keys()):
            raise mjcf.robot_fault(f"`points` has the key {taken[0]!r}, which `info` has already. Rename it.")
        self._observed = [key for key in OBSERVED if key in info]
        self.single_action_space = Box(-1.0, 1.0, (model.nu,), np.float32)
        self.single_observation_space = Box(-np.inf, np.inf, self._report()[0].shape[1:], np.float64)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, Info]:
        """Restarts the copies in `options["reset_mask"]`, or all, and returns every copy's observation and info.

        `seed` has an entry for each copy. A single number gives the copies consecutive seeds.
        """
        seeds: Sequence[int | None]
        if seed is None:
            seeds = [None] * self.num_envs
        elif isinstance(seed, int | np.integer):
            seeds = range(seed, seed + self.num_envs)
        else:
            seeds = seed
        mask = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs)), dtype=bool)
        if len(seeds) != self.num_envs or mask.shape != (self.num_envs,):
            raise ValueError(f"seed and reset_mask need one entry for each of the {self.num_envs} copies.")
        for index in np.flatnonzero(mask).tolist():
            if seeds[index] is not None:
                self._rngs[index] = np.random.default_rng(seeds[index])
            self._reset_copy(index)
        return self._report()

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        """Advances every copy by `dt` seconds. `actions` has shape (num_envs, actuators), and is clipped."""
        if not self._started.all():
            raise RuntimeError("Reset every copy before the first step.")
        actions = np.asarray(actions, dtype=np.float64)
        if actions.shape != self.action_space.shape or not np.isfinite(actions).all():
            raise ValueError(f"actions must be finite numbers of shape {self.action_space.shape}.")
        low, rest, high = self.scene.controls
        controls = rest + actions.clip(-1.0, 1.0) * np.where(actions > 0, high - rest, rest - low)
        steps = self.robot.physics_steps
        states = np.empty((self.num_envs, steps, self._states.shape[1]))
        sensors = np.empty((self.num_envs, steps, self._sensors.shape[1]))
        # Given no warm start, `rollout` zeroes the solver's for each copy, so no copy affects the next.
        self._rollout.rollout(
            [self.model] * self.num_envs,
            [self._data],
            self._states,
            np.repeat(controls[:, None], steps, axis=1),
            nstep=steps,
            state=states,
            sensordata=sensors,
            skip_checks=True,
        )
        torques = self.scene.columns["torques"]
        sensors[:, -1, torques] = sensors[:, :, torques].mean(axis=1)
        # MuJoCo answers a NaN by resetting the model, and with it the time.
        on_time = np.abs(states[:, -1, 0] - self._states[:, 0] - self.dt) < self.model.opt.timestep / 2
        sound = on_time & (np.abs(states[:, -1]) < DIVERGED).all(axis=1)
        self._states[sound], self._sensors[sound], self.diverged = states[sound, -1], sensors[sound, -1], ~sound

        obs, info = self._report()
        terminated = ~sound
        if self.robot.max_tilt is not None:
            terminated |= info["tilt"] > self.robot.max_tilt
        if self.robot.min_height is not None:
            terminated |= info["height"] < self.robot.min_height
        return obs, np.zeros(self.num_envs), terminated, np.zeros(self.num_envs, dtype=bool), info

    def sensor(self, *names: str) -> Array:
        """The values of the file's own sensors, side by side: shape (num_envs, values), or (num_envs,) for one."""
        if names not in self._sensor_columns:
            for name in names:
                mjcf.find(self.model, ("sensor",), name, "sensor")
            self._sensor_columns[names] = sensor_columns(self.model, list(names)).squeeze()
        return self._sensors.take(self._sensor_columns[names], axis=1)

    def render(self) -> tuple[Array, ...] | None:
        """One RGB frame for each copy. None without a `render_mode`."""
        if self.render_mode is None:
            return None
        model, scene = self.model, self.scene
        if self._camera is None:
            subjects = scene.bodies if scene.base else np.arange(1, model.nbody)
            self._camera = Camera(model, mjcf.posed(model, scene.start), subjects, scene.base)
        frames = []
        for state in self._states:
            mujoco.mj_setState(model, self._data, state, _STATE)
            mujoco.mj_forward(model, self._data)
            frames.append(self._camera.frame(self._data))
        return tuple(frames)

    def close_extras(self, **kwargs: Any) -> None:
        self._rollout.close()
        if self._camera is not None:
            self._camera.close()

    def _reset_copy(self, index: int) -> None:
        rng, data = self._rngs[index], self._data
        mujoco.mj_resetData(self.model, data)
        data.qpos[:], data.ctrl[:] = self.scene.start, self.scene.controls[1]
        data.qpos[self._angles - 1] = rng.uniform(*self._start_range)
        mujoco.mj_forward(self.model, data)
        mujoco.mj_getState(self.model, data, self._states[index], _STATE)
        self._sensors[index] = data.sensordata
        self._commands[index] = [rng.uniform(low, high) for low, high in self.robot.command]
        self._started[index], self.diverged[index] = True, False

    def _read(self, quantity: str) -> Array:
        """A new array, so that later steps and resets leave the caller's alone."""
        return self._sensors.take(self.scene.columns[quantity], axis=1)

    def _vectors(self, quantity: str) -> Array:
        return self._read(quantity).reshape(self.num_envs, -1, 3)

    def _report(self) -> tuple[Array, Info]:
        """The observation and the info. A mobile robot sees its points from its base."""
        info, points = self._robot_info(), self._vectors("points")
        info |= {key: points[:, index] for index, key in enumerate(self.robot.points)}
        if self.scene.base and self.robot.points:
            points = (points - info["position"][:, None]) @ _rotation_matrices(info["orientation"])
        return np.column_stack([*(info[key] for key in self._observed), points.reshape(self.num_envs, -1)]), info

    def _robot_info(self) -> Info:
        """All but the points, without the keys for which this robot has no values."""
        foot_forces, foot_velocities = self._read("foot_forces"), self._vectors("foot_velocities")
        info = {
            "joint_angles": self._states[:, self._angles] - self._start_angles,
            "joint_speeds": self._states[:, self._speeds],
            "torques": self._read("torques"),
            "body_positions": self._vectors("body_positions"),
            "body_contact": self._read("body_forces") - foot_forces @ self._carried_by > self._contact_force,
            "foot_contact": foot_forces > self._contact_force,
            "foot_forces": foot_forces,
            "foot_speeds": np.hypot(foot_velocities[..., 0], foot_velocities[..., 1]),
            "foot_heights": self._vectors("foot_positions")[..., 2] - self.scene.standing_foot_heights,
            "other_qpos": self._states[:, self._other_qpos],
            "other_qvel": self._states[:, self._other_qvel],
            "command": self._commands.copy(),
        }
        if self.scene.base:
            position, orientation = self._read("position"), self._read("orientation")
            up = _rotation_matrices(orientation)[:, 2]
            info |= {
                "position": position,
                "orientation": orientation,
                "height": position[:, 2],
                "velocity": self._read("velocity"),
                "vertical_speed": self._read("world_velocity")[:, 2],
                "angular_velocity": self._read("angular_velocity"),
                "up": up,
                "tilt": np.arccos(up[:, 2].clip(-1.0, 1.0)),
            }
        return {key: values for key, values in info.items() if values.size}


def _rotation_matrices(quaternions: Array) -> Array:
    """Shape (n, 3, 3), taking the base's frame to the world's, from unit quaternions (w, x, y, z) of shape (n, 4)."""
    matrices = np.empty((len(quaternions), 9))
    for matrix, quaternion in zip(matrices, quaternions, strict=True):
        mujoco.mju_quat2Mat(matrix, quaternion)  # Faster than NumPy's many small operations, at our batch sizes.
    return matrices.reshape(-1, 3, 3)
