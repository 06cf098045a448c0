"""The self-refreshing page of a running search. The report replaces it when the search ends."""

from math import ceil
from time import strftime

from rewardsmith.records.state import ranked
from rewardsmith.report import listings
from rewardsmith.report.now import LiveView
from rewardsmith.report.page import render

REFRESH_S = 3
_MOST_ROWS = 24


def live_page(now: LiveView) -> str:
    """The HTML that shows what is training, which candidate leads, and what has been spent."""
    fittest = [member.id for member in ranked(view.member for view in now.candidates.values())]
    leader = [now.best] if now.best else []
    order = list(dict.fromkeys([*leader, *fittest, *now.candidates]))
    return render(
        "rewardsmith.report",
        "live.html",
        now=now,
        settings=now.plan.settings,
        leader=now.candidates.get(now.best or ""),
        candidates=[now.candidates[id] for id in order[:_MOST_ROWS]],
        trainings=sorted(now.trainings.items(), key=lambda item: item[1].state != "training")[:_MOST_ROWS],
        # A person who judges the search should learn nothing of the benchmark score.
        measure=None if now.plan.settings.judge.is_person else now.plan.task.measure,
        listings=listings,
        duration=duration,
        clock=strftime("%H:%M:%S"),
        refresh_s=REFRESH_S,
    )


def duration(seconds: float) -> str:
    """A time in the units that suit it.

    >>> [duration(seconds) for seconds in (3.2, 100, 7500)]
    ['4 s', '2 min', '2 h 5 min']
    """
    if seconds < 90:
        return f"{ceil(seconds)} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
