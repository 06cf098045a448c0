"""An Assistax task as a Gymnasium environment. It runs in the suite's interpreter, and exports carry a copy."""

from functools import cache
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np

# By task: the tool's body, and the site on it that does the work.
_TOOLS = {
    "scratchitch": ("scratcher", "scratcher_point"),
    "bedbathing": ("wiper", "wiper_centre"),
    "armmanipulation": ("hook", "platform_center"),
}
_ROBOT_JOINTS = [f"joint{number}" for number in range(1, 8)]
_HUMAN_JOINTS = ["right_shoulder1", "right_shoulder2", "right_elbow"]


@cache
def _compiled(name: str) -> tuple[Any, Any, Any]:
    """The suite's environment, and its reset and step. Each gives the state, and what only the suite can read."""
    jax = import_module("jax")
    suite = import_module("assistax").make(name, backend="mjx", het_reward=False, auto_reset=False)
    base = suite.env.unwrapped

    def seen(state: Any) -> Any:
        physics, extra = state.pipeline_state, {}
        if name == "scratchitch":
            extra = {"itch_pos": base._get_scratch_xpos(physics, state.info)}
        elif name == "bedbathing":
            dirty = state.info["contact_vector"]
            extra = {"spot_pos": base.get_targets(physics, dirty)[0], "spots_left": dirty.sum()}
        # Weakly typed values would make the second step compile again.
        return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), state), suite.get_obs(state)["robot"], extra

    def reset(seed: Any) -> Any:
        return seen(suite.reset(jax.random.PRNGKey(seed))[1])

    def step(state: Any, action: Any) -> Any:
        # Only the optional tremor draws from the key.
        actions = {"robot": action, "human": np.zeros(len(_HUMAN_JOINTS), np.float32)}
        return seen(suite.step_env(jax.random.PRNGKey(0), state, actions)[1])

    return suite, jax.jit(reset), jax.jit(step)


class Assisted(gymnasium.Env[Any, Any]):
    """The agent is the robot, with the suite's observation and reward. The person's action is always zero."""

    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, name: str, render_mode: str | None = None) -> None:
        suite, self._reset, self._step = _compiled(name)
        self._name, self._base, self.render_mode = name, suite.env.unwrapped, render_mode
        model = self._model = self._base.sys.mj_model
        self._tool, self._tip = model.body(_TOOLS[name][0]).id, model.site(_TOOLS[name][1]).id
        self._arm = [model.body(f"right_{part}_arm").id for part in ("upper", "lower")]
        self._robot_angles = [model.joint(joint).qposadr[0] for joint in _ROBOT_JOINTS]
        self._robot_rates = [model.joint(joint).dofadr[0] for joint in _ROBOT_JOINTS]
        self._human_angles = [model.joint(joint).qposadr[0] for joint in _HUMAN_JOINTS]
        self._on_tool = model.geom_bodyid == self._tool
        self._on_human = model.body_rootid[model.geom_bodyid] == model.body_rootid[self._arm[0]]
        self._renderer: Any = None
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, suite.agent_obs_mapping["robot"].shape)
        self.action_space = gymnasium.spaces.Box(-1.0, 1.0, (len(_ROBOT_JOINTS),))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.state, obs, extra = self._reset(np.uint32(self.np_random.integers(2**32) if seed is None else seed))
        return np.array(obs), self._fields(extra, None)

    def step(self, action: Any) -> Any:
        before = np.asarray(self.state.pipeline_state.site_xpos)[self._tip]
        self.state, obs, extra = self._step(self.state, np.asarray(action, np.float32))
        truncated = bool(self.state.info["truncation"])
        terminated = bool(self.state.done) and not truncated
        return np.array(obs), float(self.state.reward), terminated, truncated, self._fields(extra, before)

    def _fields(self, extra: dict[str, Any], before: Any) -> dict[str, Any]:
        physics = self.state.pipeline_state
        sites, bodies, angles = np.asarray(physics.site_xpos), np.asarray(physics.xpos), np.asarray(physics.qpos)
        tip = sites[self._tip]
        fields = {name: np.asarray(value) for name, value in extra.items()} | {
            "tool_pos": tip,
            "tool_quat": np.asarray(physics.xquat)[self._tool],
            "tool_velocity": np.zeros(3) if before is None else (tip - before) / self._seconds_per_step(),
            "contact_force": self._contact_force(physics),
            "shoulder_pos": bodies[self._arm[0]],
            "elbow_pos": bodies[self._arm[1]],
            "joint_angles": angles[self._robot_angles],
            "joint_velocities": np.asarray(physics.qvel)[self._robot_rates],
            "human_joint_angles": angles[self._human_angles],
        }
        if self._name == "armmanipulation":
            fields |= {"forearm_pos": sites[self._base.hook_target_site], "goal_pos": sites[self._base.arm_target_site]}
        return fields

    def _seconds_per_step(self) -> float:
        return float(np.asarray(self._base.sys.opt.timestep)) * self._base._n_frames

    def _contact_force(self, physics: Any) -> float:
        """The normal forces of all contacts between the tool and the person. A pyramid's edges add up to one."""
        contact, forces = physics.contact, np.asarray(physics.efc_force)
        pairs = np.asarray(contact.geom)
        touching = np.flatnonzero(self._on_tool[pairs].any(axis=1) & self._on_human[pairs].any(axis=1))
        edges = zip(contact.efc_address[touching], np.maximum(1, 2 * (contact.dim[touching] - 1)), strict=True)
        return float(sum(forces[first : first + count].sum() for first, count in edges))

    def render(self) -> Any:
        mujoco = import_module("mujoco")
        if self._renderer is None:
            self._renderer, self._shown = mujoco.Renderer(self._model, 240, 320), mujoco.MjData(self._model)
        self._shown.qpos[:] = self.state.pipeline_state.qpos
        mujoco.mj_kinematics(self._model, self._shown)
        mujoco.mj_comPos(self._model, self._shown)
        mujoco.mj_camlight(self._model, self._shown)
        if self._name == "scratchitch":
            itch = self._base._get_scratch_xpos(self.state.pipeline_state, self.state.info)
            self._shown.geom_xpos[[self._base.human_uarm_target_idx, self._base.human_larm_target_idx]] = itch
        self._renderer.update_scene(self._shown, "default")
        self._renderer.scene.flags[[mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION]] = 0
        return self._renderer.render()

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
