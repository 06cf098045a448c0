"""Tells whether an environment still behaves the same, by playing a few seeded steps of it.

Its source cannot tell: it may read a data file, a variable or a module that lies elsewhere.
"""

import hashlib
import inspect
import random
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from typing import Any

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.tasks.task import Task

UNKNOWN = "unknown"
"""The behaviour of an environment that fails, or does not repeat."""
EPISODE_STEPS = (32, 4, 4)
CHECK_STEPS = 1 + sum(EPISODE_STEPS)
"""With the one from which a new simulator learns its fields' shapes."""


def behaviour(task: Task, expected: str | None = None) -> str:
    """A digest that two fresh environments agree on. One is enough if it gives what is `expected`."""
    try:
        first = _trace(task)
        return first if first == expected or first == _trace(task) else UNKNOWN
    except (Exception, SystemExit):  # Whatever goes on to use the environment names the fault.
        return UNKNOWN


def _trace(task: Task) -> str:
    from rewardsmith.tasks.sim.rollout import play, random_actor
    from rewardsmith.tasks.sim.start import simulator

    seen: list[Any] = [*_numbers_in(task.success), *_numbers_in(task.score)]
    with _seeded(), warnings.catch_warnings(action="ignore"), closing(simulator(task)) as sim:
        blind = random_actor(sim.action, np.random.default_rng(0))

        def actor(sim: Any, row: Array) -> Array:
            seen.append(sim.observation())
            return blind(sim, row)

        seeds = count()
        for steps in EPISODE_STEPS:
            while steps:
                played = play(sim, actor, next(seeds), action_repeat=4, limit=steps)
                seen += [played.episode.states, played.episode.actions, played.reference, played.step_score]
                steps -= len(played.episode)
        seen += [sim.episode_steps, task.action_repeat or 0]
    # Rounded, so that another processor's last digits rarely count as a change. Adding zero drops its sign.
    values = np.concatenate(seen, axis=None, dtype=np.float64).round(9).astype(np.float32) + 0
    return hashlib.sha256(values.tobytes()).hexdigest()[:16]


def _numbers_in(function: Any) -> list[Any]:
    """Those that a success test takes from around it, such as a tolerance. Random steps seldom come near it."""
    if not inspect.isfunction(function):
        return []
    found = inspect.getclosurevars(function)
    values = [value for _, value in sorted({**found.globals, **found.nonlocals}.items())]
    return [
        v for v in values if isinstance(v, int | float | np.number | np.ndarray) and np.asarray(v).dtype.kind in "iuf"
    ]


@contextmanager
def _seeded() -> Iterator[None]:
    """Many environments draw from the global generators."""
    before = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])  # noqa: NPY002
