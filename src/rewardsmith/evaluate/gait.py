"""Finds the usual faults of a gait in a policy's episodes.

Most need a field whose role is `foot_contact`, with one value for each foot, or `body_contact`. Any value above zero
counts as contact, so a force serves as well as a flag.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from rewardsmith.records.arrays import Array, Episode
from rewardsmith.records.audit import Finding
from rewardsmith.records.task import FieldInfo, TaskInfo

SETTLING_SHARE = 0.1
"""The start of each episode that is left out, in which the robot lands and gets going."""
ALWAYS, NEVER = 0.9, 0.1
"""Shares of the steps."""


def gait_findings(task: TaskInfo, episodes: Sequence[Episode]) -> list[Finding]:
    """Standing still, pronking, dragging or carrying a foot, kneeling and jitter, as far as the fields show them."""
    findings: list[Finding] = []
    feet = [field for field in task.fields if field.role == "foot_contact"]
    for field in feet:
        findings += _footfalls(field.name, _contacts(field, task, episodes))
    for field in (field for field in task.fields if field.role == "body_contact"):
        share = _contacts(field, task, episodes).any(axis=1).mean()
        if share > NEVER:
            message = f"The robot kneels or leans: `{field.name}` shows contact at {share:.0%} of the steps."
            findings.append(Finding(kind="kneeling", message=message))
    if task.action.kind == "box" and (feet or task.requirements):
        findings += _jitter(task, episodes)
    return findings


def _contacts(field: FieldInfo, task: TaskInfo, episodes: Sequence[Episode]) -> Array:
    """Whether each part touches, with shape (steps of all episodes, parts)."""
    columns = task.columns()[field.name]
    return np.vstack([each.states[1 + int(SETTLING_SHARE * len(each)) :, columns] for each in episodes]) > 0


def _footfalls(name: str, down: Array) -> Iterator[Finding]:
    duty, all_down, all_up = down.mean(axis=0), down.all(axis=1).mean(), (~down).all(axis=1).mean()
    if all_down > ALWAYS:
        message = f"The robot takes no steps: every foot of `{name}` is on the ground at {all_down:.0%} of the steps."
        yield Finding(kind="standing_still", message=message)
        return
    if len(duty) == 1:
        return
    if min(all_down, all_up) > NEVER and all_down + all_up > 2 / 3:
        message = (
            f"The robot hops with its feet together: all of `{name}` are in the air at {all_up:.0%} of the steps, "
            f"and all on the ground at {all_down:.0%}."
        )
        yield Finding(kind="pronking", message=message)
    stepping = (duty > NEVER) & (duty < ALWAYS)
    shares = ", ".join(f"{share:.0%}" for share in duty)
    for kind, verb, faulty in (("drags_foot", "drags", duty >= ALWAYS), ("carries_foot", "carries", duty <= NEVER)):
        if faulty.any() and stepping.any():
            which = " and ".join(f"`{name}[{foot}]`" for foot in np.flatnonzero(faulty))
            message = f"The robot {verb} {which} while it steps. Its feet are on the ground at {shares} of the steps."
            yield Finding(kind=kind, message=message)


def _jitter(task: TaskInfo, episodes: Sequence[Episode]) -> Iterator[Finding]:
    """Large changes of the action that mostly undo the change before. White noise does so two times in three."""
    ranges = [
        2.0 if low is None or high is None else (high - low) or 1.0
        for low, high in zip(task.action.low, task.action.high, strict=True)
    ]
    changes = [np.diff(each.actions, axis=0) / ranges for each in episodes if len(each) > 2]
    if not changes:
        return
    size = np.abs(np.vstack(changes)).mean()
    reversals = np.vstack([each[1:] * each[:-1] < 0 for each in changes]).mean()
    if size > 0.05 and reversals > 0.5:
        message = (
            f"The actions jitter: they change by {size:.0%} of their range in a step, "
            f"and {reversals:.0%} of the changes reverse the one before."
        )
        yield Finding(kind="jitter", message=message)
