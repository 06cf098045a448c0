"""Converts between `Trainer.weights` and a `Policy`, whose actor runs in NumPy like that of any built-in learner."""

import numpy as np

from rewardsmith.device.options import RslRlOptions
from rewardsmith.records.arrays import Array
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import ActionInfo
from rewardsmith.tasks.sim.rollout import finite_action_bounds

_TRAINING_STATE = "critic.rsl_rl."
"""The prefix of the weights that only a warm start reads: the critic's, the normalisers' and the action noise."""
_NORMALISER_EPSILON = 0.01
"""What rsl_rl adds to the observations' standard deviation."""
_NO_CLIPPING = 1e30


def to_policy(weights: dict[str, Array], action: ActionInfo, options: RslRlOptions) -> Policy:
    layers = len(options.hidden) + 1
    actor_names = _actor_names(layers)
    low, high = finite_action_bounds(action)
    arrays = {
        **{ours: np.ascontiguousarray(weights[theirs].T) for theirs, ours in actor_names.items()},
        **{_TRAINING_STATE + name: array for name, array in weights.items() if name not in actor_names},
        "obs_mean": weights["actor.obs_normalizer._mean"][0],
        "obs_std": weights["actor.obs_normalizer._std"][0] + _NORMALISER_EPSILON,
        "action_low": low,
        "action_high": high,
        "action_shift": (low + high) / 2,
        "action_scale": (high - low) / 2,
    }
    about = {
        "layers": layers,
        "activation": options.activation,
        "obs_clip": _NO_CLIPPING,
        "hold": options.action_repeat,
        "action_kind": "box",
        "action_shape": action.shape,
        "own_observation": False,
    }
    return Policy(arrays, about)


def to_weights(policy: Policy) -> dict[str, Array]:
    """The inverse of `to_policy`."""
    arrays = policy.arrays
    actor = {theirs: arrays[ours].T for theirs, ours in _actor_names(policy.about["layers"]).items()}
    rest = {name.removeprefix(_TRAINING_STATE): arrays[name] for name in arrays if name.startswith(_TRAINING_STATE)}
    return actor | rest


def _actor_names(layers: int) -> dict[str, str]:
    """Our name for each of the actor's arrays, by rsl_rl's. It numbers the activations too."""
    return {f"actor.mlp.{2 * at}.{kind}": f"actor.{at}.{kind}" for at in range(layers) for kind in ("weight", "bias")}
