"""A batch of quadrupeds, stepped by one call of `mujoco.rollout` on the calling thread.

MuJoCo is imported where it is used, so that listing the tasks does not load it.
"""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from rewardsmith.tasks.suites.quadruped_model import XML

Array = NDArray[Any]
Info = dict[str, Array]
Mode = Literal["walk", "commands", "jump"]

PHYSICS_STEPS = 2
"""For each step of the environment, which lasts 0.02 s."""
FOOT_RADIUS = 0.02
CONTACT_FORCE = 1.0
"""Newtons above which a part counts as touching the floor."""
FALLEN_TILT = 1.0
"""Radians."""
WALK_COMMAND = (1.0, 0.0, 0.0)
COMMAND_LOW, COMMAND_HIGH = (-0.5, -0.3, -1.0), (1.0, 0.3, 1.0)
WALK_ACTION_SCALE, JUMP_ACTION_SCALE = (0.4, 0.4, 0.4), (0.4, 0.6, 1.0)
"""Radians from the standing pose that an action of 1 asks of a hip, a thigh and a knee."""
JUMP_HEIGHT = 0.5
"""Metres that the trunk's centre should reach. It stands at 0.3."""
FRAME_HEIGHT, FRAME_WIDTH = 360, 480

# Columns of MuJoCo's full physics state, whose first is the time.
POSITION, QUATERNION, JOINT_ANGLES = slice(1, 4), slice(4, 8), slice(8, 20)
VELOCITY, ANGULAR_VELOCITY, JOINT_SPEEDS = slice(20, 23), slice(23, 26), slice(26, 38)
QPOS, QVEL = slice(1, 20), slice(20, 38)
# Columns of the sensor data.
TORQUES, FOOT_POSITIONS, FOOT_VELOCITIES = slice(0, 12), slice(12, 24), slice(24, 36)
FOOT_FORCES, KNEE_FORCES, TRUNK_FORCE = slice(36, 40), slice(40, 44), 44

OBSERVED = ("velocity", "angular_velocity", "up", "height", "joint_angles", "joint_speeds", "foot_contact", "command")
"""The entries of `info` that make up an observation, in order."""
OBSERVATION_SIZE = 41


