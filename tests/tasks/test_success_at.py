"""The rule that turns each step's success into an episode's score holds wherever a score is made."""

from contextlib import closing

import numpy as np
import pytest
from sliders import slider
from task_files import save

from rewardsmith import api
from rewardsmith.audit.episodes import BudgetedEnv
from rewardsmith.errors import InputError, SetupError
from rewardsmith.evaluate.benchmark import RolloutJob, roll_out
from rewardsmith.records.training import SPARSE, TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.scoring import Ending, Scorer
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.rollout import rollout
from rewardsmith.tasks.sim.start import make_simulator
from rewardsmith.train.job import train, training

# Whatever the agent does, these succeed at 10 steps of 40.
CLOCK = {"fields": '{"t": Field(get=lambda env: env.t), "x": Field(obs=0)}'}
WITH_GOAL = '{"t": Field(get=lambda env: env.t), "goal": Field(obs=1)}'
EARLY, LATE = "lambda state: state.t <= 10", "lambda state: state.t > 30"
CASES = [(EARLY, "any", 1, 10), (EARLY, "last", 0, 0), (LATE, "last", 1, 1), (EARLY, "share", 0.25, 10)]


@pytest.mark.slow
@pytest.mark.parametrize(("test", "rule", "score", "sparse"), CASES)
def test_training_scoring_the_audit_and_sparse_follow_the_rule(project, test, rule, score, sparse):
    name, store = slider(project, success=test, success_at=repr(rule), **CLOCK), Store.default()
    info = describe(name, store)
    with training(TrainJob(task=info.ref, reward=SPARSE, steps=500, seed=0), info, store) as run:
        run.advance()
        assert run.envs.logger.mark(500) == (sparse, score, 40)
    with closing(make_simulator(load_task(name))) as sim:
        audited = BudgetedEnv(sim, info, 0).run("idle", "probe", lambda sim, row: np.zeros(1), 0)
    assert (audited.score, audited.trajectory.sparse.sum()) == (score, sparse)
    policy = train(TrainJob(task=info.ref, reward=SPARSE, steps=100, seed=0), info, store)[0].policy
    rollouts = roll_out(RolloutJob(task=info.ref, policy=policy, first_seed=0, episodes=2), info, store)
    assert rollouts.benchmark.score == score


@pytest.mark.slow
def test_the_setting_replaces_the_rule_and_shares_no_cached_score(project):
    name = slider(project, success="lambda state: (state.t <= 10) & (state.goal > 0)", fields=WITH_GOAL)
    scores = [
        api.train("sparse", name, steps=100, episodes=10, settings={"evaluate.success_at": rule}).score
        for rule in ("any", "share", "task")
    ]
    assert 0 < scores[0] < 1 and scores[1:] == [pytest.approx(scores[0] / 4), 0]


@pytest.mark.slow
def test_a_search_selects_and_confirms_on_the_share(project):
    small = {"search.rounds": 1, "search.candidates": 2, "train.steps": 400, "report.confirm_seeds": 1}
    name = slider(project, success=EARLY, **CLOCK)
    settings = {"task": name, "evaluate.success_at": "share", "workers": 1, "report.audit": False, **small}
    summary = api.run("out", settings, report=False, track=False)
    winner = summary.winner
    assert (summary.success_at, winner.selection_score, winner.confirmed.mean) == ("share", 0.25, 0.25)
    assert winner.fitness == pytest.approx(0.25)


def test_a_share_is_estimated_where_outcomes_are_costly(project):
    name, store = slider(project, success="'won'", success_at="'share'", env="Won", code=WON, **CLOCK), Store.default()
    info = describe(name, store)
    code = "def reward(state, action, next_state):\n    return next_state.x\n"
    with training(TrainJob(task=info.ref, reward=code, steps=500, seed=0), info, store) as run:
        run.envs._options = run.envs._options._replace(outcome_every=16)
        run.advance()
        assert run.envs.logger.mark(500).score == pytest.approx(24 / 40)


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


def test_own_tasks_default_to_the_last_step_and_stored_searches_keep_their_rule(project):
    def rule(name, **arguments):
        return describe(name, Store.default(), **arguments).ref.success_at

    assert rule(slider(project)) == "last"
    assert rule(slider(project), unless_stated="any") == "any"
    assert rule(slider(project, success_at="'last'"), unless_stated="any") == "last"
    assert load_task("metaworld/reach").success_at == "any"


