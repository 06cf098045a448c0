"""EPIC distance between rewards (Gleave et al., 2021): 0 if they are equivalent, 1 if opposed."""

from collections.abc import Callable

import numpy as np

from rewardsmith.records.arrays import Array, Transitions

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
