"""The diagnostic method's analysis of a reward (diagnostic-driven refinement, arXiv 2605.28918).

It looks for the paper's three faults: flooding, misunderstood fields and weak shaping. The thresholds are ours.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from rewardsmith.evaluate.feedback import Diagnosis
from rewardsmith.records.arrays import Array
from rewardsmith.records.audit import Finding
from rewardsmith.records.evaluation import TrainedCandidate
from rewardsmith.records.plans import EvaluatePlan
from rewardsmith.records.task import TaskInfo
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.coverage import coverage_set

LOW_SUCCESS = 0.5
"""Flooding and weak shaping are diagnosed only below this success rate."""
FLOOD_SHARE = 0.8
"""Flooding: failing earns at least this share of what succeeding does."""
WEAK_SHARE = 0.1
"""Weak shaping: the reward's variation before success is less than this share of the reward for success."""

TAXONOMY = {
    "flooding": "Reward flooding: pay that recurs at every step outweighs finishing, so the policy lingers. "
    "Pay once for each change, or turn the pay into a cost for what is still to do.",
    "misunderstanding": "Misunderstood fields: a component never fires, even when the task is done well. "
    "Check its condition against the fields' meanings and ranges.",
    "weak_shaping": "Weak shaping: next to nothing is paid on the way to the goal, so the policy never finds it. "
    "Add or strengthen pay for the steps in between.",
}


def diagnose(candidate: TrainedCandidate, plan: EvaluatePlan, store: Store) -> Diagnosis:
    """Figures about a trained reward on the coverage set, and the faults that they show.

    With `feedback.diagnosis=metrics` it gives only the figures. `taxonomy` adds the list of all three faults, and
    `labels` adds those that were found. Raises RewardFault if the reward breaks.
    """
    coverage, detail = coverage_set(plan.task.ref.name, store), plan.feedback.diagnosis
    with Program(candidate.code, plan.task, plan.limits) as program:
        components = program.components(coverage.transitions)
    figures, faults = _measure(candidate, plan.task, components, coverage.step_score > 0)
    lines = ["Diagnostics:", *(f"- {figure}" for figure in figures)]
    if detail == "taxonomy":
        lines += ["Rewards commonly fail in these ways:", *(f"- {text}" for text in TAXONOMY.values())]
    if detail == "labels" and faults:
        lines += ["This reward shows these faults:", *(f"- {fault.message}" for fault in faults)]
    return Diagnosis("\n".join(lines), faults if detail == "labels" else ())


def _measure(
    candidate: TrainedCandidate, task: TaskInfo, components: Mapping[str, Array], succeeded: Array
) -> tuple[list[str], list[Finding]]:
    """`components` and `succeeded` describe the coverage set, and have shape (transitions,)."""
    assert candidate.supervision
    curves = candidate.curves
    per_step = {name: values[-1] for name, values in curves.components.items()}
    length, success_rate = curves.episode_length[-1], candidate.supervision.curve[-1]
    figures = [
        f"{name}: non-zero on {np.mean(values != 0):.1%} of varied transitions; "
        f"{per_step.get(name, 0) * length:.3g} per episode at the end of training"
        for name, values in components.items()
    ]
    faults = []
    # If no transition succeeds, a component that is always zero may simply be the bonus for success.
    if task.measure != "success" or succeeded.any():
        silent = [name for name, values in components.items() if not values.any() and not any(curves.components[name])]
        if silent:
            faults.append(_fault("misunderstanding", silent))
    if task.measure != "success" or succeeded.all() or not succeeded.any():
        return figures, faults

    total = np.sum(list(components.values()), axis=0)
    on_success, policy_mean = total[succeeded].mean(), sum(per_step.values())
    figures += [
        f"success rate at the end of training: {success_rate:.0%}",
        f"a successful step pays {on_success:.3g}; the policy's steps pay {policy_mean:.3g} on average",
    ]
    if success_rate >= LOW_SUCCESS:
        return figures, faults

    # Where success ends the episode, it is rewarded once, and is compared with a whole episode of failing.
    # Otherwise it is rewarded at every step, and single steps are compared, counting from the lowest reward.
    steps = length if task.can_terminate else 1.0
    lowest = 0.0 if task.can_terminate else total.min()
    for_success, for_failing = on_success - lowest, (policy_mean - lowest) * steps
    shaping = np.abs(total[~succeeded] - np.median(total[~succeeded])).mean() * steps
    recurring = [
        name for name, values in components.items() if per_step[name] > 0 and np.mean(values[~succeeded] > 0) > 0.25
    ]
    positive_reward = sum(max(value, 0) for value in per_step.values())
    mostly_recurring = sum(per_step[name] for name in recurring) > 0.5 * positive_reward
    if mostly_recurring and for_failing > FLOOD_SHARE * max(for_success, 0):
        faults.append(_fault("flooding", recurring))
    elif shaping < WEAK_SHARE * abs(for_success) and not faults:
        faults.append(_fault("weak_shaping", ()))
    return figures, faults


def _fault(kind: str, components: Sequence[str]) -> Finding:
    message = f"{TAXONOMY[kind]} See: {', '.join(components)}." if components else TAXONOMY[kind]
    return Finding(kind=kind, message=message, components=tuple(components))
