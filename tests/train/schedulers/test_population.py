from collections import Counter
from contextlib import ExitStack

import numpy as np
import pytest

from rewardsmith.methods.lares.population import Population, PopulationJob, Thompson, matched, train_population
from rewardsmith.records.policy import Policy
from rewardsmith.records.training import TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.describe import describe

PUSH = """
import gymnasium, numpy as np
from rewardsmith import Field, Task

class Push(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.x = np.zeros(1)
        return self.x, {}

    def step(self, action):
        self.x = self.x + 0.1 * action
        return self.x, 0.0, False, False, {}

task = Task(env=Push, goal="Go right.", fields={"x": Field(obs=0)}, success=lambda state: state.x > 0.5,
            max_steps=9, hold=2, can_terminate=False)
"""


def paying(expression):
    return f"def reward(state, action, next_state):\n    return {{'pay': {expression}}}\n"


RIGHT, LEFT = paying("next_state.x - state.x"), paying("state.x - next_state.x")


@pytest.fixture
def world(project):
    (project / "push.py").write_text(PUSH)
    store = Store.default()
    return describe("push.py", store), store


def population(world, steps, rewards, starts=None, **more):
    jobs = {
        id: TrainJob(
            task=world[0].ref,
            reward=code,
            learner="sac",
            steps=steps,
            seed=i,
            start_policy=(starts or {}).get(id),
            options={"updates_per_decision": 1},
        )
        for i, (id, code) in enumerate(rewards.items())
    }
    return PopulationJob(jobs=jobs, **more)


def trained(world, steps, rewards):
    return train_population(population(world, steps, rewards).jobs, (), None, *world)


@pytest.mark.slow
def test_an_agent_that_never_acts_still_learns_its_own_reward(world, monkeypatch):
    monkeypatch.setattr(Thompson, "sweep", lambda self, arms: ["right"])
    results = trained(world, 720, {"right": RIGHT, "left": LEFT})
    assert [result.env_steps for result in results.values()] == [720, 0]
    right, left = (Policy(*world[1].get_arrays(r.policy)).act([[0.0]]).item() for r in results.values())
    assert left < -0.5 < 0.5 < right
    assert results["left"].task_curve


def test_successful_arms_act_more_but_once_a_sweep():
    rng, rates, turns = np.random.default_rng(0), {"poor": 0.1, "good": 0.8, "fair": 0.4}, Counter()
    bandit = Thompson(list(rates), rng)
    assert bandit.sweep(list(rates)) == list(rates)
    for _ in range(200):
        sweep = bandit.sweep(list(rates))
        assert len(sweep) == len(set(sweep))
        turns.update(sweep)
        for arm in sweep:
            bandit.tell(arm, rng.random() < rates[arm])
    assert turns["good"] > 3 * (turns["poor"] + turns["fair"])


def test_outcomes_past_the_window_are_forgotten():
    bandit = Thompson("ab", np.random.default_rng(0))
    for i in range(550):
        bandit.tell("a", i < 500)
        bandit.tell("b", i >= 500)
    assert bandit.sweep("ab") == ["b"]


def test_rescaling_by_hand():
    rewards, target = np.array([10.0, 30.0]), np.array([1.0, 3.0]) + 5
    assert matched(rewards, target, centre=True) == pytest.approx((0.1, 5))
    assert matched(rewards, target, centre=False) == pytest.approx((0.1, 0))
    assert matched(np.full(3, 0.1), target, centre=True) == pytest.approx((1, 6.9))


def test_the_next_round_relabels_the_buffer_rescales_to_the_elite_and_follows_it(world):
    first = trained(world, 540, {"a": RIGHT, "b": LEFT})
    rewards = {"best": RIGHT, "second": LEFT, "new": paying("1000 * next_state.x + 77")}
    starts = {"best": first["a"].policy, "second": first["b"].policy, "new": first["a"].policy}
    job = population(world, 45, rewards, starts, elites=("best", "second"), replay=first["a"].replay)
    with ExitStack() as stack:
        second = Population(job, *world, stack)
        rows, members = second.replay.contents(), second.members
        # Episodes of 9 steps are 5 decisions, the last of one step.
        assert rows["steps"].tolist() == [2, 2, 2, 2, 1] * 60
        assert np.allclose(rows["best"], (rows["next_obs"] - rows["obs"])[:, 0], atol=1e-6)
        best, new = (members[id].reward_map[0] * rows[id] + members[id].reward_map[1] for id in ("best", "new"))
        assert (new.mean(), new.std()) == pytest.approx((best.mean(), best.std()), abs=1e-6)
        assert list(members["second"].reward_map) == world[1].get_arrays(first["b"].policy)[1]["reward_map"]
        assert np.array_equal(members["new"].agent.critics.flat, members["best"].agent.critics.flat)

        anchors = {}
        for id, member in members.items():
            member.agent.update = lambda batch, anchor, id=id: anchors.update({id: anchor})
        second.train()
        assert anchors == {"best": None, "second": None, "new": members["best"].agent}


def test_a_reward_that_breaks_loses_its_seat_and_the_rest_spend_the_budget(world):
    rewards = {"broken": paying("np.log(0.2 - np.abs(next_state.x))"), "sound": RIGHT}
    results = trained(world, 180, rewards)
    assert (results["broken"].cause, results["broken"].policy, results["sound"].cause) == ("non_finite", None, None)
    assert sum(result.env_steps for result in results.values()) == 180
    assert trained(world, 180, rewards) == results
