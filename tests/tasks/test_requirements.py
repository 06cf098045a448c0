"""Requirements, history and running fields, on a cart whose every value can be worked out by hand."""

import runpy
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from rewardsmith import Field, Requirement, Task, api
from rewardsmith.errors import InputError, SetupError
from rewardsmith.evaluate.benchmark import RolloutJob, roll_out
from rewardsmith.methods.lares.population import relabel, train_population
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import RequirementInfo
from rewardsmith.records.training import Limits, TrainJob
from rewardsmith.rewards.source import observed_for, open_reward
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.tasks.scoring import Scorer
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.history_env import history_of, observing
from rewardsmith.tasks.sim.limits import contradictions
from rewardsmith.tasks.sim.rollout import benchmark, rollouts
from rewardsmith.tasks.sim.start import make_vec_env
from rewardsmith.train.environments import Environments
from rewardsmith.train.job import train
from rewardsmith.train.learners.options import LearnerOptions
from rewardsmith.verify.check import verify_reply

# The action is the cart's speed. It starts at 0 or 0.001, and crashes beyond -3.
CART = """
import gymnasium, numpy as np
from rewardsmith import Field, Requirement, Task

class Cart(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-99, 99, (2,), float)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 0.001 * ((seed or 0) % 2)
        return np.array([self.x, 0.0]), {{}}

    def step(self, action):
        self.x += action[0]
        return np.array([self.x, action[0]]), float(action[0]), bool(self.x < -3), False, {{}}

task = Task({env}, goal="Drive.", max_steps=8, fields={{{fields} "x": Field(obs=0), "speed": Field(obs=1)}}, {rest})
"""
ENVS = {
    "plain": "env=Cart",
    "vector": "vector_env=lambda n: gymnasium.vector.SyncVectorEnv([Cart] * n)",
    "bridged": f"env=Cart, python={sys.executable!r}",
}
ODOMETER = '"travel": Field(update=lambda last, s: last + abs(s.speed), initial=0),'
LIMITS = """requirements={
    "speed": Requirement(lambda s: s.speed, min=0.4, unit="m/s"),
    "jerk": Requirement(lambda s, a, n: abs(a - s.prev_action)[:, 0], over="max", max=0.6),
    "travel": Requirement(lambda s: s.travel, "last", max=6),
    "swing": Requirement(lambda s: s.x - s.start.x, over=np.ptp, max=7),
}"""
HISTORY = """
def reward(state, action, next_state):
    return {"rate": action[:, 0] - state.prev_action[:, 0], "time": 1.0 * next_state.step,
            "crash": -10.0 * next_state.terminated, "first": 1.0 * (state.step == state.start.step)}
"""


def cart(fields="", rest="", env="plain"):
    Path("cart.py").write_text(CART.format(env=ENVS[env], fields=fields, rest=rest))
    return describe("cart.py", Store.default())


def drive(info, *scripts, **options):
    """An episode of each list of speeds, side by side. The last speed is held."""
    with closing(make_vec_env(info, len(scripts))) as env:

        def act(env, copies):
            steps = zip(copies, env.elapsed(copies), strict=True)
            return np.array([[scripts[copy][min(step, len(scripts[copy]) - 1)]] for copy, step in steps], float)

        return rollouts(env, act, [0] * len(scripts), scorer=Scorer.of(info), **options)


@pytest.mark.parametrize("env", ["plain", "vector", pytest.param("bridged", marks=pytest.mark.slow)])
def test_an_episode_passes_only_within_every_limit(project, env):
    info = cart(ODOMETER, LIMITS, env)
    assert [field.name for field in info.fields] == [
        "x",
        "speed",
        "travel",
        "speed_measure",
        "jerk",
        "travel_measure",
        "swing",
    ]
    assert [each.idle_meets for each in info.requirements] == [False, True, True, True]
    assert (info.measure, info.has_success_test, info.observed) == ("success", False, ("travel", "prev_action"))

    good, jerky, crashed = episodes = drive(info, [0.5], [0.5, -0.5, 0.5, 1], [-1], action_repeat=1)
    assert good.requirements == {"speed": 0.5, "jerk": 0.5, "travel": 4, "swing": 3.5}
    assert (jerky.missed, jerky.requirements["jerk"]) == (["jerk", "travel"], 1)
    assert good.sparse.tolist() == [0] * 7 + [1] and not jerky.sparse.any()
    scored = benchmark([each.outcome for each in episodes], Scorer.of(info))
    assert (scored.scores, scored.terminated, scored.lasted) == ((1, 0, 0), (False, False, True), (1, 1, 0.5))
    assert len(crashed.episode) == 4


