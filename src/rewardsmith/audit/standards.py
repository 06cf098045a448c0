"""Which runs from one start did the task, and which failed it."""

from collections.abc import Sequence
from statistics import median

from rewardsmith.audit.runs import Run

FAILING_SHARE = 0.25
"""With a score, failing is to get less than this share of the way from blind behaviour to the best."""


def pass_mark(runs: Sequence[Run], measure: str | None) -> float | None:
    """A run fails if it scores no more than this. None if no run is known to have done the task."""
    scores = [run.score for run in runs if run.score is not None]
    if measure != "score":
        return 0.5 if any(scores) else None
    blind = [run.score for run in runs if run.source == "probe" and run.score is not None]
    best, luckiest, usual = max(scores), max(blind), median(blind)
    if best <= luckiest + max(0.25 * abs(luckiest), 0.1 * (luckiest - min(blind))):
        return None
    return max(luckiest, usual + FAILING_SHARE * (best - usual))


def passes(run: Run, mark: float | None) -> bool:
    return mark is not None and run.score is not None and run.score > mark
