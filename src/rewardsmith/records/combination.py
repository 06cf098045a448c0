"""The record of MIRA's learned combination: a network that weighs a reward's components, which MIRA calls factors."""

from rewardsmith.records.base import Record


class Combination(Record):
    code: str
    """The factors and the frozen network as one reward. This is what is confirmed and exported."""
    gates: dict[str, float]
    """Each factor's mean multiplier over the training's episodes. The plain sum has 1 throughout."""
    influence: dict[str, float]
    """Each factor's share of the variation of the reward from step to step."""
    plain_influence: dict[str, float]
    """The same in the plain sum."""
    agreement: float | None
    """The correlation of episodes' returns with their outcomes. None if all outcomes were alike."""