def test_ending_early_within_the_limits_fails_unless_it_is_a_success(project):
    limit = 'requirements={"back": Requirement(lambda s: s.speed, max=-0.3)}'
    assert [each.score for each in drive(cart(rest=limit), [-1], [-0.35])] == [0, 1]
    for rule in ("any", "last"):
        info = cart(rest=f'{limit}, success=lambda s: s.x < -3, success_at="{rule}"')
        assert [each.score for each in drive(info, [-1], [-0.35], [1, -1])] == [1, 0, 1]
        assert [each.score for each in drive(info, [1, 1, -1], until_success=True)] == [1]
        assert [each.score for each in drive(info, [1, 1, 1, -1], until_success=True)] == [0]


def test_a_then_b_needs_no_wrapper(project):
    fields = """"pressed_a": Field(update=lambda last, s: last | (s.x < -1.5), initial=False),
        "pressed_b": Field(update=lambda last, s: last | (s.pressed_a & (s.x > 1.5)), initial=False),"""
    info = cart(fields, "success=lambda s: s.pressed_b")
    assert [each.score for each in drive(info, [-1, -1, 1], [1, 1, -1, -1, -1, -1, 0], [1])] == [1, 0, 0]
    with closing(make_vec_env(info, 1)) as env:
        env = observing(env, info, info.observed)
        rollouts(env, lambda env, copies: -np.ones((1, 1)), [0], limit=2)
        assert env.observations(np.array([0])).tolist() == [[-2, -1, 1, 0]]


def test_success_reads_history_unless_a_field_has_its_name(project):
    info = cart(rest='success=lambda s: (s.x - s.start.x > 1.5) & (s.step <= 2) & ~s.terminated, success_at="any"')
    assert [each.score for each in drive(info, [1], [0.5])] == [1, 0]
    assert info.observed == ("step",)
    own = cart('"step": Field(obs=1),', "success=lambda s: s.step == 0.5")
    assert [each.score for each in drive(own, [1], [0.5])] == [0, 1]
    assert own.observed == observed_for("def reward(s, a, n):\n    return n.step", own) == ()


@pytest.mark.parametrize(("env", "rest"), [("plain", ""), ("vector", LIMITS)])
def test_training_gives_a_reward_the_history_of_each_simulator_step(project, env, rest):
    info = cart(ODOMETER if rest else "", rest, env)
    job = TrainJob(task=info.ref, reward=HISTORY, seed=0, steps=100)
    with closing(make_vec_env(info, 2)) as env, open_reward(HISTORY, info, Limits()) as reward:
        envs = Environments(env, job, LearnerOptions(action_repeat=2), reward, info)
        for speeds in ([0.5, -1], [0.5, -1], [0.5, -0.5], [0.25, 0]):
            envs.step(np.array(speeds))
        batch = envs.collect()
        paid = {name: values[batch.copies == 1].tolist() for name, values in reward.components(batch).items()}
        envs.logger.add({}, batch.reference, batch.step_score, batch.copies, batch.endings)
    assert paid == {
        "rate": [-1, 0, 0, 0, -0.5, 0, 0.5, 0],
        "time": [1, 2, 3, 4, 1, 2, 3, 4],
        "crash": [0, 0, 0, -10, 0, 0, 0, 0],
        "first": [1, 0, 0, 0, 1, 0, 0, 0],
    }
    assert envs.logger.mark(16).score == (0.5 if rest else 0)


@pytest.mark.parametrize("rest", ["", LIMITS])
def test_an_export_pays_scores_and_observes_as_the_search_does(project, rest):
    info = cart(ODOMETER if rest else "", rest)
    Path("history.py").write_text(HISTORY)
    [path] = api.export("history.py", "out", task="cart.py")
    env = runpy.run_path(str(path))["make_env"]()
    with open_reward(HISTORY, info, Limits()) as reward:
        for episode in drive(info, [0.5], [0.5, -0.5, 1], [-1]):
            obs, _ = env.reset(seed=0)
            assert obs in env.observation_space and not obs.any()
            steps = [env.step(action) for action in episode.episode.actions]
            assert [step[1] for step in steps] == reward.total(episode).tolist()
            obs, *_, last = steps[-1]
            assert obs[-2:].tolist() == [*episode.episode.actions[-1], len(steps)]
            assert last.get("requirements", {}) == episode.requirements
            assert last.get("benchmark_score", 0) == episode.score


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["sac", "ppo"])
def test_a_policy_keeps_its_inputs_when_scored_and_inherited(project, learner):
    info, store = cart(ODOMETER, "success=lambda s: s.travel > 3"), Store.default()
    job = TrainJob(task=info.ref, reward=HISTORY, seed=0, steps=200, learner=learner)
    first = train(job, info, store)[0].policy
    plain = "def reward(state, action, next_state):\n    return next_state.x"
    for blob in (first, train(job.model_copy(update={"reward": plain, "start_policy": first}), info, store)[0].policy):
        policy = Policy(*store.get_arrays(blob))
        assert (policy.observed, len(policy.arrays["obs_mean"])) == (("travel", "prev_action", "step"), 5)
        scored = roll_out(RolloutJob(task=info.ref, policy=blob, first_seed=0, episodes=1), info, store)
        [episode] = store.get_episodes(scored.episodes)
        inputs = np.column_stack([episode.states[:-1], episode.transitions().history[:, :2]])
        np.testing.assert_allclose(policy.act(inputs), episode.actions, atol=1e-5)


