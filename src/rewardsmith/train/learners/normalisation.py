"""Running means and variances, and the map that standardises a network's input with them.

The policy file holds the same map.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.records.policy import Policy, with_features
from rewardsmith.records.task import ActionInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.train.learner import Snapshot

# Keeps a value that barely moves, such as an untouched object's height, from being blown up into noise.
OBS_VARIANCE_FLOOR = 1e-3


class RunningMeanStd:
    """A running mean and variance."""

    def __init__(self, size: int) -> None:
        self.count, self.mean, self.var = 0.0, np.zeros(size), np.ones(size)

    def add(self, batch: Array) -> None:
        share = len(batch) / (self.count + len(batch))
        gap = batch.mean(axis=0) - self.mean
        self.var = (1 - share) * (self.var + share * gap**2) + share * batch.var(axis=0)
        self.mean = self.mean + share * gap
        self.count += len(batch)


def snapshot_of(arrays: list[Array], moments: list[RunningMeanStd], rng: np.random.Generator) -> Snapshot:
    return {"arrays": arrays, "moments": [vars(each) for each in moments], "rng": rng.bit_generator.state}


def restore_into(arrays: list[Array], moments: list[RunningMeanStd], rng: np.random.Generator, state: Snapshot) -> None:
    for array, saved in zip(arrays, state["arrays"], strict=True):
        array[...] = saved
    for each, saved in zip(moments, state["moments"], strict=True):
        vars(each).update(saved)
    rng.bit_generator.state = state["rng"]


class ObsNormalizer:
    """Standardises observations. `update` gathers statistics, which take effect at the next `apply`."""

    def __init__(self, size: int, features: dict[str, Array], normalise: bool, start: Policy | None) -> None:
        """`features` are those of `with_features`, and each standardised input's `obs_gain`.

        A policy to `start` from brings its own features and statistics.
        """
        self.features = (
            {k: v for k, v in start.arrays.items() if k.startswith(("feature_", "obs_gain"))} if start else features
        )
        self.size = with_features(np.zeros((1, size)), self.features).shape[1]
        self.stats, self._normalise, self._clip = RunningMeanStd(self.size), normalise, 10.0 if normalise else 1e30
        if start:
            self.stats.count, self.stats.mean = start.about["obs_count"], start.arrays["obs_mean"]
            plain_std = start.arrays["obs_std"] * self.features.get("obs_gain", 1.0)
            self.stats.var = np.maximum(plain_std**2 - OBS_VARIANCE_FLOOR * normalise, 0)
        self._features32 = {name: array.astype(np.float32) for name, array in self.features.items()}
        self.apply()

    def update(self, obs: Array) -> None:
        if self._normalise:
            self.stats.add(with_features(obs, self.features))

    def apply(self) -> None:
        """From now on, standardises by all the observations so far."""
        self._mean, self._std = self.stats.mean, np.sqrt(self.stats.var + OBS_VARIANCE_FLOOR * self._normalise)
        self._std /= self.features.get("obs_gain", 1.0)
        self._shift, self._scale = self._mean.astype(np.float32), (1 / self._std).astype(np.float32)

    def __call__(self, obs: Array) -> Array:
        x = with_features(obs.astype(np.float32, copy=False), self._features32) - self._shift
        x *= self._scale
        return x.clip(-self._clip, self._clip, out=x)

    def policy(self, arrays: Mapping[str, Array], action: ActionInfo, job: TrainJob, **about: Any) -> Policy:
        """A copy of an actor's `arrays`, behind this map."""
        arrays = {**arrays, **self.features, "obs_mean": self._mean, "obs_std": self._std}
        about |= {"obs_clip": self._clip, "obs_count": self.stats.count, "own_observation": job.own_observation}
        about |= {"action_kind": action.kind, "action_shape": action.shape}
        return Policy({name: array.copy() for name, array in arrays.items()}, about)


def hidden_of(start: Policy | None, usual: tuple[int, ...]) -> tuple[int, ...]:
    """An inherited actor keeps its widths."""
    return tuple(len(start.arrays[f"actor.{i}.bias"]) for i in range(start.about["layers"] - 1)) if start else usual
