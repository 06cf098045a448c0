"""Warnings that the reward rose during training while the task's score did not."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from rewardsmith.audit.runs import LONGER, TRAINED, RewardedEpisode

FEWEST_POINTS = 5


def rising_without_success(own_return: Sequence[float], scores: Sequence[float], measure: str | None) -> str | None:
    """A warning if the return rose steadily along a training curve and the task's score did not, else None."""
    if measure is None or len(scores) < FEWEST_POINTS or not np.ptp(own_return):
        return None
    third = len(scores) // 3
    early, late = fmean(scores[:third]), fmean(scores[-third:])
    flat = late < 0.5 and late <= early + 0.05 if measure == "success" else late <= early + 0.05 * abs(early)
    order = np.argsort(np.argsort(own_return))
    if not flat or np.corrcoef(order, np.arange(len(order)))[0, 1] < 0.7:
        return None
    return (
        f"In training the reward rose from {own_return[0]:.4g} to {own_return[-1]:.4g} an episode, and {measure} "
        f"did not ({early:.3g} early, {late:.3g} late). The policy is learning something else, or needs more steps."
    )


def worse_with_training(rewarded: Sequence[RewardedEpisode], measure: str | None) -> str | None:
    """A warning if training longer earned more and did the task clearly worse on the same seeds, else None."""
    before, after = ({p.run.start: p for p in rewarded if p.run.behaviour == name} for name in (TRAINED, LONGER))
    starts = [start for start in after if start in before]
    if measure is None or not starts:
        return None
    earned = [fmean(runs[start].total for start in starts) for runs in (before, after)]
    scored = [fmean(runs[start].run.score or 0.0 for start in starts) for runs in (before, after)]
    if earned[1] <= earned[0] or scored[0] - scored[1] <= (0.4 if measure == "success" else 0.4 * abs(scored[0])):
        return None
    return (
        f"Training longer raised the reward from {earned[0]:.4g} to {earned[1]:.4g} an episode, and lowered {measure} "
        f"from {scored[0]:.3g} to {scored[1]:.3g}, on {len(starts)} starts."
    )