def test_a_component_or_constant_called_step_shows_the_policy_nothing(project):
    code = "class Costs:\n    step = 1\ndef reward(s, a, n):\n    return {'step': n.x - Costs.step}"
    assert observed_for(code, cart()) == ()


@pytest.mark.parametrize(
    "code",
    [
        "def compute_reward(actions, last_actions):\n    return np.sum(actions - last_actions, axis=1), {}",
        "def compute_reward(action, prev_action):\n    return np.sum(action - prev_action, axis=1), {}",
        "def _get_rewards_eureka(self):\n    return np.sum(self.actions - self.prev_actions, axis=1), {}",
        "def reward(state, action, next_state):\n    return float(action[0] - state.prev_action[0])",
    ],
)
def test_every_form_of_reward_gets_the_action_before_this_one(project, code):
    info = cart()
    verdict = verify_reply(code, info, sample("cart.py", Store.default())[:64], Limits())
    assert verdict.ok, verdict.message
    assert observed_for(verdict.code, info) == ("prev_action",)
    [episode] = drive(info, [0.5, -0.5, 1])
    with Program(verdict.code, info, Limits()) as program:
        assert program.total(episode.transitions)[:4].tolist() == [0.5, -1, 1.5, 0]


@pytest.mark.parametrize(
    ("requirement", "message"),
    [
        (Requirement(abs), "has no limit"),
        (Requirement(abs, min=2, max=1), "min=2 above max=1"),
        (Requirement(abs, "maximum", max=1), "over='maximum'. It must be mean, max"),
        (Requirement(abs, max=float("nan")), "max=nan. A limit must be one finite number"),
        (Requirement(lambda s, a: a, max=1), "function of .state., or of .state, action, next_state."),
        (abs, "It must be a Requirement"),
    ],
)
def test_a_bad_requirement_is_refused_by_name(requirement, message):
    with pytest.raises(SetupError, match=f"The requirement 'slow' .*{message}"):
        Task(env="none", goal="Go.", fields={"x": Field(obs=0)}, requirements={"slow": requirement})


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        ("lambda s: s.x - s.x.mean()", "depends on the other states"),
        ("lambda s, a, n: a[:, 0] - s.prev_action[0]", "depends on the other states"),
        ("lambda s: s.x + np.random.rand(len(s.x))", "differs between calls"),
        ("lambda s: s.x.sum()", "must give one value per state"),
        ("lambda s: s.sped", "Did you mean 'speed'"),
        ("lambda s: np.log(s.x)", "gave NaN or infinity"),
        ("lambda s: s.x, over=np.diff", "The `over` of 'slow' failed"),
    ],
)
def test_a_bad_measure_is_refused_at_its_line(project, measure, message):
    with pytest.raises(SetupError, match=f"(?s)cart.py, line 19: .*{message}"):
        cart(rest=f'requirements={{\n"slow": Requirement({measure}, max=1)}}')


def test_an_update_must_keep_the_shape_of_its_initial_value(project):
    with pytest.raises(SetupError, match=r"`update` of 'both' must give the shape of `initial`, \(\)"):
        cart('"both": Field(update=lambda last, s: np.stack([s.x, s.speed], axis=1)),')


