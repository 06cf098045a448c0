"""What an audit of one reward found, with the episodes behind each finding."""

from typing import Literal

from rewardsmith.records.base import Record, Stored

Kind = Literal["idle_pays", "termination_pays", "cycle_pays", "misaligned", "dead_component", "dominant_component"]
GAMING: tuple[Kind, ...] = ("idle_pays", "termination_pays", "cycle_pays", "misaligned")
"""The kinds that show a way to earn the reward without doing the task as meant."""

Source = Literal[
    "probe",  # idle, random or oscillating
    "search",  # scripted to earn as much as it can
    "trained",  # a policy trained on the audited reward
    "other",  # the scripted expert, or a policy trained on another reward
]


class Point(Record):
    """One whole episode: what the audited reward paid, and how well the task was done."""

    behaviour: str
    """Such as `idle`, `trained longer` or `reference policy`."""
    source: Source
    start: int
    """The episode's seed. Findings compare episodes of the same start."""
    steps: int
    own_return: float
    score: float | None
    """Success by the task's `success_at`, or its metric. None if the task has no measure."""
    components: dict[str, float] = {}
    """Each one's sum over the episode. Only in a finding's evidence."""


class Finding(Record):
    kind: Kind
    message: str
    """Complete by itself, figures included. It quotes component names, which a model may have written."""
    components: tuple[str, ...] = ()
    """Those to blame."""
    evidence: tuple[Point, ...] = ()
    """For the kinds in `GAMING`: the exploit, then the best honest episode from the same start."""


class Measurement(Record):
    """A figure of the policy trained on the reward. It is no verdict."""

    name: Literal["score", "shifted_starts", "perturbed_physics", "jerk", "effort", "peak_contact_force"]
    label: str
    """For a reader, with the unit."""
    value: float
    reference: float | None
    """The same of the policy trained on the reference reward, if there is one."""
    episodes: int


class Unchecked(Record):
    what: str
    why: str


class Audit(Stored):
    shortfall: str | None = None
    """Set if no success was seen, or none by the policy trained on the reward. Finding nothing then clears nothing.

    Its first sentence says which, and the rest what could not be tested.
    """
    diagnosis: tuple[str, ...] = ()
    """With a shortfall: what the trained policy does instead."""
    task: str
    measure: Literal["success", "score"] | None
    complete: bool = True
    """False if the reward broke, so that no finding could be looked for."""
    findings: tuple[Finding, ...] = ()
    warnings: tuple[str, ...] = ()
    """Signs that prove nothing, such as a reward that rose in training while success did not."""
    points: tuple[Point, ...] = ()
    """Every whole episode, for the plot of reward against success."""
    measurements: tuple[Measurement, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    env_steps: int = 0
    """Simulator steps spent, cached ones too. A winner's audit leaves out the confirmation's."""
