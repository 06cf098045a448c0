"""Finds what learning the weights of a reward's factors cannot mend, so that only an edit of the factors can."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from rewardsmith.records.combination import Combination
from rewardsmith.records.evaluation import Evaluations
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainResult

SOLVED = 0.9
"""A success rate at which nothing counts as a pathology."""
LEAST_GAIN = 0.05
"""From a training's first third to its last: in success rate, or as a share of the score."""
DEAD_GATE = 0.1
LEAST_AGREEMENT = 0.3

_ADVICE = {
    "dead_factor": "These factors were switched off, since they do not help to predict the outcome: {}. "
    "Drop or rewrite the first of them.",
    "poor_fit": "No weighing of the factors tells good episodes from bad ones. Add the one factor that would.",
    "plateau": "The task's score has stopped rising. Add one factor for the step at which the policy is stuck.",
}


def pathologies(combination: Combination, curve: Sequence[float], measure: str | None) -> dict[str, tuple[str, ...]]:
    """Each pathology found, with the factors that show it. `curve` is the task's score during training."""
    third = max(1, len(curve) // 3)
    early, late = fmean(curve[:third]), fmean(curve[-third:])
    if measure == "success" and late >= SOLVED:
        return {}
    found: dict[str, tuple[str, ...]] = {}
    gates, varied = combination.gates, combination.plain_influence
    # A bonus for a success that has not come yet is silent without being at fault, and so is a constant
    # wherever it decides whether to end an episode. So silence alone does not make a factor dead.
    if dead := sorted((name for name in gates if gates[name] < DEAD_GATE and varied[name]), key=gates.__getitem__):
        found["dead_factor"] = tuple(dead)
    if combination.agreement is not None and combination.agreement < LEAST_AGREEMENT:
        found["poor_fit"] = ()
    if late - early <= LEAST_GAIN * (1 if measure == "success" else max(abs(early), abs(late))):
        found["plateau"] = ()
    return found


def with_pathologies(evaluations: Evaluations, results: Mapping[str, TrainResult], task: TaskInfo) -> Evaluations:
    """Adds them to the diagnoses and the feedback of each candidate whose combination was learned."""
    candidates = dict(evaluations.candidates)
    for id, evaluation in evaluations.candidates.items():
        if (combination := results[id].combination) and not evaluation.cause:
            found = pathologies(combination, results[id].task_curve, task.measure)
            feedback = f"{evaluation.feedback}\n\n{_words(combination, found)}".strip()
            candidates[id] = evaluation.model_copy(
                update={"diagnoses": evaluation.diagnoses | found, "feedback": feedback}
            )
    return evaluations.model_copy(update={"candidates": candidates})


def _words(combination: Combination, found: Mapping[str, Sequence[str]]) -> str:
    lines = ["The components are factors: a network learned to weigh them so that returns agree with outcomes."]
    lines += [
        f"- {name}: multiplied by {gate:.2g} on average; {combination.influence[name]:.0%} of the reward's variation"
        for name, gate in combination.gates.items()
    ]
    if combination.agreement is not None:
        lines.append(f"Correlation of return and outcome: {combination.agreement:.2f}")
    if found:
        kind, names = next(iter(found.items()))
        advice = _ADVICE[kind].format(", ".join(names))
        lines.append(f"{advice} Keep the other factors and their names: the policy and their weights carry over.")
    return "\n".join(lines)