@pytest.mark.parametrize(
    ("one", "other", "found"),
    [
        ("min=0.5", "max=0.4", True),
        ("min=0.4", "max=0.5", False),
        ("min=0.5", "over='max', max=0.4", True),
        ("over='max', min=0.5", "max=0.4", False),
        ("over='min', min=0.5", "over='last', max=0.4", True),
        ("over='last', min=0.5", "max=0.4", False),
        ("over='sum', min=4", "max=0.4", True),
        ("over='sum', min=3", "max=0.4", False),
    ],
)
def test_limits_on_one_measure_contradict_only_where_that_is_certain(project, one, other, found):
    stated = [f"Requirement(lambda s: s.speed, {limit})" for limit in (one, other)]
    info = cart(rest=f"requirements=dict(a={stated[0]}, b={stated[1]}, c=Requirement(lambda s: s.x, max=-1))")
    steps = drive(info, [0.5, 1])[0].transitions
    assert [certain for _, certain in contradictions(info, history_of(info), steps)] == [True] * found


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ("a=Requirement(lambda s: s.x, min=2), b=Requirement(lambda s: s.x, max=1)", "`a` .* and `b` .* contradict"),
        ("calm=Requirement(lambda s: abs(s.speed), max=0.1)", "An idle policy meets every requirement: calm"),
    ],
)
def test_a_search_does_not_start_on_limits_that_nothing_or_idling_meets(project, limits, message):
    cart(rest=f"requirements=dict({limits})")
    with pytest.raises(InputError, match=message):
        api.run("search", {"task": "cart.py", "workers": 1})


@pytest.mark.parametrize(
    ("limits", "values", "ratios"),
    [
        ({"max": 2}, [-1, 1, 2, 3], [0, 0.5, 1, 1.5]),
        ({"min": 2}, [5, 3, 2, 1], [0, 0.5, 1, 1.5]),
        ({"max": -2}, [-3, -2, -1], [0.5, 1, 1.5]),
        ({"max": 0, "spread": 4}, [0, 2], [1, 1.5]),
        ({"min": 1, "max": 3}, [0, 1, 2, 4], [2, 1, 0, 2]),
    ],
)
def test_a_ratio_is_one_at_the_limit(limits, values, ratios):
    assert RequirementInfo(name="a", field="a", **limits).ratio(np.array(values)).tolist() == ratios


def test_violation_ranks_passing_then_near_misses_then_standing_then_falling():
    names = ("goal", "a", "b", "c")
    limits = [RequirementInfo(name=name, field=name, max=1, idle_meets=name != "goal") for name in names]

    def violation(values, lasted=1.0):
        values = {name: (value,) for name, value in zip(names, values, strict=True)}
        return Benchmark(scores=(0,), requirements=values, terminated=(lasted < 1,), lasted=(lasted,)).violation(limits)

    found = [violation(each) for each in ([1, 1, 1, 1], [1, 1.5, 1.5, 1.5], [3, 0, 0, 0], [1e9] * 4)]
    found += [violation([0] * 4, lasted) for lasted in (0.9, 0.1)]
    assert found[0] == 0 and (np.diff(found) > 0).all()


@pytest.mark.slow
def test_a_shared_buffer_gives_a_later_reward_each_steps_history(project):
    info, store = cart(ODOMETER, LIMITS), Store.default()
    job = TrainJob(task=info.ref, reward=HISTORY, learner="sac", steps=90, seed=0, options={"action_repeat": 3})
    result = train_population({"a": job}, (), None, info, store)["a"]
    rows = store.get_arrays(result.replay)[0]
    assert Policy(*store.get_arrays(result.policy)).observed == info.observed
    # The cart's own fields hold the same: its speed is the last action, and it crashes beyond -3.
    code = "def reward(s, a, n):\n    return s.prev_action[:, 0] - s.speed + n.terminated - (n.x < -3) + (s.step == 0)"
    with Program(code, info, Limits()) as program:
        np.testing.assert_allclose(relabel(rows, program), rows["states"][:, 0, 2] == 0, atol=1e-6)


@pytest.mark.slow
def test_a_planner_imagines_running_fields_and_history(project):
    Path("arm.py").write_text(
        "from rewardsmith import Field, Task\n"
        "task = Task(env='Reacher-v5', goal='Move.', max_steps=20, score='return', fields={'x': Field(obs=0),\n"
        "    'pushed': Field(update=lambda last, s: last + s.prev_action[:, 0]),\n"
        "    'clock': Field(update=lambda last, s: last + 1)})"
    )
    info = describe("arm.py", Store.default())
    codes = [
        f"def reward(s, a, n):\n    return {each}" for each in ("(n.pushed - s.pushed) * n.clock", "a[:, 0] * n.step")
    ]
    jobs = [TrainJob(task=info.ref, reward=code, learner="mpc", steps=400, seed=0) for code in codes]
    first, second = (train(job, info, Store.default())[0].curves.own_return for job in jobs)
    assert first == pytest.approx(second) and first[0] > 0
