"""Tells a constant reward from a sparse one that the sample never triggers."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from rewardsmith.errors import RewardFault
from rewardsmith.records.arrays import Array, Transitions
from rewardsmith.records.task import TaskInfo
from rewardsmith.sandbox.program import Program

_ROWS = 2048
_WIDENINGS = (1, 3, 10, 100, 1000)


def varies(program: Program, task: TaskInfo, sample: Transitions, parts: dict[str, Array]) -> bool:
    """Whether the total differs anywhere on `sample`, where it has these `parts`, or on made-up states."""
    level = sum(values[0] for values in parts.values())
    for found in chain([parts], _elsewhere(program, task, sample)):
        table = np.array(list(found.values()))
        if (np.abs(table.sum(axis=0) - level) > 1e-12 * np.abs(table).max()).any():
            return True
    return False


def _elsewhere(program: Program, task: TaskInfo, sample: Transitions) -> Iterator[dict[str, Array]]:
    for batch in _made_up(task, sample):
        try:
            yield program.components(batch)
        except RewardFault as fault:
            # A reward owes nothing on states that may be impossible.
            if fault.cause in ("timeout", "memory"):
                return


def _made_up(task: TaskInfo, sample: Transitions) -> Iterator[Transitions]:
    """Ever wider states: all fields at once, then each alone, in case another must stay in its domain."""
    rng = np.random.default_rng(0)
    real = sample[rng.integers(len(sample), size=_ROWS)]
    for factor in _WIDENINGS:
        for columns in (slice(None), *task.columns().values()):
            states = [real.state.copy(), real.next_state.copy()]
            for rows in states:
                rows[:, columns] = _widened(sample.next_state[:, columns], factor, rng)
                _bring_together(rows, task, rng)
            yield Transitions(states[0], real.action, states[1])


def _widened(seen: Array, factor: float, rng: np.random.Generator) -> Array:
    low, high = seen.min(axis=0), seen.max(axis=0)
    reach = factor * np.where(high > low, high - low, 1.0)
    values = rng.uniform(low - reach, high + reach, (_ROWS, seen.shape[1]))
    # Flags and grid cells are tested for equality, and distances to the origin against small bounds.
    values = np.where((seen == seen.round()).all(axis=0), values.round(), values)
    values[: _ROWS // 16] *= rng.random((_ROWS // 16, seen.shape[1])) < 0.2
    return values


def _bring_together(rows: Array, task: TaskInfo, rng: np.random.Generator) -> None:
    """In some rows, sets fields of one shape equal: chance never puts a thing on its goal."""
    columns, last = task.columns(), rows[-_ROWS // 4 :]
    for field in task.fields:
        twins = [other.name for other in task.fields if other.shape == field.shape]
        choice = rng.integers(len(twins), size=len(last))
        for index, twin in enumerate(twins):
            last[choice == index, columns[field.name]] = last[choice == index, columns[twin]]
