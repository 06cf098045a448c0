"""An audit's result, and `Finding`, the one record that says what is wrong with a reward."""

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
    """One whole episode: its return under the audited reward, and its task score."""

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
    """One thing that is wrong with a reward, or with the policy that it trained."""

    kind: str
    """A `Kind` of the audit, or the name of a diagnosis."""
    message: str
    """Complete by itself, figures included. It quotes component names, which a model may have written."""
    components: tuple[str, ...] = ()
    """The reward components that cause it."""
    evidence: tuple[Point, ...] = ()
    """For the kinds in `GAMING`: the exploit, then the best intended behaviour from the same seed."""


class Measurement(Record):
    """A figure of the policy trained on the reward, such as its jerk. No finding rests on it."""

    name: Literal["score", "shifted_starts", "perturbed_physics", "jerk", "effort", "peak_contact_force"]
    label: str
    """For a reader, with the unit."""
    value: float
    reference: float | None
    """The same of the policy trained on the reference reward, if there is one."""
    episodes: int


class Unchecked(Record):
    """A check that could not be made, and the reason."""

    what: str
    why: str


class Audit(Stored):
    shortfall: str | None = None
    """Set if nothing succeeded, if the trained policy never did, or if doing nothing succeeds.

    An audit without findings then clears nothing. The first sentence says which case it is, and the rest what could
    not be tested.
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
