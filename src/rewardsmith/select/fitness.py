"""Helpers for strategies: fitness on a common scale of 0 to 1, and weighted draws."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from rewardsmith.records.state import EvaluatedCandidate, SearchState, ranked

Key = TypeVar("Key")


def fittest(state: SearchState) -> EvaluatedCandidate | None:
    """The candidate with the highest fitness, or None if none has one."""
    return next(iter(ranked(state.members.values())), None)


def scaled(state: SearchState) -> dict[str, float]:
    """Current fitness by id, fittest first, from 1 for the best to 0 for the worst. All 0 if all tie."""
    values = {m.id: m.fitness for m in ranked(state.members.values()) if m.fitness is not None}
    low, high = min(values.values(), default=0.0), max(values.values(), default=0.0)
    return {id: (value - low) / ((high - low) or 1.0) for id, value in values.items()}


def draw(weights: Mapping[Key, float], count: int, rng: Generator) -> tuple[Key, ...]:
    """Up to `count` distinct keys, drawn with probabilities in proportion to their positive weights."""
    if not weights:
        return ()
    keys, shares = list(weights), np.array(list(weights.values()))
    picks = rng.choice(len(keys), size=min(count, len(keys)), replace=False, p=shares / shares.sum())
    return tuple(keys[pick] for pick in picks)
