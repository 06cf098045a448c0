"""MIRA's pathologies, the faults that learned weights cannot fix, and the strategy that edits a reward only for those.

MIRA calls a reward's components factors, and a factor's learned multiplier its gate.
"""

from collections.abc import Iterator, Sequence
from statistics import fmean

from numpy.random import Generator

from rewardsmith.config.settings import Settings
from rewardsmith.evaluate.feedback import Diagnosis
from rewardsmith.records.audit import Finding
from rewardsmith.records.candidates import Brief
from rewardsmith.records.state import SearchState
from rewardsmith.records.training import Combination
from rewardsmith.select.strategy import Greedy

SOLVED = 0.9
"""From this success rate on, nothing counts as a pathology."""
LEAST_GAIN = 0.05
"""A smaller rise from a training's first third to its last is a plateau. In success rate, or as a share of a score."""
DEAD_GATE = 0.1
"""A factor whose mean multiplier is below this has been switched off."""
LEAST_AGREEMENT = 0.3
"""The lowest correlation of returns with outcomes that counts as a fit."""


def clashes(settings: Settings) -> Iterator[str]:
    learner, name = settings.traits("train.learner"), settings.train.learner
    if not learner.has_network:
        yield f"`{name}` has no network, so it cannot use train.combine=learned. Use train.learner=ppo."
    if learner.off_policy:
        yield (
            f"train.combine=learned changes the reward during training, and `{name}` would go on learning "
            "from the old one. Use train.learner=ppo."
        )


def diagnose(combination: Combination, curve: Sequence[float], measure: str | None) -> Diagnosis:
    """The learned weights and the pathologies, with advice on the first. `curve` is the task's score in training."""
    found = pathologies(combination, curve, measure)
    lines = ["The components are factors: a network learned to weigh them so that returns agree with outcomes."]
    lines += [
        f"- {name}: multiplied by {gate:.2g} on average; {combination.influence[name]:.0%} of the reward's variation"
        for name, gate in combination.gates.items()
    ]
    if combination.agreement is not None:
        lines.append(f"Correlation of return and outcome: {combination.agreement:.2f}")
    if found:
        lines.append(
            f"{found[0].message} Keep the other factors and their names: the policy and their weights carry over."
        )
    return Diagnosis("\n".join(lines), found)


def pathologies(combination: Combination, curve: Sequence[float], measure: str | None) -> list[Finding]:
    """Any of `dead_factor`, `poor_fit` and `plateau`, in that order."""
    third = max(1, len(curve) // 3)
    early, late = fmean(curve[:third]), fmean(curve[-third:])
    if measure == "success" and late >= SOLVED:
        return []
    found = []
    # A factor that never varies is not counted as dead. It may be the bonus for a success that has not come yet,
    # or a constant that decides whether ending an episode is worthwhile.
    gates = combination.gates
    dead = [name for name, gate in gates.items() if gate < DEAD_GATE and combination.plain_influence[name]]
    if dead:
        dead.sort(key=lambda name: gates[name])
        message = (
            f"These factors were switched off, since they do not help to predict the outcome: {', '.join(dead)}. "
            "Drop or rewrite the first of them."
        )
        found.append(Finding(kind="dead_factor", message=message, components=tuple(dead)))
    if combination.agreement is not None and combination.agreement < LEAST_AGREEMENT:
        message = "No weighing of the factors tells good episodes from bad ones. Add the one factor that would."
        found.append(Finding(kind="poor_fit", message=message))
    scale = 1 if measure == "success" else max(abs(early), abs(late))
    if late - early <= LEAST_GAIN * scale:
        message = "The task's score has stopped rising. Add one factor for the step at which the policy is stuck."
        found.append(Finding(kind="plateau", message=message))
    return found


class OnFault(Greedy):
    """Keeps the latest winner unchanged while it has no diagnosis, and otherwise asks for a structural edit."""

    def ask(self, state: SearchState, count: int, rng: Generator) -> list[Brief]:
        winners = self._round_winners(state)
        if not winners:
            return [Brief()] * count
        healthy = winners[-1].status == "trained" and not winners[-1].evaluation.diagnoses
        return [Brief(operator="keep" if healthy else "structure", parents=(winners[-1].id,))] * count
