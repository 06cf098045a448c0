"""The ranges over which DrEureka randomises the physics: their bounds from a sweep, and proposals within those."""

import re
from collections.abc import Mapping

import numpy as np
from pydantic import FiniteFloat, TypeAdapter, ValidationError

from rewardsmith.generate.proposer import prompt_renderer, without_thinking
from rewardsmith.records.base import derive_seed
from rewardsmith.records.calls import Message, Request
from rewardsmith.records.summary import Randomised, Ranges, Sweep

_WIDE = (0.01, 0.1, 0.5, 2.0, 5.0, 10.0)
_NARROW = (0.5, 0.75, 0.9, 1.1, 1.5, 2.0)
GRIDS = {"friction": _WIDE, "mass": _NARROW, "motor": _NARROW, "damping": _WIDE}
"""The multipliers tried, besides 1."""
TOLERATED_LOSS = 0.2
"""A multiplier passes if the score falls by at most this share."""
MEANINGS = {
    "friction": "of every contact",
    "mass": "of every body, with its inertia",
    "motor": "the strength of every actuator",
    "damping": "of every joint",
}

render_own_prompt = prompt_renderer("rewardsmith.methods.dreureka")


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


def range_requests(goal: str, bounds: Ranges, count: int, seed: int) -> list[Request]:
    """The model sees the goal and the bounds, but no code."""
    messages = (Message(role="user", text=render_own_prompt("ranges", goal=goal, bounds=bounds, meanings=MEANINGS)),)
    return [Request(purpose="randomise", messages=messages, seed=derive_seed(seed, "ranges", i)) for i in range(count)]


def read_ranges(reply: str, bounds: Ranges) -> Randomised:
    """The reply's last JSON object, cut to the bounds. If there is none to use, no ranges and the reason.

    >>> read_ranges('So: {"mass": [0.1, 1.5]}', {"mass": (0.5, 2.0)}).ranges
    {'mass': (0.5, 1.5)}
    """
    objects = re.findall(r"\{[^{}]*\}", without_thinking(reply))
    try:
        asked = TypeAdapter(dict[str, tuple[FiniteFloat, FiniteFloat]]).validate_json(objects[-1] if objects else "")
    except ValidationError:
        return Randomised(message='The reply held no object of the form {"name": [low, high]}.')
    if not asked or not asked.keys() <= bounds.keys():
        return Randomised(message=f"The reply must name one or more of {', '.join(bounds)}, and nothing else.")
    ranges = {name: tuple(np.clip(sorted(asked[name]), *bounds[name]).tolist()) for name in bounds if name in asked}
    cut = [name for name in ranges if sorted(asked[name]) != list(ranges[name])]
    return Randomised(ranges=ranges, message=f"Cut to the bounds: {', '.join(cut)}." if cut else "")


def draw_ranges(bounds: Ranges, count: int, seed: int) -> list[Randomised]:
    """Each end lies uniformly between 1 and its bound."""
    draw = np.random.default_rng(derive_seed(seed, "ranges")).uniform
    return [
        Randomised(ranges={k: (round(draw(low, 1), 2), round(draw(1, high), 2)) for k, (low, high) in bounds.items()})
        for _ in range(count)
    ]
