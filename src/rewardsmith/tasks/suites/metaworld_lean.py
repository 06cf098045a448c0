"""Steps a Meta-World environment's own MuJoCo model, without the Python that surrounds it in the package.

Left out are the reference reward (until `outcome` asks for it), the dynamics pass after each step, of which
only positions are read, and the 100 steps in which every reset settles the hand.
"""

import math
from functools import cache
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import mujoco
import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.task import Task

_INTEGRATION = mujoco.mjtState.mjSTATE_INTEGRATION
_ABSENT = np.zeros(7)
"""The position and turn of a second object, where there is none."""


class LeanMetaWorld(Simulator):
    outcome_every = 16

    def __init__(self, task: Task, render: bool = False, cache_reset: bool = True) -> None:
        super().__init__(task, render)
        env = self._sawyer = self.env.unwrapped
        self._model, self._data = env.model, env.data
        places = np.arange(42)  # The observation, then the one field that is not in it: the fingertips' centre.
        fields = dict(task.fields)
        self._force = fields.pop("contact_force", None)
        self._columns = np.concatenate([places[slice(39, 42) if f.get else f.obs] for f in fields.values()], None)
        self._low = np.append(env.observation_space.low, [-np.inf] * 3)
        self._high = np.append(env.observation_space.high, [np.inf] * 3)
        self._nearest, self._furthest = env.mocap_low, env.mocap_high
        self._mocap, self._ctrl = env.data.mocap_pos[0], env.data.ctrl
        self._hand, self._left, self._right = (env.data.body(n).xpos for n in ("hand", "leftclaw", "rightclaw"))
        self._tips = [env.data.site(name).xpos for name in ("leftEndEffector", "rightEndEffector")]
        env._get_quat_objects = _with_plain_rotation(env._get_quat_objects)
        site = cache(lambda name: env.data.site(name).xpos)
        env._get_site_pos = lambda name: site(name).copy()
        env.touching_object = self._touching
        self._pads = [env.data.geom(name).id for name in ("leftpad_geom", "rightpad_geom")]
        self._action = np.zeros(4, np.float32)
        self._held: list[float] = []
        if cache_reset:
            self._cache_settled_hand()

    def _cache_settled_hand(self) -> None:
        env, model, data = self._sawyer, self._model, self._data
        settled = np.empty(mujoco.mj_stateSize(model, _INTEGRATION))
        # One substep before the end: positions lag the state by that much when the package reads them.
        mujoco.mj_resetData(model, data)
        env._reset_hand(49)
        mujoco.mj_step(model, data, env.frame_skip - 1)
        mujoco.mj_getState(model, data, settled, _INTEGRATION)

        def reset_hand() -> None:
            mujoco.mj_setState(model, data, settled, _INTEGRATION)
            mujoco.mj_step(model, data)
            env.init_tcp = env.tcp_center

        env._reset_hand = reset_hand

    def reset(self, seed: int) -> Array:
        self.obs, _ = self.env.reset(seed=seed)
        self.steps = 0
        return self._row_of(np.concatenate((self.obs, self._sawyer.tcp_center)))

    def _row_of(self, whole: Array) -> Array:
        row = whole.take(self._columns)
        return np.append(row, self._force.read(None, {}, self.env)) if self._force else row

    def step(self, action: Array) -> tuple[Array, bool, bool]:
        # On arrays this small each NumPy call is mostly overhead, so they are few.
        env = self._sawyer
        if (listed := action.tolist()) != self._held:
            self._held, self._action = listed, action.astype(np.float32)
            self._move = (self._action[:3] * env.action_scale).astype(np.float64)
            self._grip = np.array((self._action[3], -self._action[3]), np.float64)
        np.minimum(np.maximum(self._mocap + self._move, self._nearest), self._furthest, out=self._mocap)
        self._ctrl[:] = self._grip
        mujoco.mj_step(self._model, self._data, env.frame_skip)
        if self._force:
            mujoco.mj_rnePostConstraint(self._model, self._data)
        mujoco.mj_kinematics(self._model, self._data)

        opening = (min(math.dist(self._left.tolist(), self._right.tolist()) / 0.1, 1.0),)
        at, turned = env._get_pos_objects(), env._get_quat_objects()
        things = (at, turned, _ABSENT) if len(at) == 3 else (at[:3], turned[:4], at[3:], turned[4:])
        tips = (self._tips[0] + self._tips[1]) / 2
        whole = np.concatenate((self._hand, opening, *things, self.obs[:18], env._target_pos, tips))
        whole = np.minimum(np.maximum(whole, self._low), self._high)
        self.obs = whole[:39]
        self.steps = env.curr_path_length = self.steps + 1
        return self._row_of(whole), False, self.steps >= self.episode_steps

    def observation(self) -> Array:
        return self.obs

    def outcome(self) -> tuple[float, bool]:
        # Some rewards read contact forces. The pass that finds them must not move the solver's starting
        # point, or asking for an outcome would change the episode.
        start = self._data.qacc_warmstart.copy()
        mujoco.mj_forward(self._model, self._data)
        self._data.qacc_warmstart[:] = start
        reward, info = self._sawyer.evaluate_state(self.obs.copy(), self._action)
        return float(reward), bool(info["success"])

    def _touching(self, geom: int) -> bool:
        """Whether both pads press on it. The package's loop over the contacts costs as much as two steps."""
        contact = self._data.contact
        pairs, forces = contact.geom, self._data.efc_force[contact.efc_address]
        return all(forces[(pairs == geom).any(axis=1) & (pairs == pad).any(axis=1)].sum() > 0 for pad in self._pads)

    def render(self) -> Array:
        mujoco.mj_camlight(self._model, self._data)
        return super().render()


def _with_plain_rotation(method: Any) -> Any:
    """`method`, with SciPy's `Rotation`, which costs more than the physics, swapped for `_quaternion`."""
    rotation = SimpleNamespace(from_matrix=lambda matrix: SimpleNamespace(as_quat=lambda: _quaternion(matrix)))
    function = FunctionType(method.__code__, method.__globals__ | {"Rotation": rotation})
    return MethodType(function, method.__self__)


def _quaternion(matrix: Array) -> Array:
    """(x, y, z, w) with SciPy's sign: the largest component is positive."""
    quat = np.empty(4)
    mujoco.mju_mat2Quat(quat, matrix.ravel())
    w, x, y, z = quat.tolist()
    sign = math.copysign(1.0, max(x, y, z, w, key=abs))
    return np.array((sign * x, sign * y, sign * z, sign * w))
