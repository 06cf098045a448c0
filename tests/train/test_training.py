import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from task_files import save

from rewardsmith.evaluate.benchmark import RolloutJob, roll_out
from rewardsmith.records.policy import Policy
from rewardsmith.records.training import TrainJob
from rewardsmith.rewards.source import RewardSource
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.start import make_vec_env
from rewardsmith.train.checkpoints import keep
from rewardsmith.train.environments import Environments
from rewardsmith.train.job import train
from rewardsmith.train.learners.ppo import PpoOptions

COUNTER = """
import gymnasium, numpy as np
from rewardsmith import Field, Task

class Counter(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 99, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(1), {}

    def step(self, action):
        self.count += 1
        return np.array([self.count]), 0.0, bool(action[0] > 0.9), False, {}

task = Task(env=Counter, goal="Count.", fields={"count": Field(obs=0)}, max_steps=5, MEASURE)
"""
MILESTONES = """
def reward(s, action, n):
    door = n.door_unlocked - s.door_unlocked
    return {"key": n.has_key - s.has_key, "door": door, "goal": n.at_goal, "time": -0.01}
"""


@pytest.fixture
def store(project):
    return Store.default()


def trained(store, task="minigrid/door-key-5x5", reward=MILESTONES, **job):
    info = describe(task, store)
    return train(TrainJob(**{"task": info.ref, "reward": reward, "steps": 1024, "seed": 0} | job), info, store)[0]


def counting(project, store, reward, program=None, measure="success=lambda state: state.count == 4, success_at='any'"):
    name = save(project, COUNTER.replace("MEASURE", measure))
    job = TrainJob(task=describe(name, store).ref, reward=reward, steps=99, seed=0)
    return Environments(
        make_vec_env(describe(name, store), 2),
        job,
        PpoOptions(action_repeat=2),
        RewardSource(job.reward, program),
        describe(name, store),
    )


def test_no_transition_spans_two_episodes_and_held_steps_all_count(project, store):
    obs = []
    program = SimpleNamespace(components=lambda batch: obs.append(batch) or {"count": batch.next_state[:, 0]})
    program.reads_start = program.reads_history = False
    envs = counting(project, store, "code", program)
    # The second environment terminates at once in its second decision. The first runs out of time in its third.
    steps = [envs.step(np.array([[0.0], [float(i == 1)]])) for i in range(4)]
    rewards = envs.rewards()
    assert np.array_equal(obs[0].next_state, obs[0].state + 1)
    assert rewards.tolist() == [[1 + 2, 1 + 2], [3 + 4, 3], [5, 1 + 2], [1 + 2, 3 + 4]]
    assert envs.env_steps == len(obs[0]) == 14
    assert [step.next_obs.ravel().tolist() for step in steps] == [[2, 2], [4, 3], [5, 2], [2, 4]]
    assert [step.terminated.tolist() for step in steps[1:3]] == [[False, True], [False, False]]
    assert [step.ended.tolist() for step in steps[1:3]] == [[False, True], [True, False]]
    assert envs.logger.mark(14) == (10.5, 0.5, 4.0)


def test_without_a_success_test_sparse_pays_the_score_at_the_end(project, store):
    envs = counting(project, store, "sparse", measure="score=lambda state: state.count")
    paid = []
    for _ in range(3):
        envs.step(np.zeros((2, 1)))
        envs.step(np.zeros((2, 1)))
        paid += envs.rewards()[:, 0].tolist()
    assert paid == [0, 0, 15, 0, 0, 15]


@pytest.mark.slow
def test_it_learns_and_a_fresh_process_repeats_the_policys_episodes(store):
    result = trained(store, steps=12_000)
    info = describe("minigrid/door-key-5x5", store)
    job = RolloutJob(task=info.ref, policy=result.policy, first_seed=2**30, episodes=10)
    rollouts = roll_out(job, info, store)
    assert rollouts.benchmark.score >= 0.8
    assert result.task_curve[-1] > result.task_curve[0]
    script = (
        "import sys; from rewardsmith.evaluate.benchmark import *\n"
        "from rewardsmith.tasks.sim.describe import describe\n"
        "job, store = RolloutJob.model_validate_json(sys.argv[1]), Store.default()\n"
        "print(roll_out(job, describe(job.task.name, store), store).model_dump_json())"
    )
    again = subprocess.run([sys.executable, "-c", script, job.model_dump_json()], capture_output=True, check=True)
    assert json.loads(again.stdout) == rollouts.model_dump(mode="json")


@pytest.mark.slow
def test_it_learns_continuous_control(store):
    result = trained(store, "mujoco/inverted-pendulum", "reference", steps=10_000)
    assert result.task_curve[-1] > 4 * result.task_curve[0]


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["quick", "standard"])
def test_equal_seeds_give_equal_policies(store, profile):
    first, again, other = (trained(store, profile=profile, seed=seed, steps=512) for seed in (0, 0, 1))
    assert first == again
    assert first.policy != other.policy


@pytest.mark.parametrize(("returns", "kept"), [((1, 5, 2), 1), ((3, 3, 3), 0)])
def test_the_peak_checkpoint_is_the_first_with_the_highest_own_return(returns, kept):
    points = [SimpleNamespace(own_return=value) for value in returns]
    peak = last = None
    for point in points:
        peak, last = keep(peak, point, "peak_reward"), keep(last, point, "last")
    assert peak is points[kept]
    assert last is points[-1]


def test_a_real_training_keeps_its_peak(store):
    result = trained(store, steps=3072, checkpoint="peak_reward")
    assert result.policy_env_steps == result.curves.env_steps[np.argmax(result.curves.own_return)]


def test_a_warm_start_begins_with_the_parents_behaviour(store):
    parent = trained(store, steps=2048)
    child = trained(store, steps=4, seed=1, start_policy=parent.policy)
    fresh = trained(store, steps=4, seed=1)
    before, warm, cold = (Policy(*store.get_arrays(r.policy)).arrays["actor.1.weight"] for r in (parent, child, fresh))
    assert np.abs(warm - before).max() < 0.02 < np.abs(cold - before).max()


def test_the_gate_stops_a_training_that_never_succeeds(store):
    result = trained(store, "minigrid/key-corridor", "sparse", steps=4096, gate_share=0.5)
    assert result.env_steps == 2048


def test_a_reward_that_breaks_in_training_is_a_result_with_a_cause(store):
    result = trained(store, reward="def reward(s, a, n):\n    return {'x': np.log(0.5 - n.has_key)}\n")
    assert (result.cause, result.policy) == ("non_finite", None)
