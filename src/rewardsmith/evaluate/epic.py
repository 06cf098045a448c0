"""EPIC (Gleave et al., 2021): rewards in a canonical form, in which scale and potential shaping make no difference.

The distance of two rewards is sqrt((1 - correlation) / 2) of their canonical forms. `Canonicaliser.vector` gives
each form as a unit vector, so all correlations are one matrix product. docs/epic.md explains the choices made here.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from rewardsmith.records.arrays import Array, Transitions
from rewardsmith.records.task import TaskInfo
from rewardsmith.sandbox.program import Program
from rewardsmith.tasks.sim.coverage import EpicCoverage

SAMPLES = 48
"""Draws of (action, next state) from each group of episodes, over which a state's mean reward is taken."""
_MOST_TERMS = 16
_LONGEST_FIELD = 64
_EXACT = 1e-4
"""A relative error that an environment's float32 observations can explain."""


@dataclass(frozen=True)
class RewardValues:
    """A reward on each transition of the coverage set."""

    raw: Array
    shaping: Array | float = 0.0
    """What canonicalising adds: discount * m(s') - m(s), where m(x) is the mean of R(x, A, S').

    For a reward of the action and the next state alone, m is constant and can be left out.
    """


class Canonicaliser:
    """Canonical forms on one coverage set, for one discount per simulator step.

    An episode that terminates goes to an absorbing state whose reward and potential are 0. Adding a constant to
    every step then changes a reward, as it changes whether ending pays.
    """

    def __init__(self, coverage: EpicCoverage, discount: float) -> None:
        self.coverage, self._discount = coverage, discount
        self._groups = [np.flatnonzero(coverage.groups == group) for group in np.unique(coverage.groups)]
        rng = np.random.default_rng(0)
        self._samples = [self._draw(rows, rng) for rows in self._groups]

        # The absorbing state is one more entry. It weighs the share of discounted time that episodes spend there.
        ended = coverage.terminated
        absorbing = np.sum(coverage.episode_weights[ended] * discount ** coverage.steps[ended])
        self._scale = np.sqrt(np.append(coverage.weights, absorbing))

        # m(x) fixes a potential only up to a constant in each group. Those constants' shaping is projected out,
        # together with the overall mean. Where no episode ends, that subtracts each group's mean.
        constant_shaping = self.shaping(np.ones(len(ended)), np.ones(len(ended)))
        ignored = np.zeros((len(self._scale), len(self._groups) + 1))
        for column, rows in enumerate(self._groups):
            ignored[rows, column] = constant_shaping[rows] if ended[rows].any() else 1
        ignored[:, -1] = 1
        basis, sizes, _ = np.linalg.svd(self._scale[:, None] * ignored, full_matrices=False)
        self._ignored = basis[:, sizes > 1e-10]

    def evaluate(self, program: Program) -> RewardValues:
        """Raises RewardFault if the code breaks, which it may on pairs of states that never follow each other."""
        transitions = self.coverage.transitions
        before, after = np.zeros((2, len(transitions)))
        for rows, samples in zip(self._groups, self._samples, strict=True):
            own = transitions[rows]
            starts = None if own.start is None else np.tile(own.start, (2, 1))
            means = program.expected(np.concatenate([own.state, own.next_state]), samples, starts)
            before[rows], after[rows] = np.split(means, 2)
        return RewardValues(program.total(transitions), self.shaping(before, after))

    def shaping(self, before: Array, after: Array) -> Array:
        """Potential shaping, from the potential of each transition's state and next state."""
        return self._discount * after * ~self.coverage.terminated - before

    def vector(self, reward: RewardValues) -> Array | None:
        """The canonical form, of length 1. None if the reward is nothing but shaping, and so prefers no behaviour."""
        scale = max(np.abs(reward.raw).max(), np.abs(reward.shaping).max()) or 1.0
        vector = self.centred((reward.raw + reward.shaping) / scale)
        length = np.linalg.norm(vector)
        # Pure shaping cancels to rounding noise, which must not pass for a reward.
        return vector / length if length > 1e-11 else None

    def centred(self, values: Array) -> Array:
        """Weighted, with the absorbing state's entry, and without the constants that no policy cares about."""
        vector = self._scale * np.append(values, 0)
        return vector - self._ignored @ (self._ignored.T @ vector)

    def _draw(self, rows: Array, rng: np.random.Generator) -> Transitions:
        """Actions and next states, drawn independently. Both come from one group, so a goal stays what it was."""
        weights, transitions = self.coverage.weights[rows], self.coverage.transitions
        actions, states = rng.choice(rows, (2, SAMPLES), p=weights / weights.sum())
        return Transitions(transitions.state[states], transitions.action[actions], transitions.next_state[states])


