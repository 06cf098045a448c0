"""What a network is given: the observation and features of it, standardised. The policy file holds the same map."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.records.policy import Policy, with_features
from rewardsmith.records.task import ActionInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.train.learners.moments import OBS_VARIANCE_FLOOR, Moments


class Inputs:
    def __init__(self, size: int, features: dict[str, Array], normalise: bool, start: Policy | None) -> None:
        """`features` are those of `with_features`, and each standardised input's `obs_gain`.

        A policy to `start` from brings its own features and statistics.
        """
        self.features = (
            {k: v for k, v in start.arrays.items() if k.startswith(("feature_", "obs_gain"))} if start else features
        )
        self.size = with_features(np.zeros((1, size)), self.features).shape[1]
        self.moments, self._normalise, self._clip = Moments(self.size), normalise, 10.0 if normalise else 1e30
        if start:
            self.moments.count, self.moments.mean = start.about["obs_count"], start.arrays["obs_mean"]
            plain_std = start.arrays["obs_std"] * self.features.get("obs_gain", 1.0)
            self.moments.var = np.maximum(plain_std**2 - OBS_VARIANCE_FLOOR * normalise, 0)
        self._features32 = {name: array.astype(np.float32) for name, array in self.features.items()}
        self.adopt()

    def notice(self, obs: Array) -> None:
        if self._normalise:
            self.moments.add(with_features(obs, self.features))

    def adopt(self) -> None:
        """From now on, standardises by all that it has noticed."""
        self._mean, self._std = self.moments.mean, np.sqrt(self.moments.var + OBS_VARIANCE_FLOOR * self._normalise)
        self._std /= self.features.get("obs_gain", 1.0)
        self._shift, self._scale = self._mean.astype(np.float32), (1 / self._std).astype(np.float32)

    def __call__(self, obs: Array) -> Array:
        x = with_features(obs.astype(np.float32, copy=False), self._features32) - self._shift
        x *= self._scale
        return x.clip(-self._clip, self._clip, out=x)

    def policy(self, arrays: Mapping[str, Array], action: ActionInfo, job: TrainJob, **about: Any) -> Policy:
        """A copy of an actor's `arrays`, behind this map."""
        arrays = {**arrays, **self.features, "obs_mean": self._mean, "obs_std": self._std}
        about |= {"obs_clip": self._clip, "obs_count": self.moments.count, "own_observation": job.own_observation}
        about |= {"action_kind": action.kind, "action_shape": action.shape}
        return Policy({name: array.copy() for name, array in arrays.items()}, about)


def hidden_of(start: Policy | None, usual: tuple[int, ...]) -> tuple[int, ...]:
    """An inherited actor keeps its widths."""
    return tuple(len(start.arrays[f"actor.{i}.bias"]) for i in range(start.about["layers"] - 1)) if start else usual
