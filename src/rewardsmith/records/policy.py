"""A trained policy: weights and frozen normaliser together. It acts with NumPy alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


def with_features(obs: Any, arrays: Mapping[str, Any]) -> Any:
    """The observations and, if there are any, differences between positions: plain, and magnified near zero."""
    if "feature_weight" not in arrays:
        return obs
    gaps = obs @ arrays["feature_weight"] + arrays["feature_bias"]
    return np.concatenate([obs, gaps, np.tanh(gaps)], axis=1)


@dataclass(frozen=True)
class Policy:
    """The contents of a policy file, as `Store.get_arrays` gives them."""

    arrays: Mapping[str, Any]
    """`obs_mean`, `obs_std`, `actor.<layer>.weight` and `.bias`, `action_low`, `action_high`, and for Box
    actions `action_shift` and `action_scale`. With `feature_weight` and `feature_bias`, see `with_features`.
    A learner may add what it needs to resume."""
    about: Mapping[str, Any]
    """`hold` (the action repeat), `obs_clip`, `layers`, `action_kind`, `action_shape`, and `own_observation`.
    `observed` names what follows the environment's flat observation in its input, in order, if anything does.
    Hidden layers use tanh unless `activation` is `relu`. If it is `squashed`, the output is the means, which pass
    through tanh, and then the log-deviations."""

    @property
    def kind(self) -> str:
        """What acts on the file. `act` serves `mlp`."""
        return str(self.about.get("kind", "mpc" if "planner" in self.about else "mlp"))

    @property
    def action_repeat(self) -> int:
        """For how many simulator steps each action is meant to be repeated."""
        return int(self.about["hold"])

    @property
    def observed(self) -> tuple[str, ...]:
        """The running fields, `prev_action` or `step` that its input holds after the environment's observation."""
        return tuple(self.about.get("observed", ()))

    def check(self) -> None:
        """Raises ValueError for anything that `act` would ignore."""
        known = {f"actor.{layer}.{part}" for layer in range(self.about.get("layers", 0)) for part in ("weight", "bias")}
        unknown = [f"the kind {self.kind!r}"] * (self.kind != "mlp")
        unknown += [f"the array {name!r}" for name in self.arrays if name.startswith("actor.") and name not in known]
        if self.about.get("activation", "tanh") not in ("tanh", "relu"):
            unknown.append(f"the activation {self.about['activation']!r}")
        if unknown:
            raise ValueError(f"A plain perceptron cannot act on {unknown[0]}. Give the policy a `kind` of its own.")

    def act(self, observations: Any) -> Any:
        """The most likely action for each flat observation: (batch, observation) to (batch, action)."""
        self.check()
        arrays, clip = self.arrays, self.about["obs_clip"]
        x = np.clip(
            (with_features(np.asarray(observations), arrays) - arrays["obs_mean"]) / arrays["obs_std"], -clip, clip
        )
        for layer in range(self.about["layers"]):
            if layer:
                x = np.maximum(x, 0) if self.about.get("activation") == "relu" else np.tanh(x)
            x = x @ arrays[f"actor.{layer}.weight"] + arrays[f"actor.{layer}.bias"]
        low, high = arrays["action_low"], arrays["action_high"]
        if self.about.get("squashed"):
            x = np.tanh(x[:, : len(low)])
        if self.about["action_kind"] == "box":
            return np.clip(arrays["action_shift"] + arrays["action_scale"] * x, low, high)
        logits = np.split(x, np.cumsum(high - low + 1).astype(int)[:-1], axis=1)
        return low + np.stack([choice.argmax(axis=1) for choice in logits], axis=1)
