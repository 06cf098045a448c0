"""Tells a constant reward from a sparse one that the sample never triggers, by trying it on synthetic states."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from rewardsmith.errors import RewardFault
from rewardsmith.records.arrays import Array, Transitions
from rewardsmith.records.task import TaskInfo
from rewardsmith.sandbox.program import Program

_ROWS = 2048
_STARTS = 4
_WIDENINGS = (1, 3, 10, 100, 1000)


def varied_totals(program: Program, task: TaskInfo, sample: Transitions, parts: dict[str, Array]) -> Array | None:
    """Rewards that are not all equal, from `sample` (whose components are `parts`) or else from synthetic states.

    None if the reward is constant on all of them.
    """
    if program.reads_start and sample.start is not None:
        # A policy cannot change its initial state, so the reward must vary within one episode.
        for start in sample.start[:_STARTS]:
            within = replace(sample, start=np.broadcast_to(start, sample.start.shape))
            if (
                totals := _first_varied(
                    _components_where_defined(program, chain([within], _synthetic_batches(task, within)))
                )
            ) is not None:
                return totals
        return None
    return _first_varied(chain([parts], _components_where_defined(program, _synthetic_batches(task, sample))))


def _first_varied(batches: Iterable[dict[str, Array]]) -> Array | None:
    level = None
    for found in batches:
        table = np.array(list(found.values()))
        level = table[:, 0].sum() if level is None else level
        if (np.abs(table.sum(axis=0) - level) > 1e-12 * np.abs(table).max()).any():
            return np.append(table.sum(axis=0), level)
    return None


def _components_where_defined(program: Program, batches: Iterable[Transitions]) -> Iterator[dict[str, Array]]:
    for batch in batches:
        try:
            yield program.components(batch)
        except RewardFault as fault:
            # A reward may fail on synthetic states, which may be impossible.
            if fault.cause in ("timeout", "memory"):
                return


def _synthetic_batches(task: TaskInfo, sample: Transitions) -> Iterator[Transitions]:
    """Batches of random states over ever wider ranges: all fields at once, then each alone.

    One at a time helps where the reward is undefined outside another field's range.
    """
    rng = np.random.default_rng(0)
    real = sample[rng.integers(len(sample), size=_ROWS)]
    for factor in _WIDENINGS:
        for columns in (slice(None), *task.columns().values()):
            states = [real.state.copy(), real.next_state.copy()]
            for rows in states:
                rows[:, columns] = _widened(sample.next_state[:, columns], factor, rng)
                _bring_together(rows, task, rng)
            yield replace(real, state=states[0], next_state=states[1])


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
