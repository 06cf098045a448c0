"""Trainers that keep a loop of their own: a user's file, and Stable-Baselines3."""

import logging
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from sliders import GAP, slider
from task_files import LAKE, WALKER, WALKER_ENV, save

from rewardsmith import api
from rewardsmith.config.resolve import resolve
from rewardsmith.errors import InputError, SetupError
from rewardsmith.evaluate.benchmark import RolloutJob, roll_out
from rewardsmith.records.policy import Policy
from rewardsmith.records.training import REFERENCE, TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.train.job import train, training

TRAINER = """\
import numpy as np


def train(env, steps, seed, gain=20):
    obs, _ = env.reset(seed=seed)
    for _ in range(steps):
        obs, reward, terminated, truncated, info = env.step(np.zeros(1))
        assert reward == -abs(obs[1]) and not info and not terminated
        if truncated:
            obs, _ = env.reset()
    log = open("log.txt", "w")
    return lambda obs: (env, log, gain * (obs[1:] - obs[:1]))[-1]
"""


@pytest.fixture(autouse=True)
def _private_folder(monkeypatch, shared_cache):
    monkeypatch.setenv("XDG_CACHE_HOME", str(shared_cache.with_name("private")))


def job_for(task, learner, reward=REFERENCE, steps=400, **more):
    store = Store.default()
    info = describe(task, store)
    return TrainJob(task=info.ref, reward=reward, learner=learner, steps=steps, seed=0, **more), info, store


def with_file(project, text=TRAINER, task=None, **more):
    return job_for(task or slider(project), save(project, text, "trainer.py"), **more)


def score(policy, info, store):
    return roll_out(RolloutJob(task=info.ref, policy=policy, first_seed=0, episodes=3), info, store).benchmark.score


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_we_count_a_files_steps_and_record_its_curves(project):
    task = slider(project)
    job, info, store = with_file(project, task=task, reward=Path("gap.py").read_text())
    result, _ = train(job, info, store)
    assert result.curves.env_steps == tuple(range(40, 401, 40)) and result.curves.episode_length == (40,) * 10
    assert result.curves.own_return == pytest.approx([40 * gap for gap in result.curves.components["gap"]])
    assert result.task_curve == (0,) * 10 and score(result.policy, info, store) == 1
    backwards, _ = train(job.model_copy(update={"options": {"gain": -20}}), info, store)
    assert score(backwards.policy, info, store) == 0


def test_a_trainer_may_stop_early_and_cut_episodes_short(project):
    text = TRAINER.replace("range(steps)", "range(100)").replace("if truncated", "if _ in (9, 19, 29) or truncated")
    result, _ = train(*with_file(project, text.replace("obs, _ =", "obs, info =")))
    assert result.env_steps == 100 and result.curves.episode_length[0] == 10


def test_a_trainer_sees_the_environments_own_spaces(project):
    text = """
def train(env, steps, seed):
    obs, _ = env.reset(seed=seed)
    assert env.observation_space.contains(obs)
    assert env.observation_space.contains(env.step(env.action_space.sample())[0])
    return lambda obs: [1, 0] if obs["parity"] in (0, 1) else None
"""
    job, info, store = with_file(project, text, save(project, WALKER, "walk.py", walker_env=WALKER_ENV))
    assert score(train(job, info, store)[0].policy, info, store) > 100


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("    log =", "    1 / 0\n    log =", r"trainer.py, line 11: ZeroDivisionError"),
        ("    log =", "    raise SystemExit\n    log =", "called exit"),
        ("range(steps)", "range(10**9)", "overran its steps: it was given 400, and was stopped after 2,048"),
        ("return lambda", "policy = lambda", "returned None, which is no policy"),
        ("np.zeros(1)", "np.full(1, np.nan)", "line 7: .* is not in the action space"),
        ("    log =", "    __import__('copy').deepcopy(env).reset()\n    log =", "holds only its spaces"),
        ("if truncated", "if False", r"line 7: .*Call env.reset\(\)"),
        ('open("log.txt", "w")', "(step for step in ())", "cannot be stored: TypeError"),
        ("[-1]\n", "[5]\n", "returned failed: IndexError"),
    ],
)
def test_a_trainers_fault_is_not_the_rewards(project, old, new, says):
    job, info, store = with_file(project, TRAINER.replace(old, new))
    with pytest.raises(SetupError, match=says) as caught:
        score(train(job, info, store)[0].policy, info, store)
    assert "trainer" in str(caught.value).partition("trainer.py")[0]


