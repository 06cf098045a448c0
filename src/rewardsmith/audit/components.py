"""Finds reward components that are constant (dead), or that vary so much that they hide the others (dominant)."""

from collections.abc import Mapping, Sequence

import numpy as np

from rewardsmith.audit.episodes import IDLE, RewardedEpisode, passes, success_threshold
from rewardsmith.records.arrays import Array
from rewardsmith.records.audit import Finding, Unchecked
from rewardsmith.records.task import TaskInfo

DOMINANCE = 20
"""A dominant component varies this many times as much as all the others together."""
ABOVE_IDLE = 0.1
"""To count as rewarding the task, a component's mean per step in a success must exceed idling's by this many of its
standard deviations.
"""
CLOSER = 0.3
"""A component does not stand for the task if another's correlation with the step scores is higher by this much."""


def component_findings(
    rewarded: Sequence[RewardedEpisode],
    groups: Sequence[Sequence[RewardedEpisode]],
    sampled: Mapping[str, Array],
    info: TaskInfo,
) -> tuple[list[Finding], list[Unchecked]]:
    """The `dead_component` and `dominant_component` findings, and what could not be decided.

    `rewarded` holds every episode, `groups` those of each probed seed, and `sampled` each component's values on
    further transitions, with shape (transitions,).
    """
    values = {
        name: np.concatenate([part, *(each.components[name] for each in rewarded)]) for name, part in sampled.items()
    }
    std = {name: float(part.std()) for name, part in values.items()}
    negligible = 1e-10 * max(std.values())
    varying = {name: value for name, value in std.items() if value > max(negligible, 1e-12 * abs(values[name][0]))}
    thresholds = [success_threshold(group, info.measure) for group in groups]
    findings, unchecked = [], []
    for name in (name for name in values if name not in varying):
        level = 0.0 if abs(values[name][0]) <= negligible else values[name][0]
        if not level and any(name == each.name for each in info.requirements):  # It guards a limit that none broke.
            continue
        if level and info.can_terminate:  # A constant is then a bonus for surviving, or a cost of time.
            continue
        if not level and info.measure != "score" and all(threshold is None for threshold in thresholds):
            why = "it was always 0, but it may act only in episodes of a kind that was not seen, such as a success"
            unchecked.append(Unchecked(what=f"whether `{name}` is dead", why=why))
            continue
        message = (
            f"`{name}` is {level:.4g} on all {len(values[name]):,} transitions seen, so it teaches nothing. "
            "Check its condition against the fields' ranges, or remove it."
        )
        findings.append(Finding(kind="dead_component", message=message, components=(name,)))

    if len(varying) > 1:
        largest = max(varying, key=lambda name: varying[name])
        others = {name: value for name, value in varying.items() if name != largest}
        ratio = varying[largest] / sum(others.values())
        judged = [
            (group, threshold) for group, threshold in zip(groups, thresholds, strict=True) if threshold is not None
        ]
        justified = judged and all(_is_the_task(largest, varying[largest], *each) for each in judged)
        if (
            info.requirements
        ):  # No term alone ranks episodes by several limits, and the others were seen if all are met.
            justified = any(each.run.source == "trained" and each.run.score for each in rewarded)
        if ratio >= DOMINANCE and (
            not justified or (info.measure == "score" and _hides_a_better_component(largest, rewarded))
        ):
            listed = ", ".join(f"`{name}` {value:.3g}" for name, value in others.items())
            message = (
                f"`{largest}` varies {ratio:,.0f} times as much as all other components together (standard deviation "
                f"per step {varying[largest]:.3g}; {listed}), so the learner hardly sees them. Scale it down."
            )
            findings.append(Finding(kind="dominant_component", message=message, components=(largest,)))
    return findings, unchecked


def _hides_a_better_component(name: str, rewarded: Sequence[RewardedEpisode]) -> bool:
    """Whether another component correlates with the step scores far better than this one."""
    trajectory = [(each.components, each.run.trajectory.step_score) for each in rewarded if each.run.trajectory]
    scores = np.concatenate([step_score for _, step_score in trajectory])
    values = {key: np.concatenate([components[key] for components, _ in trajectory]) for key in trajectory[0][0]}
    fit = {key: np.corrcoef(each, scores)[0, 1] for key, each in values.items() if np.ptp(each) and np.ptp(scores)}
    return bool(max(fit.values(), default=0.0) - fit.get(name, 0.0) > CLOSER)


def _is_the_task(name: str, std: float, group: Sequence[RewardedEpisode], threshold: float) -> bool:
    """Whether this component alone ranks success above failure and idling, and training on the reward succeeded.

    A policy that was trained on the component earns much of it anyway, so successes of other policies are preferred
    as evidence.
    """
    trained = [passes(each.run, threshold) for each in group if each.run.source == "trained"]
    won = [each for each in group if passes(each.run, threshold) and each.run.source != "probe"]
    won = [each for each in won if each.run.source == "other"] or won
    if not won or (trained and not any(trained)):
        return False
    best = max(won, key=lambda each: each.sums[name])
    idle = [each for each in group if each.run.behaviour == IDLE]
    lost = [each for each in group if each.run.source != "search" and not passes(each.run, threshold)]
    if any(each.sums[name] >= best.sums[name] for each in (*lost, *idle)):
        return False
    # Any positive term adds up over a longer episode, however irrelevant it is. So compare means per step.
    rate = best.components[name].mean()
    outlived = (each for each in idle if len(each.rewards) < len(best.rewards))
    return all(rate - each.components[name].mean() > ABOVE_IDLE * std for each in outlived)
