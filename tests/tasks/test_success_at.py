"""The rule that turns each step's success into an episode's score holds wherever a score is made."""

from contextlib import closing

import numpy as np
import pytest
from sliders import slider

from rewardsmith import api
from rewardsmith.audit.runs import Arena
from rewardsmith.errors import InputError, SetupError
from rewardsmith.evaluate.interval import confirmed
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.training import SPARSE, TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.loading.describe import describe
from rewardsmith.tasks.sim.start import simulator
from rewardsmith.train.job import training

# Whatever the agent does, these succeed at 10 steps of 40.
CLOCK = {"fields": '{"t": Field(get=lambda env: env.t), "x": Field(obs=0)}'}
EARLY, LATE = "lambda state: state.t <= 10", "lambda state: state.t > 30"
CASES = [(EARLY, "any", 1, 10), (EARLY, "last", 0, 0), (LATE, "last", 1, 1), (EARLY, "share", 0.25, 10)]


@pytest.mark.slow
@pytest.mark.parametrize(("test", "rule", "score", "sparse"), CASES)
def test_training_scoring_the_audit_and_sparse_follow_the_rule(project, test, rule, score, sparse):
    name, store = slider(project, success=test, success_at=repr(rule), **CLOCK), Store.default()
    info = describe(name, store)
    with training(TrainJob(task=info.ref, reward=SPARSE, steps=500, seed=0), info, store) as run:
        run.advance()
        assert run.envs.progress.mark(500) == (sparse, score, 40)
    with closing(simulator(load_task(name))) as sim:
        audited = Arena(sim, info, 0).run("idle", "probe", lambda sim, row: np.zeros(1), 0)
    assert (audited.score, audited.played.sparse.sum()) == (score, sparse)
    assert api.train("sparse", name, steps=100, episodes=2).score == score


@pytest.mark.slow
def test_the_setting_replaces_the_rule_and_shares_no_cached_score(project):
    name = slider(project, success=EARLY, **CLOCK)
    scores = [
        api.train("sparse", name, steps=100, episodes=2, settings={"evaluate.success_at": rule}).score
        for rule in ("task", "share", "last")
    ]
    assert scores == [1, 0.25, 0]


@pytest.mark.slow
def test_a_search_selects_and_confirms_on_the_share(project):
    small = {"search.rounds": 1, "search.candidates": 2, "train.steps": 400, "report.confirm_seeds": 1}
    name = slider(project, success=EARLY, **CLOCK)
    settings = {"task": name, "evaluate.success_at": "share", "workers": 1, "report.audit": False, **small}
    summary = api.run("out", settings, report=False, track=False)
    winner = summary.winner
    assert (summary.success_at, winner.selection_score, winner.confirmed.mean) == ("share", 0.25, 0.25)
    assert winner.fitness == pytest.approx(0.25)


def test_a_share_has_an_interval_of_its_own_spread():
    # The 20 shares have a standard error of 0.02 / sqrt(19), and t is 2.093.
    result = confirmed([Benchmark(scores=(0.48, 0.52) * 5, final=(1.0,) * 10)] * 2)
    assert (result.low, result.high) == pytest.approx((0.4904, 0.5096), abs=1e-4)


def test_a_share_is_estimated_where_outcomes_are_costly(project):
    name, store = slider(project, success="'won'", success_at="'share'", env="Won", code=WON, **CLOCK), Store.default()
    info = describe(name, store)
    code = "def reward(state, action, next_state):\n    return next_state.x\n"
    with training(TrainJob(task=info.ref, reward=code, steps=500, seed=0), info, store) as run:
        run.envs._outcome_every = 16
        run.advance()
        assert run.envs.progress.mark(500).score == pytest.approx(24 / 40)


WON = """
class Won(Slider):
    def step(self, action):
        return *super().step(action)[:4], {"won": self.t > 16}
"""


def test_a_rule_that_cannot_apply_is_refused(project):
    with pytest.raises(SetupError, match="'any', 'last' or 'share'"):
        load_task(slider(project, success_at="'end'"))
    with pytest.raises(SetupError, match="no success test"):
        load_task(slider(project, success=None, success_at="'last'"))
    late = WON.replace('{"won": self.t > 16}', '{"won": True} if self.t == 40 else {}')
    with pytest.raises(InputError, match="only at an episode's last step"):
        describe(slider(project, late, env="Won", success="'won'", success_at="'share'"), Store.default())
