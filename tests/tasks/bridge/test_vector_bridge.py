"""`Task(vector_env=..., python=...)`: a batched simulator in another interpreter acts as it does in this one."""

import sys
from contextlib import closing

import numpy as np
import pytest
from task_files import OTHER_PYTHON, elsewhere, save

from rewardsmith.errors import SetupError
from rewardsmith.records.training import REFERENCE, TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.rollout import rollouts
from rewardsmith.tasks.sim.start import make_simulator, make_vec_env
from rewardsmith.train.job import train

pytestmark = pytest.mark.slow

# A point moves along x, and terminates at a time that each episode draws.
POINTS = """
import gymnasium, numpy as np
from gymnasium.spaces import Box, Dict
from rewardsmith import Field, Task

class Point(gymnasium.Env):
    observation_space, action_space = Dict(x=Box(-9, 9, (1,)), end=Box(0, 99, (1,))), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.clock, self.end = 0.0, 0, self.np_random.integers(4, 16)
        return self.observe(), {}

    def observe(self):
        return {"x": np.float32([self.x]), "end": np.float32([self.end])}

    def step(self, action):
        self.x, self.clock = self.x + 0.1 * float(action[0]), self.clock + 1
        info = {"clock": np.array([self.clock, 0.0]), "won": self.x > 0.3, "unread": object()}
        return self.observe(), self.x, bool(self.clock >= self.end), False, info

    def render(self):
        return np.full((8, 8, 3), self.clock, np.uint8)

def points(n):
    return gymnasium.vector.SyncVectorEnv([Point] * n)

task = Task(
    vector_env=points, goal="Go right.", max_steps=12, success="won", terminates_on_success=True,
    fields={"x": Field(obs=("x", 0)), "end": Field(obs=("end", 0)), "clock": Field(info="clock"), MORE},
)
"""
BY_GET = '"again": Field(get=lambda envs: np.array([env.clock for env in envs.envs]))'
ONE_SEED = """
class OneSeed(gymnasium.vector.VectorWrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=None if seed is None else int(seed), options=options)

def points(n):
    return OneSeed(gymnasium.vector.SyncVectorEnv([Point] * n))

task = """


def test_it_trains_the_same_policy_as_in_this_process(project):
    """The environment obeys reset masks, and raises when it is tried with a seed for each copy."""
    text, store, results = POINTS.replace("\ntask = ", ONE_SEED).replace("MORE", BY_GET), Store.default(), []
    for name, each in (("here.py", text), ("there.py", elsewhere(text, sys.executable))):
        info = describe(save(project, each, name), store)
        results.append(
            (info.fields, train(TrainJob(task=info.ref, reward=REFERENCE, steps=1000, seed=0), info, store)[0])
        )
    assert results[0] == results[1] and results[0][1].policy


def test_an_older_gymnasium_gives_true_last_states_and_frames(project):
    name = save(project, elsewhere(POINTS.replace("MORE", ""), OTHER_PYTHON))
    info = describe(name, Store.default())
    with closing(make_vec_env(info, 6)) as env:
        episodes = rollouts(env, lambda _, copies: np.ones((len(copies), 1)), range(6))
    for each in episodes:
        x, end, clock, _ = each.episode.states.T
        assert np.array_equal(clock, np.arange(min(end[0], 12) + 1)) and np.ptp(end) == 0
        assert np.allclose(x, 0.1 * clock) and each.score == 1
    assert sum(each.terminated for each in episodes) >= 2
    with closing(make_simulator(load_task(name), render=True)) as sim:
        sim.reset(0)
        sim.step(np.ones(1))
        assert sim.render().mean() == 1


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("MORE", '"bad": Field(get=lambda envs: envs.nothing)', "line 30.*'bad'.*no attribute 'nothing'"),
        ("vector_env=points", "vector_env=lambda n: Point()", "Return a gymnasium.vector.VectorEnv"),
    ],
)
def test_a_fault_there_is_named_here(project, old, new, says):
    text = elsewhere(POINTS.replace(old, new).replace("MORE", ""), sys.executable)
    with pytest.raises(SetupError, match=says):
        describe(save(project, text), Store.default())
