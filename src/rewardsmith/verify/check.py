"""Verifies one reply: extracts the code, runs it in the sandbox, and checks its form, purity and variation.

A reward that is constant on real transitions is tried on synthetic states too, since it may only be sparse. `Check` is
the interface of installed checks.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from math import ceil
from typing import Protocol

import numpy as np

from rewardsmith import plugins
from rewardsmith.errors import RewardFault
from rewardsmith.records.arrays import Array, Transitions, history_rows
from rewardsmith.records.candidates import Verdict
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import Limits
from rewardsmith.sandbox.program import Program
from rewardsmith.sandbox.source import line_of, parse
from rewardsmith.sandbox.wire import MAX_ROWS
from rewardsmith.verify import purity
from rewardsmith.verify.extract import Unparsable, find_code, standalone
from rewardsmith.verify.forms import as_written, declared_form, detect_form


class Check(Protocol):
    """The entry point names a class that takes no arguments."""

    def check(self, code: str, program: Program, task: TaskInfo, sample: Transitions) -> None:
        """Raises RewardFault to refuse. `program` is `code` in the sandbox, past the built-in checks."""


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
    if real.history is not None:  # Random actions may never end an episode, or get far into one.
        steps = np.linspace(0, task.episode_steps - 1, _ROWS).round()
        terminated = task.can_terminate & (np.arange(_ROWS) % 2 == 0)
        yield replace(real, history=history_rows(real.history[:, :-2], steps, terminated))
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


USUAL_SCALE = (1e-5, 1e6)


def verify_reply(
    reply: str,
    task: TaskInfo,
    sample: Transitions,
    limits: Limits,
    *,
    own_observation: bool = False,
    checks: Sequence[str] = (),
) -> Verdict:
    """Accepts or refuses a whole reply or a plain file. `sample` holds real transitions of the task.

    A refusal is a verdict. Only a fault of the machine or of an installed check raises.
    """
    installed: list[Check] = [plugins.load("checks", name)() for name in checks]
    # At most one sandbox call's rows, spread over the whole sample.
    sample = sample[:: ceil(len(sample) / MAX_ROWS)]
    code = ""
    try:
        # Imports are added only on acceptance, so that a refusal's line is also the file's.
        code = as_written(find_code(reply))
        tree, form = parse(code), declared_form(code, task)
        with Program(form.applied(code), task, limits) as program:
            form, parts = detect_form(code, form, program, task, sample)
            size = purity.check_observation(program, tree, sample.next_state) if own_observation else None
            if (totals := varied_totals(program, task, sample, parts)) is None:
                message = "The reward is the same for every transition. Make it depend on the task's fields."
                raise RewardFault("constant", message, line_of(tree, "reward"))
            for check in installed:
                check.check(form.applied(code), program, task, sample)
        accepted = form.applied(standalone(code))
        parse(accepted)
    except RewardFault as fault:
        code = fault.code if isinstance(fault, Unparsable) else code
        return Verdict(ok=False, cause=fault.cause, line=fault.line, message=fault.message, code=code)
    warnings = tuple(filter(None, [form.warning, _scale_warning(totals)]))
    return Verdict(ok=True, code=accepted, components=tuple(parts), observation_size=size, warnings=warnings)


def _scale_warning(totals: Array) -> str:
    """Empty if the scale suits most trainers, which square rewards in float32 and add 1e-8 to a deviation."""
    largest, spread = np.abs(totals).max(), np.ptp(totals)
    if largest > USUAL_SCALE[1]:
        found, unit = f"its values reach {largest:.0e}", largest
    elif spread < USUAL_SCALE[0]:
        found, unit = f"its values differ by at most {spread:.0e}", spread
    else:
        return ""
    return (
        f"The reward's scale is extreme: {found}. Many trainers learn badly from that. Multiply it by {1 / unit:.0e}."
    )
