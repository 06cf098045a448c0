"""Names what is wrong with a reward, after diagnostic-driven refinement (arXiv 2605.28918).

The paper's three faults are kept. The thresholds are ours.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.records.evaluation import TrainedCandidate
from rewardsmith.records.task import TaskInfo

LOW_SUCCESS = 0.5
FLOOD_SHARE = 0.8
"""Flooding: failing pays at least this share of what succeeding does."""
WEAK_SHARE = 0.1
"""Weak shaping: all that varies on the way is worth less than this share of the pay for success."""

TAXONOMY = {
    "flooding": "Reward flooding: pay that recurs at every step outweighs finishing, so the policy lingers. "
    "Pay once for each change, or turn the pay into a cost for what is still to do.",
    "misunderstanding": "Misunderstood fields: a component never fires, even when the task is done well. "
    "Check its condition against the fields' meanings and ranges.",
    "weak_shaping": "Weak shaping: next to nothing is paid on the way to the goal, so the policy never finds it. "
    "Add or strengthen pay for the steps in between.",
}


@dataclass(frozen=True)
class Diagnosis:
    figures: tuple[str, ...]
    faults: dict[str, tuple[str, ...]]

    def words(self, detail: str) -> str:
        """`metrics` gives the figures alone, `taxonomy` adds every known fault, `labels` those found."""
        lines = ["Diagnostics:", *(f"- {figure}" for figure in self.figures)]
        if detail == "taxonomy":
            lines += ["Rewards commonly fail in these ways:", *(f"- {text}" for text in TAXONOMY.values())]
        elif detail == "labels" and self.faults:
            lines.append("This reward shows these faults:")
            for fault, names in self.faults.items():
                lines.append(f"- {TAXONOMY[fault]}" + (f" See: {', '.join(names)}." if names else ""))
        return "\n".join(lines)


def diagnose(entrant: TrainedCandidate, task: TaskInfo, covered: Mapping[str, Array], step_score: Array) -> Diagnosis:
    """`covered` holds each component on the coverage set, and `step_score` that set's success flags or scores."""
    assert entrant.supervision
    earned = {name: values[-1] for name, values in entrant.curves.components.items()}
    length, success = entrant.curves.episode_length[-1], entrant.supervision.curve[-1]
    figures = [
        f"{name}: non-zero on {np.mean(values != 0):.1%} of varied transitions; "
        f"{earned.get(name, 0) * length:.3g} per episode at the end of training"
        for name, values in covered.items()
    ]
    won = step_score > 0
    faults: dict[str, tuple[str, ...]] = {}
    # Until some behaviour has succeeded, a silent component may simply be the pay for success.
    if task.measure != "success" or won.any():
        silent = [n for n, values in covered.items() if not values.any() and not any(entrant.curves.components[n])]
        faults |= {"misunderstanding": tuple(silent)} if silent else {}
    if task.measure != "success" or won.all() or not won.any():
        return Diagnosis(tuple(figures), faults)

    total = np.sum(list(covered.values()), axis=0)
    # Success pays once where it ends the episode, and else at every step that remains.
    steps = length if task.can_terminate else 1.0
    floor = 0.0 if task.can_terminate else total.min()
    prize, income = total[won].mean() - floor, (sum(earned.values()) - floor) * steps
    guidance = np.abs(total[~won] - np.median(total[~won])).mean() * steps
    figures += [
        f"success rate at the end of training: {success:.0%}",
        f"a successful step pays {total[won].mean():.3g}; the policy's steps pay {sum(earned.values()):.3g} on average",
    ]
    if success < LOW_SUCCESS:
        recurring = [n for n, values in covered.items() if earned[n] > 0 and np.mean(values[~won] > 0) > 0.25]
        if recurring and income > FLOOD_SHARE * max(prize, 0) and _mostly(recurring, earned):
            faults["flooding"] = tuple(recurring)
        elif guidance < WEAK_SHARE * abs(prize) and not faults:
            faults["weak_shaping"] = ()
    return Diagnosis(tuple(figures), faults)


def _mostly(names: list[str], earned: Mapping[str, float]) -> bool:
    return sum(earned[name] for name in names) > 0.5 * sum(max(value, 0) for value in earned.values())
