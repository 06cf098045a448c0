"""Tells a constant reward from a sparse one that the sample never triggers."""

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
    """Totals that differ: on `sample`, where it has these `parts`, or else on made-up states. None if none do."""
    if program.reads_start and sample.start is not None:
        # Pay for the start alone is beyond the policy's reach, so it must vary within one episode.
        for start in sample.start[:_STARTS]:
            within = replace(sample, start=np.broadcast_to(start, sample.start.shape))
            if (totals := _varied(_elsewhere(program, chain([within], _made_up(task, within))))) is not None:
                return totals
        return None
    return _varied(chain([parts], _elsewhere(program, _made_up(task, sample))))


def _varied(batches: Iterable[dict[str, Array]]) -> Array | None:
    level = None
    for found in batches:
        table = np.array(list(found.values()))
        level = table[:, 0].sum() if level is None else level
        if (np.abs(table.sum(axis=0) - level) > 1e-12 * np.abs(table).max()).any():
            return np.append(table.sum(axis=0), level)
    return None


def _elsewhere(program: Program, batches: Iterable[Transitions]) -> Iterator[dict[str, Array]]:
    for batch in batches:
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
