"""DrEureka's sweep: the bounds within which a policy still works when one physical parameter is changed at a time."""

from collections.abc import Mapping

from rewardsmith.records.randomisation import Sweep

_WIDE = (0.01, 0.1, 0.5, 2.0, 5.0, 10.0)
_NARROW = (0.5, 0.75, 0.9, 1.1, 1.5, 2.0)
GRIDS = {"friction": _WIDE, "mass": _NARROW, "motor": _NARROW, "damping": _WIDE}
"""The multipliers tried, besides 1."""
TOLERATED_LOSS = 0.2
"""A multiplier passes if the score falls by at most this share."""


def bounded(nominal: float, scores: Mapping[str, Mapping[float, float]]) -> Sweep:
    """The lowest and highest multipliers that pass, ignoring any gap between them, as DrEureka does.

    `nominal` is the score under unchanged physics, and `scores` gives each parameter's score by multiplier.

    >>> bounded(10.0, {"mass": {0.5: 9.0, 0.9: 1.0, 2.0: 7.9}}).bounds
    {'mass': (0.5, 1.0)}
    """
    threshold = nominal - TOLERATED_LOSS * abs(nominal)
    curves = {name: tuple(sorted({**by_value, 1.0: nominal}.items())) for name, by_value in scores.items()}
    passing = {name: [value for value, score in curve if score >= threshold] for name, curve in curves.items()}
    bounds = {name: (values[0], values[-1]) for name, values in passing.items()}
    return Sweep(nominal=nominal, threshold=threshold, scores=curves, bounds=bounds)