def with_equal_rewards_merged(rewards: Sequence[RewardValues]) -> list[RewardValues]:
    """Gives rewards that are equal on every real transition, up to scale, the first one's canonical form.

    EPIC alone would tell `velocity * dt` from `next_x - x`, because they differ on transitions that never happen.
    """
    first: dict[tuple[float, ...], RewardValues] = {}
    directions = np.random.default_rng(0).normal(size=(4, len(rewards[0].raw))) if rewards else None
    merged = []
    for reward in rewards:
        fingerprint = directions @ (reward.raw / (np.abs(reward.raw).max() or 1.0))
        merged.append(first.setdefault(tuple(fingerprint.round(7)), reward))
    return merged


def fit_reference(
    canonicaliser: Canonicaliser, info: TaskInfo, programs: Sequence[RewardValues]
) -> RewardValues | None:
    """An environment's own reward with its shaping, or None if it has shaping that cannot be found.

    Its values are known only on real transitions, so m(x) cannot be sampled. It is written as a short sum of rewards
    whose shaping is known: the `programs`, simple functions of the fields, and the change of those over a step.
    """
    coverage, columns = canonicaliser.coverage, info.columns()
    terms = [
        RewardValues(np.ones(len(coverage.reference))),
        *programs,
        RewardValues(coverage.terminated.astype(np.float64)),
        *map(RewardValues, _features(coverage.transitions.action, {"action": slice(None)})),
    ]
    if info.measure == "success":
        terms.append(RewardValues(coverage.step_score))
    before = list(_features(coverage.transitions.state, columns))
    after = list(_features(coverage.transitions.next_state, columns))
    terms += map(RewardValues, after)
    terms += [RewardValues(program.raw + program.shaping) for program in programs]
    terms += [RewardValues(b - a, -canonicaliser.shaping(a, b)) for a, b in zip(before, after, strict=True)]

    factors = _sparse_fit([term.raw for term in terms], coverage.reference, coverage.weights)
    fitted = sum(factor * terms[index].raw for index, factor in factors.items())
    shaping = sum(factor * terms[index].shaping for index, factor in factors.items()) + np.zeros(len(coverage.weights))

    def size(values: Array) -> float:
        return float(np.linalg.norm(canonicaliser.centred(values)))

    error = size(coverage.reference - fitted)
    if error <= _EXACT * size(coverage.reference):
        return RewardValues(np.asarray(fitted), shaping)
    # At worst the unexplained part is all shaping. A tenth moves a distance by at most about 0.05.
    if error <= 0.1 * size(coverage.reference + shaping):
        return RewardValues(coverage.reference, shaping)
    # The fit is poor, but found little that depends on the previous state.
    if size(shaping) <= 0.25 * size(coverage.reference):
        return RewardValues(coverage.reference)
    return None


def _features(rows: Array, columns: Mapping[str, slice]) -> Iterator[Array]:
    """What rewards are commonly made of: values, lengths, distances between fields, and their squares."""
    fields = [rows[:, column] for column in columns.values()]
    fields = [field for field in fields if field.shape[1] <= _LONGEST_FIELD]
    gaps = [first - second for first, second in combinations(fields, 2) if first.shape == second.shape]
    for field in fields:
        yield from (*field.T, *np.abs(field).T, *np.square(field).T)
    for vector in (*fields, *gaps):
        length = np.linalg.norm(vector, axis=1)
        yield from (length, length**2, np.abs(vector).sum(axis=1))


def _sparse_fit(terms: Sequence[Array], target: Array, weights: Array) -> dict[int, float]:
    """Factors by index, for a few terms whose sum is near `target` in weighted least squares (forward selection).

    The first term is always taken. Of terms that fit equally well, the earlier wins.
    """
    scale = np.sqrt(weights)
    sizes = np.array([np.abs(term).max() or 1.0 for term in terms])
    remaining = np.array(terms)
    remaining *= scale
    remaining /= sizes[:, None]
    residual, chosen = target * scale, [0]
    tolerance = _EXACT**2 * np.cov(target, aweights=weights, bias=True) / 100
    while len(chosen) < _MOST_TERMS:
        direction = remaining[chosen[-1]] / np.linalg.norm(remaining[chosen[-1]])
        residual = residual - (residual @ direction) * direction
        remaining -= np.outer(remaining @ direction, direction)
        lengths = np.einsum("ij,ij->i", remaining, remaining)
        gains = np.where(lengths > 1e-12, (remaining @ residual) ** 2 / lengths.clip(1e-12), 0)
        if not tolerance or gains.max() <= max(tolerance, 0.01 * residual @ residual):
            break
        chosen.append(int(np.argmax(gains >= gains.max() - tolerance)))
    matrix = np.array([terms[index] * scale / sizes[index] for index in chosen]).T
    factors = np.linalg.lstsq(matrix, target * scale)[0] / sizes[chosen]
    return dict(zip(chosen, factors.tolist(), strict=True))


# OLD
DISCOUNT = 0.99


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
