"""Small perceptrons and Adam, in NumPy.

At this size a framework's overhead costs several times the arithmetic. So the gradients are written out, which
tests hold to autograd's, and every large intermediate array is allocated once.
"""

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from rewardsmith.records.arrays import Array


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
        self._relu, self._norm, self._shapes = activation == "relu", norm, [(copies, size) for size in sizes[1:-1]]
        self._scratch: dict[int, list[Array]] = {}

    def __call__(self, x: Array) -> Array:
        """Remembers what `backward` needs, until the next call."""
        if len(x) not in self._scratch:
            self._scratch[len(x)] = [np.zeros((5, *copies, len(x), size), np.float32) for copies, size in self._shapes]
        self._layers, self._inputs, self._scales = self._scratch[len(x)], [x], []
        for weight, bias, (z, hidden, _, _, zeros) in zip(self.weights, self.biases, self._layers, strict=False):
            np.matmul(x, weight, out=z)
            z += bias
            if self._norm:
                self._scales.append((np.vecdot(z, z)[..., None] / z.shape[-1] + 1e-6) ** -0.5)
                z *= self._scales[-1]
            # NumPy takes the maximum with an array several times faster than with a number.
            x = np.maximum(z, zeros, out=hidden) if self._relu else np.tanh(z, out=hidden)
            self._inputs.append(x)
        return x @ self.weights[-1] + self.biases[-1]

    def backward(self, grad: Array, fill: bool = True) -> Array:
        """From the loss's gradient in the last output, gives that in the first layer's sums, and fills `grad`."""
        ones = np.ones((1, grad.shape[-2]), np.float32)
        for layer in reversed(range(len(self.weights))):
            if fill:
                np.matmul(self._inputs[layer].mT, grad, out=self.weight_grads[layer])
                np.matmul(ones, grad, out=self.bias_grads[layer])
            if layer:
                z, hidden, before, spare, zeros = self._layers[layer - 1]
                grad = (np.multiply if grad.shape[-1] == 1 else np.matmul)(grad, self.weights[layer].mT, out=before)
                grad *= np.greater(z, zeros) if self._relu else np.subtract(1, np.square(hidden, out=spare), out=spare)
                if self._norm:
                    grad -= np.multiply(z, np.vecdot(grad, z)[..., None] / z.shape[-1], out=spare)
                    grad *= self._scales[layer - 1]
        return grad

    def arrays(self, name: str) -> dict[str, Array]:
        """Views of the weights, as a policy file names them."""
        arrays = {f"{name}.{layer}.weight": weight for layer, weight in enumerate(self.weights)}
        return arrays | {f"{name}.{layer}.bias": bias[0] for layer, bias in enumerate(self.biases)}

    def load(self, name: str, arrays: Mapping[str, Array]) -> None:
        for key, array in self.arrays(name).items():
            array[:] = arrays[key]
