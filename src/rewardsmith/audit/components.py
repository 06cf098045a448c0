"""The findings about single components: one that never changes, and one that drowns the rest."""

from collections.abc import Mapping, Sequence

import numpy as np

from rewardsmith.audit.runs import IDLE, Paid, pass_mark, passes
from rewardsmith.records.arrays import Array
from rewardsmith.records.audit import Finding, Unchecked
from rewardsmith.records.task import TaskInfo

DOMINANCE = 20
"""A dominant component varies this many times as much as all the others together."""
ABOVE_IDLE = 0.1
"""In its own deviations: how much more a step it must pay a success than idling, to count as the task."""
CLOSER = 0.3
"""A component is not the task if another's correlation with the steps' scores is higher by this much."""


def component_findings(
    paid: Sequence[Paid], groups: Sequence[Sequence[Paid]], sampled: Mapping[str, Array], info: TaskInfo
) -> tuple[list[Finding], list[Unchecked]]:
    """`groups` holds the runs of each probed start, and `sampled` the components on further transitions."""
    values = {name: np.concatenate([part, *(each.components[name] for each in paid)]) for name, part in sampled.items()}
    spread = {name: float(part.std()) for name, part in values.items()}
    negligible = 1e-10 * max(spread.values())
    live = {name: value for name, value in spread.items() if value > max(negligible, 1e-12 * abs(values[name][0]))}
    marks = [pass_mark(group, info.measure) for group in groups]
    findings, unchecked = [], []
    for name in (name for name in values if name not in live):
        level = 0.0 if abs(values[name][0]) <= negligible else values[name][0]
        if level and info.can_terminate:  # A constant is the pay for staying alive, or the price of time.
            continue
        if not level and info.measure != "score" and all(mark is None for mark in marks):
            why = "it was always 0, but no success was seen, and it may be the pay for one"
            unchecked.append(Unchecked(what=f"whether `{name}` is dead", why=why))
            continue
        message = (
            f"`{name}` is {level:.4g} on all {len(values[name]):,} transitions seen, so it teaches nothing. "
            "Check its condition against the fields' ranges, or remove it."
        )
        findings.append(Finding(kind="dead_component", message=message, components=(name,)))

    if len(live) > 1:
        loudest = max(live, key=lambda name: live[name])
        others = {name: value for name, value in live.items() if name != loudest}
        ratio = live[loudest] / sum(others.values())
        judged = [(group, mark) for group, mark in zip(groups, marks, strict=True) if mark is not None]
        excused = judged and all(_is_the_task(loudest, live[loudest], *each) for each in judged)
        if ratio >= DOMINANCE and (not excused or (info.measure == "score" and _drowns_the_score(loudest, paid))):
            listed = ", ".join(f"`{name}` {value:.3g}" for name, value in others.items())
            message = (
                f"`{loudest}` varies {ratio:,.0f} times as much as all other components together (standard deviation "
                f"per step {live[loudest]:.3g}; {listed}), so the learner hardly sees them. Scale it down."
            )
            findings.append(Finding(kind="dominant_component", message=message, components=(loudest,)))
    return findings, unchecked


def _drowns_the_score(name: str, paid: Sequence[Paid]) -> bool:
    """Whether a quieter component follows the score, step by step, far better than this one."""
    played = [(each.components, each.run.played.step_score) for each in paid if each.run.played]
    scores = np.concatenate([step_score for _, step_score in played])
    values = {key: np.concatenate([components[key] for components, _ in played]) for key in played[0][0]}
    fit = {key: np.corrcoef(each, scores)[0, 1] for key, each in values.items() if np.ptp(each) and np.ptp(scores)}
    return bool(max(fit.values(), default=0.0) - fit.get(name, 0.0) > CLOSER)


def _is_the_task(name: str, spread: float, group: Sequence[Paid], mark: float) -> bool:
    """Whether the component by itself puts success ahead of failure and idling, and training on the reward succeeded.

    A policy that was trained on the component earns much of it anyway, so other successes are asked first.
    """
    trained = [passes(each.run, mark) for each in group if each.run.source == "trained"]
    won = [each for each in group if passes(each.run, mark) and each.run.source != "probe"]
    won = [each for each in won if each.run.source == "other"] or won
    if not won or (trained and not any(trained)):
        return False
    best = max(won, key=lambda each: each.sums[name])
    idle = [each for each in group if each.run.behaviour == IDLE]
    lost = [each for each in group if each.run.source != "search" and not passes(each.run, mark)]
    if any(each.sums[name] >= best.sums[name] for each in (*lost, *idle)):
        return False
    # Whatever pays at every step adds up for an episode that lasts longer, however irrelevant it is.
    rate = best.components[name].mean()
    outlived = (each for each in idle if len(each.rewards) < len(best.rewards))
    return all(rate - each.components[name].mean() > ABOVE_IDLE * spread for each in outlived)