def test_a_rewards_fault_is_not_the_trainers_even_if_it_swallows_errors(project):
    text = """
def train(env, steps, seed):
    env.reset()
    try:
        env.step([0])
    except Exception:
        pass
"""
    reward = "def reward(state, action, next_state):\n    return {'a': state.nothing}\n"
    result, _ = train(*with_file(project, text, reward=reward))
    assert result.cause and "nothing" in result.message


def test_a_policy_file_holds_no_pickle_and_can_name_none(project, monkeypatch):
    job, info, store = with_file(project)
    blob = train(job, info, store)[0].policy
    arrays, about = store.get_arrays(blob)
    assert not arrays and store.path(blob).stat().st_size < 600
    shared = shutil.copy(next(store.root.with_name("private").rglob(about["function"])), project / "pulled")
    with pytest.raises(SetupError, match="only where it was trained"):
        score(store.put_arrays({}, about | {"function": str(shared)}), info, store)
    monkeypatch.setenv("XDG_CACHE_HOME", str(project / "another machine"))
    with pytest.raises(SetupError, match="only where it was trained"):
        score(blob, info, store)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "settings", "says"),
    [
        ("def fit(env): pass", {}, r"must define the function train\(env, steps, seed\)"),
        ("def train(env): pass", {}, "must define"),
        (TRAINER, {"train.options.gian": 1}, "Did you mean 'gain'"),
        (TRAINER, {"train.learner": "absent.py"}, "No such file"),
        ("", {"train.learner": "sb3:PPOO"}, "Did you mean 'sb3:PPO'"),
        ("", {"train.learner": "sb3:ppo", "train.options.n_step": 8}, "Did you mean 'n_steps'"),
        ("", {"train.learner": "sb3:PPO", "train.options.batch_size": 1}, "refuses its train.options"),
        ("", {"train.learner": "sb3:DQN"}, "takes other actions, and the task has box ones"),
    ],
)
def test_what_cannot_train_is_refused_before_any_work(project, text, settings, says):
    with pytest.raises(InputError, match=says):
        api.train("sparse", slider(project), settings={"train.learner": save(project, text, "trainer.py"), **settings})


@pytest.mark.slow
def test_a_verbose_algorithm_keeps_out_of_the_results(project, capsys):
    settings = {"train.learner": "sb3:A2C", "train.options.verbose": 1, "workers": 1}
    api.train("sparse", slider(project), steps=40, episodes=1, settings=settings)
    printed = capsys.readouterr()
    assert not printed.out and "cpu device" in printed.err


@pytest.mark.slow
def test_a_search_says_what_the_trainer_cannot_do_runs_and_retrains_after_an_edit(project, caplog):
    settings = {"task": slider(project), "train.steps": 200, "search.rounds": 1, "search.candidates": 2, "workers": 1}
    settings |= {"train.learner": "trainer.py", "train.planner": "race", "train.checkpoint": "peak_reward"}
    settings |= {"report.confirm_seeds": 1, "report.baselines": False, "report.episodes": 3}
    scores = []
    for gain in ("20", "-20"):
        text = TRAINER.replace("gain=20", "gain=tuning.GAIN").replace("reward == -abs(obs[1]) and ", "")
        save(project, f"import tuning\n{text}", "trainer.py", tuning=f"GAIN = {gain}")
        with caplog.at_level(logging.INFO, "rewardsmith"):
            winner = api.run("out", settings, report=False, track=False).winner
        scores.append((winner.selection_score, winner.confirmed.mean))
    assert scores == [(1, 1), (0, 0)]
    assert caplog.text.index("cannot pause") < caplog.text.index("Round 1")
    assert [path.suffix for path in api.export("out", "export")] == [".py"]


@pytest.mark.slow
def test_the_example_trainer_learns(project):
    task, example = slider(project, success_at="'any'"), str(Path(__file__).parents[3] / "examples/ppo.py")
    job, info, store = job_for(task, example, steps=3000, options={"num_steps": 256})
    assert score(train(job, info, store)[0].policy, info, store) == 1


