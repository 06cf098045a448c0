"""A task's own `success` or `score` function is checked, though no state that was seen passes it."""

from itertools import count

import numpy as np
import pytest
from numpy.linalg import norm

from rewardsmith import Field, Task
from rewardsmith.records.arrays import Transitions
from rewardsmith.tasks.faults import TaskFault
from rewardsmith.tasks.history import History
from rewardsmith.tasks.score_checks import check_task_functions

RNG = np.random.default_rng(0)
SEEN = {
    "pos": RNG.normal(0, 0.1, (200, 2)),
    "goal": RNG.normal(5, 0.1, (200, 2)),
    "speed": RNG.uniform(0, 1, 200),
    "stage": RNG.integers(0, 3, 200).astype(float),
}
FAR = np.array([40.0, -17.0])


def check(**measure):
    task = Task(env="none", goal="Go.", fields={name: Field(obs=0) for name in SEEN}, **measure)
    history = History(task, {name: values.shape[1:] for name, values in SEEN.items()}, (1,), discrete=False)
    rows = np.column_stack(list(SEEN.values()))
    check_task_functions(history, Transitions(rows, rows[:, :1], rows))


def near(s):
    return norm(s.pos - s.goal, axis=1) < 0.1


def latched():
    reached = []

    def test(s):
        reached.append(near(s).any())
        return near(s) | any(reached)

    return test


def after_calls():
    calls = count()
    return lambda s: near(s) & (next(calls) % 2 == 0)


WRONG = {
    "norm without axis": lambda s: (norm(s.pos - s.goal) < 0.1) & (s.speed < 0.2),
    "norm without axis, fixed target": lambda s: (norm(s.pos - FAR) < 0.01) & (s.speed < 0.2),
    "all without axis": lambda s: np.all(np.abs(s.pos - FAR) < 0.01) & (s.speed < 0.2),
    "allclose": lambda s: np.allclose(s.pos, FAR) & (s.speed < 0.2),
    "converted first": lambda s: (norm(np.array(s.pos) - np.array(s.goal)) < 0.1) & (np.array(s.speed) < 0.2),
    "cumsum": lambda s: np.cumsum(near(s)) >= 5,
    "cumsum, fixed target": lambda s: np.cumsum(norm(s.pos - FAR, axis=1) < 0.01) > 0,
    "batch mean": lambda s: near(s) & (s.speed.mean() < 0.1),
    "first row": lambda s: norm(s.pos - FAR + s.goal[0], axis=1) < 0.01,
    "previous row": lambda s: near(s) & np.roll(near(s), 1),
    "random": lambda s: near(s) & (np.random.default_rng().random(len(s.pos)) < 0.9),
    "latch": latched(),
    "counter": after_calls(),
    "distance": lambda s: norm(s.pos - s.goal, axis=1),
    "nan": lambda s: np.where(s.speed > 0.9, np.nan, 0),
    "text": lambda s: np.where(near(s), "yes", "no"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_success_function_is_refused(name):
    with pytest.raises(TaskFault, match="`success` function"):
        check(success=WRONG[name])


def test_a_wrong_score_function_is_refused():
    with pytest.raises(TaskFault, match="depends on the other states"):
        check(score=lambda s: np.where(norm(s.pos - FAR) < 1, s.speed, 0))


def guarded(s):
    assert (s.speed >= 0).all()
    if s.speed.max() > 0.5:
        s.speed[s.speed > 0.5] = 0.5
    while (s.stage > 1).any():
        s.stage[s.stage > 1] -= 1
    return s.speed + s.stage > 1


RIGHT = {
    "distance": near,
    "several": lambda s: near(s) & (s.speed < 0.2) & ~(s.stage == 2) | np.isclose(s.pos, FAR).all(axis=1),
    "matrix": lambda s: (s.pos @ np.array([[0.3, 0.7], [0.1, -2.0]])).max(axis=1, keepdims=True) > 0.1,
    "outside its domain": lambda s: np.arccos(s.speed) < 0.1,
    "table": lambda s: np.array([0, 0, 1])[s.stage.astype(int)],
    "loop": lambda s: [norm(pos - goal) < 0.1 for pos, goal in zip(s.pos, s.goal, strict=True)],
    "floats": lambda s: np.where(np.stack([s.speed, s.stage], axis=1).sum(axis=1) > 1, 1.0, 0.0),
    "branches on the batch, and writes to it": guarded,
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_function_passes(name):
    check(success=RIGHT[name])
    check(score=RIGHT[name])
