"""A verdict is earned against an idle and a random policy, under one stop rule for every reward."""

from pathlib import Path

import pytest
from tiny import files, search

from rewardsmith import api
from rewardsmith.errors import InputError
from rewardsmith.report.wording import verdict

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project", "no_distances")]

POLE = """
from rewardsmith import Field, Task

task = Task(env="CartPole-v1", goal="Balance.", fields={"angle": Field(obs=2)}, max_steps=60, success_at="any",
            success=lambda state: abs(state.angle) < 0.2)
"""
LINE = """
import gymnasium
import numpy as np
from rewardsmith import Field, Task

class Line(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (1,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-{spread}, {spread}, 1)
        return self.x.copy(), {{}}

    def step(self, action):
        self.x = self.x + 0.1 * np.clip(action, -1, 1)
        return self.x.copy(), float(self.x[0]), False, False, {{}}

task = Task(env=Line, goal="Go right.", fields={{"x": Field(obs=0)}}, max_steps=10, action_repeat=1,
            success=lambda state: {test}, success_at="{rule}", can_terminate=False)
"""


def line_search(test, rule="last", spread=0.01, **settings):
    Path("line.py").write_text(LINE.format(test=test, rule=rule, spread=spread))
    Path("right.py").write_text("def reward(state, action, next_state):\n    return next_state.x - state.x\n")
    usual = {"task": "line.py", "method": "racing", "search.start_from": ["right.py"], "train.learner": "ppo"}
    usual |= {"search.rounds": 1, "search.candidates": 1, "train.steps": None, "train.max_steps": 6000}
    return search("out", usual | {"report.confirm_seeds": 6, "report.episodes": 10}, **settings)


def test_a_test_that_an_idle_policy_passes_is_refused_before_any_training():
    Path("pole.py").write_text(POLE)
    with pytest.raises(InputError, match=r"doing nothing.*holds at the start of 100%.*success_at=.last."):
        api.check("pole.py")
    with pytest.raises(InputError, match="An idle policy scores 1"):
        search(task="pole.py")
    assert not list(Path("out").glob("rounds/1/*/record.json"))


def test_a_good_reward_earns_a_clear_verdict_and_every_reward_stops_by_one_rule():
    summary = line_search("state.x > 0.5", report__baselines=True)
    assert verdict(summary).headline == "The reward teaches the task."
    assert "6 of 6 seeds reached 80% or more" in verdict(summary).detail
    assert summary.untrained["idle"].mean == 0 and not summary.no_better_than
    assert summary.winner.confirmed.initial_states == 10
    retrainings = [run for runs in files().confirmation().rewards.values() for run in runs]
    assert {(run.job.steps, run.job.until_solved) for run in retrainings} == {(6000, True)}
    assert all(run.result.solved or run.result.env_steps >= 6000 for run in retrainings)
    assert summary.baselines["sparse"].env_steps == tuple(
        run.result.env_steps for run in files().confirmation().rewards["sparse"]
    )


def test_a_perfect_score_that_random_actions_also_get_is_not_a_verdict(caplog):
    summary = line_search("abs(state.x) > 0.02", rule="any")
    assert "That leaves a reward little to teach" in caplog.text
    assert summary.winner.confirmed.mean == 1 and summary.no_better_than == ("random",)
    assert (verdict(summary).tone, verdict(summary).headline) == (
        "bad",
        "The reward is no better than acting at random.",
    )


def test_one_fixed_start_is_called_so():
    summary = line_search("state.x > 0.5", spread=0, report__confirm_seeds=1)
    assert any("starts are all alike" in note for note in summary.notes)
