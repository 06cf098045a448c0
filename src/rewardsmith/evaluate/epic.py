"""EPIC distance between rewards (Gleave et al., 2021): 0 if they are equivalent, 1 if opposed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from rewardsmith.records.arrays import Array, Transitions
from rewardsmith.sandbox.program import Program

DISCOUNT = 0.99
SAMPLES = 96
"""Draws of (action, next state) that every state's mean reward shares."""


def canonical(
    reward: Callable[[Transitions], Array],
    expected: Callable[[Array, Transitions], Array],
    coverage: Transitions,
    samples: Transitions,
    discount: float = DISCOUNT,
) -> Array:
    """The reward on `coverage` with all potential shaping removed, up to a constant.

    That is R(s, a, s') + discount * m(s') - m(s), where `expected` gives m(x), the mean of R(x, A, S') over
    `samples`. The definition's last term is a constant, which no correlation sees.
    """
    raw = reward(coverage)
    before, after = np.split(expected(np.concatenate([coverage.state, coverage.next_state]), samples), 2)
    shaped = raw + discount * after - before
    # Pure shaping cancels to rounding noise, which must not pass for a reward.
    scale = max(np.abs(raw).max(), np.abs(before).max())
    return shaped if np.ptp(shaped) > 1e-11 * scale else np.zeros_like(shaped)


def canonical_from_start(program: Program, coverage: Transitions, samples: Transitions, discount: float) -> Array:
    """The same for a reward that reads `state.start`: among the episodes that share a start.

    The definition's last term now differs from start to start, so it stays. It removes any pay for the start alone.
    """
    assert coverage.start is not None
    starts, which = np.unique(coverage.start, axis=0, return_inverse=True)
    again = samples[np.tile(np.arange(len(samples)), len(starts))]
    apart = replace(again, state=np.roll(again.next_state, 1, axis=0), start=starts.repeat(len(samples), axis=0))
    last = program.total(apart).reshape(len(starts), -1).mean(axis=1)[which]
    both = np.tile(coverage.start, (2, 1))
    expected = partial(program.expected, starts=both)
    return canonical(lambda batch: program.total(batch) - discount * last, expected, coverage, samples, discount)


def independent_samples(coverage: Transitions) -> Transitions:
    """Actions and next states drawn apart from each other, from the coverage set's own."""
    actions, states = np.random.default_rng(0).integers(len(coverage), size=(2, SAMPLES))
    return Transitions(coverage.state[states], coverage.action[actions], coverage.next_state[states])


def distance(first: Array | None, second: Array | None) -> float | None:
    """Pearson distance of two canonical rewards. None if either is missing or constant.

    >>> distance(np.array([0.0, 1.0, 3.0]), np.array([5.0, 3.0, -1.0]))
    1.0
    """
    if first is None or second is None or not np.ptp(first) or not np.ptp(second):
        return None
    correlation = np.corrcoef(first / np.abs(first).max(), second / np.abs(second).max())[0, 1]
    return round(float(np.sqrt((1 - correlation) / 2)), 6)
