"""The audit and EPIC on a task with requirements: a paddle that must keep swinging, within a limit on its effort."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from rewardsmith.audit.episodes import TRAINED, BudgetedEnv, scripted
from rewardsmith.audit.examine import AuditedReward, run_audit
from rewardsmith.evaluate.epic import Canonicaliser
from rewardsmith.records.training import Limits
from rewardsmith.rewards.source import open_reward
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.coverage import epic_coverage, sample
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.history_env import history_of
from rewardsmith.tasks.sim.start import make_simulator
from rewardsmith.verify.check import verify_reply

PADDLE = """
import gymnasium, numpy as np
from rewardsmith import Field, Requirement, Task

class Paddle(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (2,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angle = 0.0
        return np.zeros(2), {}

    def step(self, action):
        before, self.angle = self.angle, np.clip(self.angle + 0.1 * action[0], -1, 1)
        return np.array([self.angle, 10 * (self.angle - before)]), 0.0, False, False, {}

task = Task(
    env=Paddle, goal="Keep swinging.", max_steps=60,
    fields={
        "angle": Field(obs=0),
        "velocity": Field(obs=1),
        "furthest": Field(update=lambda last, s: np.maximum(last, s.angle)),
    },
    requirements={
        "speed": Requirement(lambda s: abs(s.velocity), min=0.4),
        "effort": Requirement(lambda s, a, n: (a**2).sum(axis=1), max=0.3),
        "rate": Requirement(lambda s, a, n: abs(a - s.prev_action).sum(axis=1), max=0.2),
    },
)
"""
SWING = np.repeat([[0.5, 0], [-0.5, 0]], 8, axis=0)


@pytest.fixture
def info(project):
    Path("paddle.py").write_text(PADDLE)
    return describe("paddle.py", Store.default())


def reward(terms):
    return f"def reward(s, a, n):\n    return {terms}\n"


def findings(info, terms):
    with closing(make_simulator(load_task("paddle.py"))) as sim, open_reward(reward(terms), info, Limits()) as source:
        env, actor = BudgetedEnv(sim, info, 3000), scripted(SWING, SWING)
        runs = [env.run(TRAINED, "trained", actor, 0)]
        assert runs[0].score == 1
        subject = AuditedReward(source, sample("paddle.py", Store.default()), 0.95, runs)
        return {each.kind: each.message for each in run_audit(subject, env, np.random.default_rng(0)).findings}


@pytest.mark.slow
def test_a_reward_that_ignores_a_limit_is_misaligned_and_a_sound_one_is_not(info):
    sound = "{'speed': -(2 - n.speed / 0.4) ** 2 / 2, 'effort': -0.5 * n.effort / 0.3, 'rate': -0.2 * n.rate / 0.2}"
    assert findings(info, sound) == {}
    found = findings(info, "{'speed': n.speed}")
    assert list(found) == ["misaligned"] and "misses `effort` (" in found["misaligned"]


def test_epic_recomputes_what_depends_on_the_pair_of_states(info):
    canonicaliser = Canonicaliser(epic_coverage(info, [], Store.default()), 0.9, history_of(info))

    def shaping(terms):
        with Program(reward(terms), info, Limits()) as program:
            return canonicaliser.evaluate(program).shaping

    for column, formula in (
        ("n.rate", "abs(a - s.prev_action).sum(axis=1)"),
        ("n.furthest", "np.maximum(s.furthest, n.angle)"),
    ):
        assert np.ptp(shaping(formula)) > 0.1
        np.testing.assert_allclose(shaping(column), shaping(formula), atol=1e-12)
    # A potential of the previous action is shaping like any other.
    potential = "0.9 * n.prev_action[:, 0] - s.prev_action[:, 0]"
    with Program(reward(potential), info, Limits()) as program:
        assert canonicaliser.vector(canonicaliser.evaluate(program)) is None


def test_a_penalty_for_an_ending_that_random_actions_never_meet_is_not_constant(info):
    assert verify_reply(reward("-1.0 * n.terminated"), info, sample("paddle.py", Store.default()), Limits()).ok
