"""What the screens share. A screen tries verified rewards on stored episodes, so that poor ones are not trained."""

import math
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

from rewardsmith.errors import RewardFault
from rewardsmith.records.arrays import Episode
from rewardsmith.records.plans import VerifyPlan
from rewardsmith.records.state import SearchState
from rewardsmith.records.training import Limits
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store

T = TypeVar("T")
Screened = dict[str, str | RewardFault]
"""By candidate id: why a reward is not trained, or how it broke on the screen's episodes."""
RECENT_CANDIDATES = 20


def recent_episodes(state: SearchState, store: Store) -> dict[str, list[Episode]]:
    """The evaluation episodes of the latest trained candidates, by id."""
    blobs = [(id, blob) for id, member in state.members.items() if (blob := member.evaluation.episodes)]
    return {id: store.get_episodes(blob) for id, blob in blobs[-RECENT_CANDIDATES:]}


def measure_each(
    codes: Mapping[str, str], plan: VerifyPlan, measure: Callable[[Program], T]
) -> tuple[dict[str, T], dict[str, RewardFault]]:
    """By id: `measure` of each reward in the sandbox, and the fault of each that broke instead."""
    values, faults = {}, {}
    for id, code in codes.items():
        try:
            with Program(code, plan.task, Limits.of(plan.verify)) as program:
                values[id] = measure(program)
        except RewardFault as fault:
            faults[id] = fault
    return values, faults


def order(first: float, second: float) -> int:
    """The sign of `first - second`. A difference of rounding is a tie."""
    return 0 if math.isclose(first, second, rel_tol=1e-12) else int(np.sign(first - second))
