"""The lean Meta-World simulator against the package's own `step`."""

from contextlib import closing

import numpy as np
import pytest

from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.sim.start import make_simulator
from rewardsmith.tasks.suites.limits import MANIPULATION
from rewardsmith.tasks.suites.metaworld import TASKS

STEPS = 110


@pytest.mark.slow
@pytest.mark.parametrize("name", TASKS | MANIPULATION)
def test_the_lean_simulator_matches_the_package(name):
    task = (TASKS | MANIPULATION)[name]
    with closing(make_simulator(task)) as lean, closing(make_simulator(task, original=True)) as original:
        assert type(original) is Simulator and type(lean) is not Simulator
        expert = task.expert()
        first = original.reset(1)
        np.testing.assert_allclose(lean.reset(1), first, atol=1e-9)
        ours, theirs = [], []
        for _ in range(STEPS):
            action = expert(original)
            for sim, steps in ((lean, ours), (original, theirs)):
                steps.append(np.hstack([sim.step(action)[0], sim.observation(), *sim.outcome()]))
        ours, theirs = np.array(ours), np.array(theirs)
        np.testing.assert_allclose(ours[:, :-2], theirs[:, :-2], atol=1e-4, err_msg="states")
        np.testing.assert_allclose(ours[:, -2], theirs[:, -2], atol=1e-2, err_msg="reference reward")
        np.testing.assert_array_equal(ours[:, -1], theirs[:, -1], err_msg="success")

        for seed in (2, 3, 4):
            np.testing.assert_allclose(lean.reset(seed), original.reset(seed), atol=1e-9)
        np.testing.assert_array_equal(original.reset(1), first, err_msg="earlier episodes show")
        np.testing.assert_allclose(lean.reset(1), first, atol=1e-9, err_msg="earlier episodes show")