@pytest.mark.slow
def test_a_file_may_return_a_whole_model_that_finished_its_rollout(project):
    text = """
from stable_baselines3 import PPO

def train(env, steps, seed):
    model = PPO("MlpPolicy", env, n_steps=64, n_epochs=1, seed=seed, verbose=1).learn(steps)
    return lambda obs: model.predict(obs, deterministic=True)[0] + 20 * (obs[1] - obs[0])
"""
    job, info, store = with_file(project, text, steps=100)
    result, _ = train(job, info, store)
    assert result.env_steps == 128 and score(result.policy, info, store) == 1


WIDE = "class Wide(Slider):\n    action_space = gym.spaces.Box(-1.0, 3.0, (1,), np.float32)"
SMALL = {"policy_kwargs": {"net_arch": [8, 8]}}
REPLAY = SMALL | {"buffer_size": 200, "learning_starts": 90, "batch_size": 8}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "task", "options"),
    [
        ("PPO", "walk", {"n_steps": 64, "policy_kwargs": {"activation_fn": "ReLU"}}),
        ("A2C", "wide", SMALL),
        ("SAC", "wide", REPLAY),
        ("SAC", "wide", REPLAY | {"use_sde": True, "learning_rate": 0.1}),
        ("TD3", "wide", REPLAY | {"action_noise": 0.1, "train_freq": [2, "step"]}),
        ("DDPG", "wide", REPLAY),
        ("DQN", "lake", REPLAY),
    ],
)
def test_the_stored_policy_acts_as_stable_baselines_does(project, name, task, options):
    tasks = {"walk": save(project, WALKER, "walk.py", walker_env=WALKER_ENV), "lake": save(project, LAKE, "lake.py")}
    job, info, store = job_for(tasks.get(task) or slider(project, WIDE, env="Wide"), f"sb3:{name}", steps=100)
    job = job.model_copy(update={"options": options})
    with training(job, info, store) as run:
        kept = run.advance()
    obs = np.random.default_rng(0).normal(0, 3, (50, info.observation_size))
    theirs = run.learner.model.predict(obs, deterministic=True)[0].reshape(50, -1) - (task == "walk")
    blob = store.put_arrays(kept.policy.arrays, kept.policy.about)
    assert kept.env_steps == 100 and Policy(*store.get_arrays(blob)).act(obs) == pytest.approx(theirs, abs=1e-4)
    with training(job.model_copy(update={"start_policy": blob, "seed": 1}), info, store) as warm:
        assert warm.learner.policy().act(obs) == pytest.approx(theirs, abs=1e-4)


def test_without_stable_baselines_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    monkeypatch.delitem(sys.modules, "rewardsmith.train.learners.external.sb3", raising=False)
    with pytest.raises(SetupError, match=r"pip install 'rewardsmith\[sb3\]'"):
        resolve({"train.learner": "sb3:PPO", "train.options.n_steps": 8})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "steps", "options", "says"),
    [
        ("sb3:PPO", 6000, {"action_repeat": 4}, "n_steps=2048, its first comes after 8,192 .* train.steps is 6,000"),
        ("sb3:TD3", 500, {"learning_starts": 500}, "learning_starts=500"),
        ("sb3:TD3", 500, {"policy_delay": 450}, "policy_delay=450"),
        ("sb3:SAC", 500, {"train_freq": 501}, "train_freq=501"),
        ("sb3:SAC", 500, {"train_freq": [13, "episode"]}, "after 520 simulator steps"),
        ("sb3:SAC", 500, {"train_freq": 0}, "train_freq=0"),
        ("sb3:SAC", 500, {"batch_size": 0}, "batch_size=0"),
        ("sb3:SAC", 500, {"gradient_steps": 0}, "gradient_steps=0"),
        ("sb3:A2C", 500, {"learning_rate": 0}, "learning_rate=0"),
        ("sb3:PPO", 5000, {"n_epochs": 0}, "n_epochs=0"),
        ("trainer.py", 500, {}, "learning_starts=1000"),
    ],
)
def test_settings_that_make_no_update_are_refused(project, learner, steps, options, says):
    save(project, TRAINER.replace("gain=20", "gain=20, learning_starts=1000"), "trainer.py")
    settings = {"train.learner": learner, "train.steps": steps, "train.options": options}
    with pytest.raises(InputError, match=f"no update.*{says}"):
        api.check(slider(project), settings)
    with pytest.raises(InputError, match="no update"):
        api.train("sparse", slider(project), settings=settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "steps"),
    [
        ("PPO", {"n_steps": 16, "batch_size": 16, "action_repeat": 4}, 61),
        ("SAC", REPLAY | {"learning_starts": 20, "train_freq": 8}, 24),
        ("TD3", REPLAY | {"learning_starts": 20, "policy_delay": 3}, 23),
    ],
)
def test_the_shortest_accepted_training_is_the_first_that_changes_the_actor(project, name, options, steps):
    for given, changes in ((steps, True), (steps - 1, False)):
        job, info, store = job_for(slider(project), f"sb3:{name}", steps=given, options=options)
        with training(job, info, store) as run:
            before = run.learner.policy().arrays["actor.0.weight"]
            run.advance()
            assert (run.learner.policy().arrays["actor.0.weight"] != before).any() == changes
        settings = resolve({"train.learner": job.learner, "train.steps": given, "train.options": options})
        with nullcontext() if changes else pytest.raises(InputError, match="no update"):
            run.learner.check(settings, info)


