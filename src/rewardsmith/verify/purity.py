"""Tests that each row's result depends on that row alone."""

import ast
from collections.abc import Callable, Iterator

import numpy as np

from rewardsmith.errors import RewardFault
from rewardsmith.records.arrays import Array, Transitions
from rewardsmith.sandbox.program import Program
from rewardsmith.sandbox.source import line_of

_MAX_SINGLE_ROWS = 32
_REMEMBERS = "changes between calls with the same input. Keep no state and draw no random numbers."
_MIXES = "depends on other rows of the batch. Do not average, sort, difference or test along the first axis."


def check_reward(program: Program, tree: ast.Module, sample: Transitions) -> dict[str, Array]:
    """The components on `sample`. Raises RewardFault: `impure`, or `shape` for a collapsed batch."""
    _refuse_counters(tree)
    parts = program.components(sample)
    scalars = program.scalars
    if found := _difference(lambda rows: program.components(sample[rows]), parts, len(sample)):
        name, problem = found
        line = line_of(tree, "reward", name)
        if name in scalars and problem == _MIXES:
            message = f"Component {name!r} is one number computed from the whole batch. "
            raise RewardFault("shape", message + "Give one value per row: reduce with axis=1.", line)
        raise RewardFault("impure", f"Component {name!r} {problem}", line)
    return parts


def check_observation(program: Program, tree: ast.Module, states: Array) -> int:
    """The observation's size. Raises RewardFault."""
    whole = program.observe(states)
    if found := _difference(lambda rows: {"": program.observe(states[rows])}, {"": whole}, len(states)):
        raise RewardFault("impure", f"The observation {found[1]}", line_of(tree, "observation"))
    return whole.shape[1]


def _refuse_counters(tree: ast.Module) -> None:
    """A schedule on a call counter may hold still for longer than any test could wait."""
    for function in ast.walk(tree):
        if isinstance(function, ast.FunctionDef):
            nodes = list(ast.walk(function))
            shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
            for node in nodes:
                if isinstance(node, ast.AugAssign) and getattr(node.target, "id", None) in shared:
                    message = f"{ast.unparse(node.target)} is carried from call to call. Keep no state."
                    raise RewardFault("impure", message, node.lineno)


def _difference(
    compute: Callable[[Array], dict[str, Array]], whole: dict[str, Array], size: int
) -> tuple[str, str] | None:
    """The first output that differs from `whole` on some selection of its rows, and what that means."""
    for problem, rows in _selections(whole, size):
        for name, values in compute(rows).items():
            # Sums round differently with the batch's length, most of all in float32.
            scale = np.median(np.abs(whole[name]), axis=0) if problem == _MIXES else 0.0
            if (np.abs(values - whole[name][rows]) > 1e-6 * (np.abs(values) + scale) + 1e-12).any():
                return name, problem
    return None


def _selections(whole: dict[str, Array], size: int) -> Iterator[tuple[str, Array]]:
    order = np.random.default_rng(0).permutation(size)
    yield _REMEMBERS, np.arange(size)
    yield _MIXES, order
    yield _MIXES, np.arange(size // 2, size)
    # A batch as long as a field is wide exposes accidental broadcasting.
    for length in (2, 3, 4):
        yield _MIXES, order[:length]
    # Extreme rows alone expose tests such as `if near.any()`.
    extremes = [pick(values, axis=0) for values in whole.values() for pick in (np.argmin, np.argmax)]
    for row in list(dict.fromkeys(np.concatenate([order[:8], *extremes], axis=None)))[:_MAX_SINGLE_ROWS]:
        yield _MIXES, np.array([row])
