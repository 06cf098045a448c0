"""What PPO and SAC share, in NumPy: small perceptrons with written-out gradients, Adam, and the running statistics
that standardise inputs.
"""

import math
from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator

from rewardsmith.records.arrays import Array
from rewardsmith.records.policy import Policy, with_features
from rewardsmith.records.task import ActionInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.train.learner import Snapshot


class Adam:
    """Descends one flat vector, in place."""

    def __init__(self, flat: Array, rate: float, eps: float = 1e-8) -> None:
        self.flat, self.rate, self.eps = flat, rate, eps
        self.mean, self.square, self.steps = np.zeros_like(flat), np.zeros_like(flat), np.zeros(())

    def descend(self, grad: Array) -> None:
        """Overwrites `grad`, because fresh arrays of this size cost more than the sums."""
        self.steps += 1
        grad += 1e-15  # Or the moments of a dead unit decay into subnormal numbers, which are slow.
        # Both moments are kept without their factor of 1 - beta, which joins the correction for bias.
        self.mean *= 0.9
        self.mean += grad
        self.square *= 0.999
        self.square += np.square(grad, out=grad)
        first, second = 0.1 / (1 - 0.9 ** int(self.steps)), math.sqrt(0.001 / (1 - 0.999 ** int(self.steps)))
        step = np.sqrt(self.square, out=grad)
        step += self.eps / second
        np.divide(self.mean, step, out=step)
        step *= self.rate * first / second
        self.flat -= step

    @property
    def state(self) -> list[Array]:
        return [self.flat, self.mean, self.square, self.steps]


@cache
def _zeros(shape: tuple[int, ...]) -> Array:
    """NumPy compares with an array several times faster than with a number."""
    return np.zeros(shape, np.float32)


class Network:
    """A perceptron, or with `copies` a stack of them. Weights and gradients are views of two flat vectors.

    With `norm`, each hidden layer is divided by its root mean square: LayerNorm without the centring and the gains.
    """

    def __init__(
        self,
        sizes: tuple[int, ...],
        rng: Generator,
        copies: tuple[int, ...] = (),
        activation: str = "relu",
        norm: bool = False,
    ) -> None:
        layers = [
            rng.uniform(-1, 1, (*copies, rows, outputs)) / math.sqrt(inputs)
            for inputs, outputs in pairwise(sizes)
            for rows in (inputs, 1)
        ]
        self.flat = np.concatenate(layers, axis=None, dtype=np.float32)
        self.grad = np.zeros_like(self.flat)
        ends = np.cumsum([layer.size for layer in layers])[:-1]
        values, grads = (
            [part.reshape(layer.shape) for part, layer in zip(np.split(flat, ends), layers, strict=True)]
            for flat in (self.flat, self.grad)
        )
        self.weights, self.biases = values[::2], values[1::2]
        self.weight_grads, self.bias_grads = grads[::2], grads[1::2]
        self._relu, self._norm = activation == "relu", norm

    def __call__(self, x: Array) -> Array:
        """Remembers what `backward` needs, until the next call. It makes few arrays, so that they stay in the cache."""
        self._inputs, self._normalised = [x], []
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            z = x @ weight
            z += bias
            if self._norm:
                scale = 1 / np.sqrt(np.vecdot(z, z)[..., None] / z.shape[-1] + 1e-6)
                z *= scale
                self._normalised.append((z, scale))
            out = None if self._norm else z
            x = np.maximum(z, _zeros(z.shape[-2:]), out=out) if self._relu else np.tanh(z, out=out)
            self._inputs.append(x)
        return x @ self.weights[-1] + self.biases[-1]

    def backward(self, grad: Array, fill: bool = True) -> Array:
        """From the loss's gradient in the last output, gives that in the first layer's sums, and fills `grad`.

        It overwrites what that call remembered.
        """
        ones = np.ones((1, grad.shape[-2]), np.float32)
        for layer in reversed(range(len(self.weights))):
            hidden = self._inputs[layer]
            if fill:
                np.matmul(hidden.mT, grad, out=self.weight_grads[layer])
                np.matmul(ones, grad, out=self.bias_grads[layer])
            if layer:
                slope = hidden > _zeros(hidden.shape[-2:]) if self._relu else 1 - hidden * hidden
                grad = (np.multiply if grad.shape[-1] == 1 else np.matmul)(grad, self.weights[layer].mT, out=hidden)
                grad *= slope
                if self._norm:
                    z, scale = self._normalised[layer - 1]
                    z *= np.vecdot(grad, z)[..., None] / z.shape[-1]
                    grad -= z
                    grad *= scale
        return grad

    def arrays(self, name: str) -> dict[str, Array]:
        """Views of the weights, as a policy file names them."""
        arrays = {f"{name}.{layer}.weight": weight for layer, weight in enumerate(self.weights)}
        return arrays | {f"{name}.{layer}.bias": bias[0] for layer, bias in enumerate(self.biases)}

    def load(self, name: str, arrays: Mapping[str, Array]) -> None:
        for key, array in self.arrays(name).items():
            array[:] = arrays[key]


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