def scored(name, action):
    """The score and length of one episode of a constant action."""
    scorer = Scorer.of(describe(name, Store.default()))
    with closing(make_simulator(load_task(name))) as sim:
        played = rollout(sim, lambda sim, row: np.full(sim.action.size, action), 0, scorer=scorer)
    return played.score, len(played.episode)


def cartpole(project, measure):
    fields = "{'x': Field(obs=0), 'angle': Field(obs=2)}"
    task = f"Task(env='CartPole-v1', goal='Balance.', fields={fields}, max_steps=100, {measure})"
    return save(project, f"from rewardsmith import Field, Task\ntask = {task}\n")


@pytest.mark.parametrize("test", ["abs(s.angle) < 0.2", "abs(s.angle) < 0.5", "abs(s.x) < 1"])
def test_toppling_loses_the_remaining_steps_even_if_the_test_still_holds(project, test):
    share, steps = scored(cartpole(project, f"success=lambda s: {test}, success_at='share'"), 1)
    assert steps < 15 and (steps - 2) / 100 <= share <= steps / 100
    assert scored(cartpole(project, f"success=lambda s: {test}"), 1)[0] == 0


def test_toppling_avoids_no_costs_of_a_summed_score(project):
    score, steps = scored(cartpole(project, "score=lambda s: -abs(s.angle)"), 1)
    assert score < -0.2 * (100 - steps)
    assert scored(cartpole(project, "score='return'"), 1) == (steps, steps)


ENDS = """
class Ends(Slider):
    def step(self, action):
        obs, reward, *_ = super().step(action)
        return obs, reward, self.t == 11, False, {}
"""


@pytest.mark.parametrize(
    ("first_success", "stated", "share", "last"),
    [(11, None, 30 / 40, 1), (9, None, 3 / 40, 1), (9, True, 32 / 40, 1), (11, False, 1 / 40, 0), (12, True, 0, 0)],
)
def test_a_termination_earns_the_remaining_steps_only_if_it_is_a_success(project, first_success, stated, share, last):
    arguments = {"env": "Ends", "success": f"lambda s: s.t >= {first_success}", "terminates_on_success": stated}
    for rule, expected in (("share", share), ("last", last)):
        name = slider(project, ENDS, success_at=repr(rule), **arguments, **CLOCK)
        assert scored(name, 0) == (pytest.approx(expected), 11)


def test_a_failure_that_is_reported_as_truncation_loses_the_remaining_steps(project):
    def share(condition):
        code = ENDS.replace("self.t == 11, False", f"False, {condition}")
        return scored(slider(project, code, env="Ends", success="lambda s: s.t < 99", success_at="'share'", **CLOCK), 1)

    assert share("abs(self.x) > 0.12") == (3 / 40, 3)
    assert share("self.t == 20") == (1, 20)  # The environment's own time limit.


def test_the_fall_of_a_walking_robot_is_never_a_success(project):
    task = "Task(env='Hopper-v5', goal='Lean.', fields={'pitch': Field(obs=1)}, success=lambda s: abs(s.pitch) > 0.1)"
    score, steps = scored(save(project, f"from rewardsmith import Field, Task\ntask = {task}\n"), 0)
    assert score == 0 and steps < 1000


@pytest.mark.parametrize(("rule", "score"), [("any", 1), ("last", 1), ("share", 35 / 40)])
def test_an_episode_that_training_cuts_short_is_scored_as_if_its_last_state_lasted(project, rule, score):
    name, store = slider(project, success="lambda s: s.t > 5", success_at=repr(rule), **CLOCK), Store.default()
    info = describe(name, store)
    job = TrainJob(task=info.ref, reward=SPARSE, steps=500, seed=0, options={"episode_steps": 12})
    with training(job, info, store) as run:
        run.advance()
        assert run.envs.logger.mark(500)[1:] == (score, 12)


def test_a_constant_cost_per_step_still_rewards_finishing_early():
    scorer = Scorer("score", "any", episode_steps=100)
    assert scorer.score(np.full(10, -1.0), Ending.TERMINATED) == -10
