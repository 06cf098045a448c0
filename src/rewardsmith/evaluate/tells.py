"""Finds the fields that would tell a judge, or an unsupervised proposer, the task's score."""

import numpy as np

from rewardsmith.records.task import TaskInfo
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.coverage import coverage_set

_THE_SAME = 0.999


def without_tells(task: TaskInfo, store: Store) -> dict[str, slice]:
    """`task.columns()` without the fields that move as one with the score, such as a success flag.

    Where no sampled step succeeded, any flag that was never seen to change may be that one.
    """
    if task.measure is None:
        return task.columns()
    coverage = coverage_set(task.ref.name, store)
    states, score = coverage.transitions.next_state, coverage.step_score

    def tells(at: slice) -> bool:
        values = states[:, at.start]
        if at.stop - at.start > 1:
            return False
        if np.ptp(values) and np.ptp(score):
            return bool(abs(np.corrcoef(values, score)[0, 1]) > _THE_SAME)
        return not (np.ptp(values) or np.ptp(score)) and values[0] in (0, 1)

    return {name: at for name, at in task.columns().items() if not tells(at)}