class Quadruped(VectorEnv[Array, Array, Array]):
    """`num_envs` independent robots. A copy's episode depends only on its seed and its actions.

    The `mode` sets the goal, and the reward, between 0 and 1, measures only that goal:

    - `walk`: go straight ahead at 1 m/s.
    - `commands`: hold the forward, sideways and turning speeds that are drawn for each episode.
    - `jump`: lift the trunk high.

    An action is 12 target angles between -1 and 1: hip, thigh and knee of the front left, front right, rear left
    and rear right legs. Zero is the standing pose. A fall terminates the episode. There is no time limit and no
    automatic reset: call `reset(options={"reset_mask": terminated})`.

    Each entry of `info` has one row for each copy:

        position          (3,)    of the trunk in the world, m
        height            ()      of the trunk, m
        velocity          (3,)    of the trunk in its own frame (forward, left, up), m/s
        vertical_speed    ()      of the trunk in the world, m/s
        angular_velocity  (3,)    of the trunk in its own frame (roll, pitch, yaw), rad/s
        up                (3,)    the world's vertical in the trunk's frame; (0, 0, 1) when level
        tilt              ()      of the trunk from level, rad
        joint_angles      (12,)   from the standing pose, rad
        joint_speeds      (12,)   rad/s
        torques           (12,)   mean over the step, N m
        foot_contact      (4,)    bool
        foot_forces       (4,)    normal to the floor, N
        foot_speeds       (4,)    along the floor, m/s
        foot_heights      (4,)    of the soles, m
        knee_contact      (4,)    bool
        trunk_contact     ()      bool
        command           (3,)    forward and sideways speed in m/s, and turning speed in rad/s

    MuJoCo reads sensors before it integrates, so contacts and the feet's values are 0.01 s older than the rest.
    """

    metadata = {"autoreset_mode": AutoresetMode.DISABLED, "render_modes": ["rgb_array"], "render_fps": 50}

    def __init__(self, num_envs: int = 1, mode: Mode = "walk", render_mode: str | None = None) -> None:
        import mujoco.rollout

        if num_envs < 1:
            raise ValueError(f"num_envs must be at least 1, not {num_envs}.")
        if mode not in get_args(Mode):
            raise ValueError(f"mode must be one of {', '.join(get_args(Mode))}, not {mode!r}.")
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be None or 'rgb_array', not {render_mode!r}.")
        self.num_envs, self.mode, self.render_mode = num_envs, mode, render_mode
        self.single_action_space = Box(-1.0, 1.0, (12,), np.float32)
        self.single_observation_space = Box(-np.inf, np.inf, (OBSERVATION_SIZE,), np.float64)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

        self.model = mujoco.MjModel.from_xml_string(XML)
        self.dt = PHYSICS_STEPS * self.model.opt.timestep
        self._data = mujoco.MjData(self.model)  # Scratch space that all copies share.
        self._rollout = mujoco.rollout.Rollout(nthread=0)
        self._renderer: mujoco.Renderer | None = None
        self._standing_pose = self.model.key("stand").qpos[7:].copy()
        self._action_scale = np.tile(JUMP_ACTION_SCALE if mode == "jump" else WALK_ACTION_SCALE, 4)

        self._rngs = [np.random.default_rng() for _ in range(num_envs)]
        self._started = np.zeros(num_envs, dtype=bool)
        self._states = np.zeros((num_envs, 1 + self.model.nq + self.model.nv))
        self._sensors = np.zeros((num_envs, self.model.nsensordata))
        self._commands = np.zeros((num_envs, 3))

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
        info = self._info()
        return _observation(info), info

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        """Advances every copy by 0.02 s. `actions` has shape (num_envs, 12), and is clipped to its bounds."""
        if not self._started.all():
            raise RuntimeError("Reset every copy before the first step.")
        actions = np.asarray(actions, dtype=np.float64)
        if actions.shape != self.action_space.shape or not np.isfinite(actions).all():
            raise ValueError(f"actions must be finite numbers of shape {self.action_space.shape}.")
        targets = self._standing_pose + self._action_scale * actions.clip(-1.0, 1.0)
        states = np.empty((self.num_envs, PHYSICS_STEPS, self._states.shape[1]))
        sensors = np.empty((self.num_envs, PHYSICS_STEPS, self._sensors.shape[1]))
        # Given no warm start, `rollout` zeroes the solver's for each copy, so no copy affects the next.
        self._rollout.rollout(
            [self.model] * self.num_envs,
            [self._data],
            self._states,
            np.repeat(targets[:, None], PHYSICS_STEPS, axis=1),
            nstep=PHYSICS_STEPS,
            state=states,
            sensordata=sensors,
            skip_checks=True,
        )
        self._states[:] = states[:, -1]
        self._sensors[:] = sensors[:, -1]
        self._sensors[:, TORQUES] = sensors[:, :, TORQUES].mean(axis=1)
        info = self._info()
        truncated = np.zeros(self.num_envs, dtype=bool)
        fallen = (info["tilt"] > FALLEN_TILT) | info["trunk_contact"]
        return _observation(info), self._reward(info), fallen, truncated, info

    def render(self) -> tuple[Array, ...] | None:
        """One RGB frame for each copy, from a camera that follows it. None without a `render_mode`."""
        import mujoco

        if self.render_mode is None:
            return None
        if self._renderer is None:
            self._renderer = mujoco.Renderer(self.model, FRAME_HEIGHT, FRAME_WIDTH)
        frames = []
        for state in self._states:
            self._data.qpos[:] = state[QPOS]
            mujoco.mj_forward(self.model, self._data)
            self._renderer.update_scene(self._data, camera="track")
            frames.append(self._renderer.render())
        return tuple(frames)

    def close_extras(self, **kwargs: Any) -> None:
        self._rollout.close()
        if self._renderer is not None:
            self._renderer.close()

    def _reset_copy(self, index: int) -> None:
        """Puts one robot just above the floor, near its standing pose."""
        import mujoco

        rng, data = self._rngs[index], self._data
        mujoco.mj_resetDataKeyframe(self.model, data, self.model.key("stand").id)
        data.qpos[2] += 0.01
        data.qpos[7:] += rng.uniform(-0.05, 0.05, 12)
        data.qvel[:] = rng.uniform(-0.1, 0.1, self.model.nv)
        data.ctrl[:] = self._standing_pose
        mujoco.mj_forward(self.model, data)
        self._states[index, 0] = 0.0
        self._states[index, QPOS] = data.qpos
        self._states[index, QVEL] = data.qvel
        self._sensors[index] = data.sensordata
        if self.mode == "walk":
            self._commands[index] = WALK_COMMAND
        elif self.mode == "commands":
            self._commands[index] = rng.uniform(COMMAND_LOW, COMMAND_HIGH)
        self._started[index] = True

    def _info(self) -> Info:
        # Copies, so that later steps and resets leave the caller's arrays alone.
        states, sensors = self._states.copy(), self._sensors.copy()
        rotation = _rotation_matrices(states[:, QUATERNION])
        foot_velocities = sensors[:, FOOT_VELOCITIES].reshape(-1, 4, 3)
        return {
            "position": states[:, POSITION],
            "height": states[:, POSITION][:, 2],
            "velocity": (rotation * states[:, VELOCITY, None]).sum(axis=1),
            "vertical_speed": states[:, VELOCITY][:, 2],
            "angular_velocity": states[:, ANGULAR_VELOCITY],
            "up": rotation[:, 2],
            "tilt": np.arccos(rotation[:, 2, 2].clip(-1.0, 1.0)),
            "joint_angles": states[:, JOINT_ANGLES] - self._standing_pose,
            "joint_speeds": states[:, JOINT_SPEEDS],
            "torques": sensors[:, TORQUES],
            "foot_contact": sensors[:, FOOT_FORCES] > CONTACT_FORCE,
            "foot_forces": sensors[:, FOOT_FORCES],
            "foot_speeds": np.hypot(foot_velocities[..., 0], foot_velocities[..., 1]),
            "foot_heights": sensors[:, FOOT_POSITIONS][:, 2::3] - FOOT_RADIUS,
            "knee_contact": sensors[:, KNEE_FORCES] > CONTACT_FORCE,
            "trunk_contact": sensors[:, TRUNK_FORCE] > CONTACT_FORCE,
            "command": self._commands.copy(),
        }

    def _reward(self, info: Info) -> Array:
        if self.mode == "jump":
            return (info["height"] / JUMP_HEIGHT).clip(0.0, 1.0) ** 4
        speed_error = np.linalg.norm(info["velocity"][:, :2] - info["command"][:, :2], axis=1)
        turn_error = np.abs(info["angular_velocity"][:, 2] - info["command"][:, 2])
        return np.exp(-2.0 * speed_error - 0.5 * turn_error)


def _observation(info: Info) -> Array:
    return np.column_stack([info[name] for name in OBSERVED])


def _rotation_matrices(quaternions: Array) -> Array:
    """Shape (n, 3, 3), taking the trunk's frame to the world's, from unit quaternions (w, x, y, z) of shape (n, 4)."""
    import mujoco

    matrices = np.empty((len(quaternions), 9))
    for matrix, quaternion in zip(matrices, quaternions, strict=True):
        mujoco.mju_quat2Mat(matrix, quaternion)  # Faster than NumPy's many small operations, at our batch sizes.
    return matrices.reshape(-1, 3, 3)