@pytest.mark.parametrize(
    ("settings", "says"), [({"train.probe_share": 0.1}, "probe_share is 500"), ({"report.steps": 700}, "steps is 700")]
)
def test_probes_and_confirmation_must_make_an_update_too(project, settings, says):
    trainer = save(project, TRAINER.replace("gain=20", "gain=20, learning_starts=1000"), "trainer.py")
    with pytest.raises(InputError, match=says):
        api.check(slider(project), {"train.learner": trainer, "train.steps": 5000, **settings})


def test_a_file_that_takes_no_step_is_not_the_rewards_fault(project):
    text = TRAINER.replace("range(steps)", "range(steps // 2048 * 2048)")
    with pytest.raises(SetupError, match="took none of its 400 steps"):
        train(*with_file(project, text, reward=GAP))


STEEP = (
    "def reward(state, action, next_state):\n    return -np.exp(np.abs(next_state.x - next_state.goal)[:, 0] / 0.01)\n"
)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["SAC", "TD3"])
def test_a_reward_that_makes_an_algorithm_diverge_fails_that_candidate(project, name):
    options = REPLAY | {"learning_starts": 50}
    result, _ = train(*job_for(slider(project), f"sb3:{name}", STEEP, steps=200, options=options))
    assert (result.cause, result.policy) == ("non_finite", None) and "diverged" in result.message


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("action", ["weight", "np.zeros(1)"])
def test_a_file_that_diverges_blames_only_a_large_reward(project, action):
    text = f"""
import numpy as np

def train(env, steps, seed, rate=1.0):
    env.reset()
    weight = np.zeros(1, np.float32)
    for _ in range(5):
        weight -= np.float32(rate * env.step({action})[1]) ** 2
    return lambda obs: weight
"""
    job, info, store = with_file(project, text, reward=STEEP)
    assert train(job, info, store)[0].cause == "non_finite"
    too_fast = job.model_copy(update={"reward": GAP, "options": {"rate": 1e30}})
    with pytest.raises(SetupError, match=r"trainer\.py"):
        score(train(too_fast, info, store)[0].policy, info, store)


@pytest.mark.slow
def test_peak_evaluation_examines_twenty_checkpoints_of_an_algorithm(project):
    result, _ = train(*job_for(slider(project), "sb3:A2C", GAP, checkpoint="peak_evaluation", options=SMALL))
    assert result.evaluation_steps == 20 * 3 * 40


@pytest.mark.parametrize("options", [{"learning_starts": 501}, {"action_repeat": 4}, {"policy_frequency": 200}])
def test_the_built_in_sac_refuses_to_make_no_update_too(project, options):
    settings = {"train.learner": "sac", "train.options": {"action_repeat": 1} | options}
    with pytest.raises(InputError, match=f"sac would make no update.*{next(iter(options))}"):
        api.train("sparse", slider(project), steps=500, settings=settings)
