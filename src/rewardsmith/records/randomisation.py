"""The record of DrEureka's domain randomisation, `winner/randomisation.json`."""

from rewardsmith.records.base import Record, Stored
from rewardsmith.records.calls import ModelCall
from rewardsmith.records.summary import Confirmed

RANDOMISATION_FILE = "randomisation.json"
Ranges = dict[str, tuple[float, float]]
"""The lowest and highest multiplier of friction, mass, motor and damping."""


class Sweep(Record):
    """The winning policy with one parameter changed at a time."""

    nominal: float
    """Its score with nothing changed."""
    threshold: float
    """The score that passes."""
    scores: dict[str, tuple[tuple[float, float], ...]]
    """By parameter: (multiplier, score)."""
    bounds: Ranges


class Transfer(Record):
    """A policy's scores under the task's own physics, and under held-out physics that no choice was based on."""

    nominal: Confirmed
    held_out: Confirmed


class Randomised(Record):
    """One proposed set of ranges, and the policy trained on it."""

    ranges: Ranges = {}
    message: str = ""
    """Why there is no policy, or how the proposal was cut to the bounds."""
    policy_file: str | None = None
    """Relative to the summary."""
    scores: Transfer | None = None


class Randomisation(Stored):
    sweep: Sweep
    model: str | None
    """Who proposed the ranges. None if they were drawn at random within the bounds."""
    held_out: Ranges
    """Each held-out episode draws all its multipliers from these."""
    plain: Transfer
    """The winner's confirmation policies, trained without randomisation."""
    randomised: Transfer | None
    """The scores of all the `proposals` that were trained, pooled, so that picking the best cannot bias them."""
    proposals: tuple[Randomised, ...]
    calls: tuple[ModelCall, ...] = ()
    env_steps: int
    """Spent on the sweep, the trainings and their scoring."""
