"""Proposes ranges over which to randomise the physics: by a model, or at random."""

import re

import numpy as np
from pydantic import FiniteFloat, TypeAdapter, ValidationError

from rewardsmith.generate.proposer import render_prompt, without_thinking
from rewardsmith.records.base import derive_seed
from rewardsmith.records.calls import Message, Request
from rewardsmith.records.randomisation import Randomised, Ranges

MEANINGS = {
    "friction": "of every contact",
    "mass": "of every body, with its inertia",
    "motor": "the strength of every actuator",
    "damping": "of every joint",
}


def range_requests(goal: str, bounds: Ranges, count: int, seed: int) -> list[Request]:
    """The model sees the goal and the bounds, but no code."""
    messages = (Message(role="user", text=render_prompt("ranges", goal=goal, bounds=bounds, meanings=MEANINGS)),)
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
