"""Scales the friction, masses, motors and damping of a running MuJoCo simulator."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.sim.vec_env import VecEnv, VecEnvWrapper

_ARRAYS = {
    "friction": ("geom_friction", "pair_friction"),
    "mass": ("body_mass", "body_inertia", "body_subtreemass"),
    "motor": ("actuator_gainprm", "actuator_biasprm", "actuator_forcerange"),
    "damping": ("dof_damping",),
}
WITH_MUJOCO = "Use a metaworld/ or mujoco/ task, or an environment that has MuJoCo's `model` and `data`."
PARAMETERS = tuple(_ARRAYS)


def mujoco_of(sim: Simulator) -> tuple[Any, Any] | None:
    """The environment's `MjModel` and `MjData`, if it has them in this process."""
    env = getattr(getattr(sim, "env", None), "unwrapped", None)
    model, data = getattr(env, "model", None), getattr(env, "data", None)
    return (model, data) if type(model).__name__ == "MjModel" and data is not None else None


class Physics:
    """Sets a simulator's physics relative to its original values. `mujoco_of` must find a model in it."""

    def __init__(self, sim: Simulator) -> None:
        found = mujoco_of(sim)
        assert found, "The caller refuses tasks without a MuJoCo model."
        import mujoco

        self._model = found[0]
        self._muscles = np.flatnonzero(self._model.actuator_gaintype == mujoco.mjtGain.mjGAIN_MUSCLE)
        self._nominal = {array: getattr(self._model, array).copy() for arrays in _ARRAYS.values() for array in arrays}

    def set(self, friction: float = 1.0, mass: float = 1.0, motor: float = 1.0, damping: float = 1.0) -> None:
        """Each is a multiple of the model's own value, for every geom, body, actuator or joint."""
        for arrays, factor in zip(_ARRAYS.values(), (friction, mass, motor, damping), strict=True):
            for array in arrays:
                getattr(self._model, array)[:] = self._nominal[array] * factor
        for array in ("actuator_gainprm", "actuator_biasprm"):
            self._keep_muscles_shape(array, motor)

    def _keep_muscles_shape(self, array: str, motor: float) -> None:
        """Most of a muscle's parameters are lengths and ratios. Its peak force is given, or else follows a scale."""
        values, nominal = getattr(self._model, array), self._nominal[array]
        for muscle in self._muscles:
            values[muscle] = nominal[muscle]
            values[muscle, 2 if nominal[muscle, 2] >= 0 else 3] *= motor


class RandomPhysics(VecEnvWrapper):
    """Gives each episode its own physics. `draw` turns an episode's seed into the arguments of `Physics.set`."""

    def __init__(self, env: VecEnv, draw: Callable[[int], Mapping[str, float]]) -> None:
        super().__init__(env)
        self._physics, self._draw = [Physics(sim) for sim in env.sims], draw

    def reset(self, copies: Array, seeds: Array) -> None:
        for copy, seed in zip(copies.tolist(), seeds.tolist(), strict=True):
            self._physics[copy].set(**self._draw(seed))
        self.env.reset(copies, seeds)
