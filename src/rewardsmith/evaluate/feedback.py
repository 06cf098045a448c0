"""Puts a training into words for the proposer."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from rewardsmith.records.arrays import Array, Episode
from rewardsmith.records.evaluation import SubtaskScore, TrainedCandidate
from rewardsmith.records.task import TaskInfo

SHOWN_STEPS = 6
SHOWN_VALUES = 12


def _numbers(values: Iterable[float]) -> str:
    # Significant digits, not decimals, or small components would read as zero.
    return ", ".join(f"{value:.3g}" for value in values)


def _course(name: str, values: Sequence[float]) -> str:
    extremes = f"max {max(values):.3g}, mean {np.mean(values):.3g}, min {min(values):.3g}"
    return f"- {name}: {_numbers(values)} ({extremes})"


def training_curves(entrant: TrainedCandidate, task: TaskInfo) -> str:
    """Where episodes can end, their length is the score or follows it, so only a supervised search is told it."""
    curves = entrant.curves
    lines = [f"Each component's mean per step, at even points through {curves.env_steps[-1]:,} steps of training:"]
    lines += [_course(name, values) for name, values in curves.components.items()]
    if task.can_terminate and entrant.supervision:
        lines += ["And at the same points:", _course("episode length", curves.episode_length)]
    return "\n".join(lines)


def task_score(entrant: TrainedCandidate, task: TaskInfo) -> str:
    if entrant.supervision is None:
        return ""
    name = "success rate" if task.measure == "success" else "task score (higher is better)"
    final = f"- {name} of the trained policy on new starts: {entrant.supervision.benchmark.score:.3g}"
    return "\n".join(["How well it did the task:", _course(f"{name} in training", entrant.supervision.curve), final])


def extreme_episodes(
    episodes: Sequence[Episode], rewards: Sequence[Array], columns: Mapping[str, slice], timed: bool
) -> str:
    """Samples from the episodes that earned most and least under the candidate's own reward.

    Unless `timed`, nothing says how long they lasted.
    """
    returns = [reward.sum() for reward in rewards]
    lines = []
    for label, i in (("most", int(np.argmax(returns))), ("least", int(np.argmin(returns)))):
        episode = episodes[i]
        earned = f"{returns[i]:.3g} in {len(episode)} steps" if timed else f"{rewards[i].mean():.3g} a step"
        lines.append(f"The episode that earned {label} ({earned}):")
        steps = np.linspace(0, len(episode) - 1, SHOWN_STEPS).astype(int)
        for number, t in enumerate(np.unique(steps) if timed else steps, 1):
            row, when = episode.states[t + 1], f"step {t + 1}" if timed else f"sample {number}"
            fields = "; ".join(f"{name} {_numbers(row[at][:SHOWN_VALUES])}" for name, at in columns.items())
            lines.append(f"- {when}: reward {rewards[i][t]:.3g}; {fields}")
    return "\n".join(lines)


def subtask_verdicts(verdicts: Sequence[SubtaskScore]) -> str:
    lines = [f"- {v.subtask}: {v.score:.2g}. {v.reason}".strip() for v in verdicts if v.score is not None]
    return "\n".join(["A judge watched the policy, and scored each step from 0 to 1:", *lines]) if lines else ""
