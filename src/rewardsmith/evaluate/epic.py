"""EPIC (Gleave et al., 2021): rewards in a canonical form, in which scale and potential shaping make no difference.

The distance of two rewards is sqrt((1 - correlation) / 2) of their canonical forms. `Canonicaliser.vector` gives
each form as a unit vector, so all correlations are one matrix product. docs/epic.md lists what affects a distance.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from rewardsmith.records.arrays import Array, Transitions, history_rows
from rewardsmith.records.task import TaskInfo
from rewardsmith.sandbox.program import Program
from rewardsmith.tasks.history import History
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

    def __init__(self, coverage: EpicCoverage, discount: float, history: History | None = None) -> None:
        """`history` is needed if the task has running fields or requirements."""
        self.coverage, self._discount = coverage, discount
        self._groups = [np.flatnonzero(coverage.groups == group) for group in np.unique(coverage.groups)]
        rng = np.random.default_rng(0)
        self._samples = [self._draw(rows, rng) for rows in self._groups]
        self._origins = [_origins(coverage.transitions[rows]) for rows in self._groups]
        self._appended = [_appended(history, *pair) for pair in zip(self._origins, self._samples, strict=True)]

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
        for group, rows in enumerate(self._groups):
            means = program.expected(self._origins[group], self._samples[group], self._appended[group])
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
        return replace(transitions[states], action=transitions.action[actions])


def _origins(steps: Transitions) -> Transitions:
    """Each step's state, and then each one's next state, as the `state` of a transition with its start and history."""
    history = None
    if steps.history is not None:
        history = history_rows(steps.action, steps.history[:, -2] + 1, np.zeros(len(steps)))
    return Transitions.join([steps, replace(steps, state=steps.next_state, history=history)])


def _appended(history: History | None, origins: Transitions, samples: Transitions) -> Array | None:
    """The running fields and measures of each sample's next state, had it followed each origin. None without any."""
    if history is None or history.width == history.own_width:
        return None
    assert origins.history is not None and samples.history is not None
    columns = []
    for at in range(len(samples)):
        sample = samples[np.full(len(origins), at)]
        past = history_rows(
            origins.history[:, :-2], origins.history[:, -2], np.full(len(origins), samples.history[at, -1])
        )
        pairs = replace(origins, action=sample.action, next_state=sample.next_state, history=past)
        columns.append(history.advance(pairs, made_up=True).next_state[:, history.own_width :].copy())
    return np.stack(columns, axis=1)


def with_equal_rewards_merged(rewards: Sequence[RewardValues]) -> list[RewardValues]:
    """Gives rewards that are equal on every real transition, up to scale, the first one's canonical form.

    EPIC alone would tell `velocity * dt` from `next_x - x`, because they differ on transitions that never happen.
    """
    if not rewards:
        return []
    first: dict[tuple[float, ...], RewardValues] = {}
    directions = np.random.default_rng(0).normal(size=(4, len(rewards[0].raw)))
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
    coverage = canonicaliser.coverage
    columns = {field.name: info.columns()[field.name] for field in info.own_fields}
    reference, transitions = coverage.reference, coverage.transitions
    before, after = list(_features(transitions.state, columns)), list(_features(transitions.next_state, columns))
    unshaped = [
        coverage.terminated.astype(np.float64),
        *([coverage.step_score] if info.measure == "success" else []),
        *_features(transitions.action, {"action": slice(None)}),
        *after,
        *(program.raw + program.shaping for program in programs),
    ]
    plain = list(map(RewardValues, unshaped))
    changes = [
        RewardValues(new - old, -canonicaliser.shaping(old, new)) for old, new in zip(before, after, strict=True)
    ]

    def size(values: Array) -> float:
        return float(np.linalg.norm(canonicaliser.centred(values)))

    fitted = _sparse_fit([*programs, *plain, *changes], reference, coverage.weights)
    error = size(reference - fitted.raw)
    if error <= _EXACT * size(reference):
        return fitted
    # At worst the unexplained part is all shaping. A tenth moves a distance by at most about 0.05.
    if error <= 0.1 * size(reference + fitted.shaping):
        return RewardValues(reference, fitted.shaping)
    # The fit is poor. If it is hardly worse without the previous state, the reference is taken not to depend on that.
    plain_error = size(reference - _sparse_fit(plain, reference, coverage.weights).raw)
    if plain_error**2 - error**2 <= 0.05 * size(reference) ** 2:
        return RewardValues(reference)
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


def _sparse_fit(terms: Sequence[RewardValues], target: Array, weights: Array) -> RewardValues:
    """A constant plus multiples of a few `terms`, near `target` in weighted least squares (forward selection).

    Of terms that fit equally well, the earlier is taken.
    """
    terms = [RewardValues(np.ones(len(target))), *terms]
    scale, sizes = np.sqrt(weights), [np.abs(term.raw).max() or 1.0 for term in terms]
    remaining = np.array([scale * term.raw / size for term, size in zip(terms, sizes, strict=True)])
    residual, chosen = scale * target, [0]
    tolerance = (_EXACT / 10) ** 2 * np.cov(target, aweights=weights, bias=True)
    while np.ptp(target) and len(chosen) < _MOST_TERMS:
        direction = remaining[chosen[-1]] / np.linalg.norm(remaining[chosen[-1]])
        residual = residual - (residual @ direction) * direction
        remaining -= np.outer(remaining @ direction, direction)
        lengths = np.einsum("ij,ij->i", remaining, remaining)
        gains = np.where(lengths > 1e-12, (remaining @ residual) ** 2 / lengths.clip(1e-12), 0)
        if gains.max() <= max(tolerance, 0.01 * residual @ residual):
            break
        chosen.append(int(np.argmax(gains >= gains.max() - tolerance)))

    raw = np.array([terms[index].raw / sizes[index] for index in chosen])
    shaping = np.array([np.broadcast_to(terms[index].shaping, target.shape) / sizes[index] for index in chosen])
    factors = np.linalg.lstsq((scale * raw).T, scale * target)[0]
    return RewardValues(factors @ raw, factors @ shaping)
