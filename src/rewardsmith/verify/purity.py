"""Checks that a reward depends on its own transition alone: not on earlier calls, nor on the rest of the batch."""

import ast
from collections.abc import Callable, Iterator

import numpy as np

from rewardsmith.errors import RewardFault
from rewardsmith.records.arrays import Array, Transitions
from rewardsmith.sandbox.program import Program, Write
from rewardsmith.sandbox.source import line_of

_MAX_SINGLE_ROWS = 32
_NOT_REPEATABLE = "changes between calls with the same input, so the code keeps state or draws random numbers."
_MIXES_ROWS = "depends on other rows of the batch. Do not average, sort, difference or test along the first axis."
_WITHOUT_STATE = (
    "One copy of the code serves all episodes, in any order, so use only its arguments, constants and local variables. "
    "In `reward(state, action, next_state)`, compute an earlier value, such as the previous distance, from `state`, "
    "and an initial one from `state.start`. There are also `state.prev_action` and `state.step`. For a longer memory, "
    "such as a bonus given once an episode, the task can keep the value as a field, with `Field(update=...)`."
)


class KeepsState(RewardFault):
    """The code carries something from one call to the next, whatever form it is run in."""

    def __init__(self, write: Write) -> None:
        message = f"The code keeps state: `{write.name}` is changed here, and outlives the call. {_WITHOUT_STATE}"
        super().__init__("impure", message, write.line)


def check_reward(program: Program, tree: ast.Module, sample: Transitions, row_by_row: bool) -> dict[str, Array]:
    """The components on `sample`, of shape (B,). Raises RewardFault: `impure`, or `shape` for a collapsed batch."""
    _refuse_state(program, "reward", lambda: program.components(sample))
    parts = program.components(sample)
    scalars = program.scalars
    if found := _difference(lambda rows: program.components(sample[rows]), parts, len(sample)):
        name, problem = found
        line = line_of(tree, "reward", name)
        if row_by_row:  # It never sees another row, except by remembering it.
            problem = _NOT_REPEATABLE
        if name in scalars and problem == _MIXES_ROWS:
            message = f"Component {name!r} is one number computed from the whole batch. "
            raise RewardFault("shape", message + "Give one value per row: reduce with axis=1.", line)
        raise RewardFault("impure", f"Component {name!r} {problem}", line)
    return parts


def check_observation(program: Program, tree: ast.Module, states: Array) -> int:
    """The number of values that the program's `observation` gives for a state. Raises RewardFault."""
    _refuse_state(program, "observation", lambda: {"": program.observe(states)})
    whole = program.observe(states)
    if found := _difference(lambda rows: {"": program.observe(states[rows])}, {"": whole}, len(states)):
        raise RewardFault("impure", f"The observation {found[1]}", line_of(tree, "observation"))
    return whole.shape[1]


def _refuse_state(program: Program, function: str, call: Callable[[], dict[str, Array]]) -> None:
    """Lets `function` write outside itself only to fill a cache: the first call may, and it changes no result."""

    def cache_fills() -> list[Write]:
        writes = program.writes(function)
        for write in writes:
            if write.fingerprint is None:
                raise KeepsState(write)
        return writes

    if not (fills := cache_fills()):
        return
    first = call()
    filled = cache_fills()
    second = call()
    for write in cache_fills():
        if write not in filled:
            raise KeepsState(write)
    if any(_differs(second[name], values) for name, values in first.items()):
        raise KeepsState(fills[0])


def _differs(values: Array, expected: Array, scale: Array | float = 0.0) -> bool:
    return bool((np.abs(values - expected) > 1e-6 * (np.abs(values) + scale) + 1e-12).any())


def _difference(
    compute: Callable[[Array], dict[str, Array]], whole: dict[str, Array], size: int
) -> tuple[str, str] | None:
    """The name of the first output that differs from `whole` on some selection of its rows, and what that shows."""
    for problem, rows in _selections(whole, size):
        for name, values in compute(rows).items():
            # Sums round differently with the batch's length, most of all in float32.
            scale = np.median(np.abs(whole[name]), axis=0) if problem == _MIXES_ROWS else 0.0
            if _differs(values, whole[name][rows], scale):
                return name, problem
    return None


def _selections(whole: dict[str, Array], size: int) -> Iterator[tuple[str, Array]]:
    """Row indices to run again, each with the problem that a different result would show."""
    order = np.random.default_rng(0).permutation(size)
    yield _NOT_REPEATABLE, np.arange(size)
    yield _MIXES_ROWS, order
    yield _MIXES_ROWS, np.arange(size // 2, size)
    # A batch as long as a field is wide exposes accidental broadcasting.
    for length in (2, 3, 4):
        yield _MIXES_ROWS, order[:length]
    # Extreme rows alone expose tests such as `if near.any()`.
    extremes = [pick(values, axis=0) for values in whole.values() for pick in (np.argmin, np.argmax)]
    for row in list(dict.fromkeys(np.concatenate([order[:8], *extremes], axis=None)))[:_MAX_SINGLE_ROWS]:
        yield _MIXES_ROWS, np.array([row])
