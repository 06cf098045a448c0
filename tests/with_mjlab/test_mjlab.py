"""Tasks in the real mjlab, and exports loaded into it. `make test-mjlab` installs it, and runs these."""

import json
import runpy
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from rewardsmith import api
from rewardsmith.errors import InputError, SetupError
from rewardsmith.records.training import Limits, TrainJob
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.rollout import random_actor, rollout
from rewardsmith.tasks.sim.start import make_simulator, make_vec_env
from rewardsmith.train.job import train

pytestmark = pytest.mark.usefixtures("project")
ROOT = Path(__file__).parents[2]
PYTHON = str(ROOT / ".venv/mjlab/bin/python")
GO1 = str(ROOT / "examples/mjlab/go1.py")

# Every episode starts alike and lasts 10 steps, so mjlab's own reset must lead to the same rewards again.
CARTPOLE = f"""
from rewardsmith import Field, Requirement, Task

def configure(cfg):
    from mjlab.envs import mdp
    from mjlab.managers import RewardTermCfg

    cfg.episode_length_s = 0.5
    cfg.rewards["action_rate"] = RewardTermCfg(func=mdp.action_rate_l2, weight=-0.001)
    for event in cfg.events.values():
        event.params.update(position_range=(0.02, 0.02), velocity_range=(0, 0))

task = Task(
    mjlab="Mjlab-Cartpole-Balance", python={PYTHON!r}, env_kwargs={{"configure": configure}}, goal="Push the cart.",
    fields={{
        "x": Field(get=lambda env: env.scene["cartpole"].data.joint_pos[:, 0]),
        "balance": Field(info="reward/smooth_reward"),
        "jerk": Field(info="reward/action_rate"),
    }},
    requirements={{
        "far": Requirement(lambda s: s.x, over="last", min=0.1),
        "rate": Requirement(lambda s, a, n: abs(a - s.prev_action)[:, 0], max=0.1),
    }},
)
"""
WITH_MEMORY = """
def reward(s, a, n):
    return {"gain": n.x - s.x, "away": abs(n.x - s.start.x), "rate": -n.rate, "late": -0.01 * n.step}
"""
OWN_TERMS = "def reward(s, a, n):\n    return {'balance': 2.0 * n.balance, 'jerk': 30.0 * n.jerk, 'alive': 0.1}\n"
WALKING = """
def reward(s, a, n):
    slip = np.abs(n.joint_speeds - s.joint_speeds).mean(axis=1)
    return {"speed": np.exp(-n.speed_error), "lean": -n.lean, "feet": n.foot_contact.mean(axis=1), "jerk": -slip}
"""
TINY = {"workers": 1, "search.rounds": 1, "search.candidates": 2, "train.steps": 2000, "evaluate.episodes": 2}
TINY |= {"report.confirm_seeds": 1, "report.episodes": 2, "report.audit": False, "report.video": False}


def write(name, text):
    Path(name).write_text(text)
    return name


def searched_and_paid(task, code, export, steps, episodes=1):
    """The components of random steps as a search computes them, and what plain mjlab pays for them with the export."""
    with closing(make_simulator(load_task(task))) as sim:
        trajectory = rollout(sim, random_actor(sim.action, np.random.default_rng(0)), 0, limit=steps)
    with Program(code, describe(task, Store.default()), Limits()) as program:
        searched = program.components(trajectory.transitions)
    np.save("actions.npy", np.tile(trajectory.episode.actions, (episodes, 1)))
    command = [PYTHON, Path(__file__).with_name("pay.py"), task, export, "actions.npy"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    paid = json.loads(done.stdout.splitlines()[-1])
    return {name: np.tile(values, episodes) for name, values in searched.items()}, {
        name: np.array([step[name] for step in paid]) for name in paid[0]
    }


def test_mjlab_pays_the_verified_reward_across_its_own_reset():
    task = write("cartpole.py", CARTPOLE)
    [export] = api.export(write("reward.py", WITH_MEMORY), "terms.py", task=task, format="mjlab")
    searched, paid = searched_and_paid(task, WITH_MEMORY, export, 10, episodes=2)
    assert list(paid) == ["total", *searched]
    for name, values in (searched | {"total": sum(searched.values())}).items():
        np.testing.assert_allclose(paid[name], values, atol=1e-5)
    with pytest.raises(InputError, match="--format mjlab"):
        api.export("reward.py", "gymnasium.py", task=task)


def test_tuned_terms_stay_mjlabs_own():
    task = write("cartpole.py", CARTPOLE)
    settings = TINY | {"report.baselines": False, "report.term_seeds": 1}
    summary = api.tune(write("reward.py", OWN_TERMS), task, "out", settings, report=False, track=False)
    assert list(summary.terms) == ["balance", "jerk", "alive"]
    [export] = api.export("out/winner/tuned.py", "terms.py", task=task, format="mjlab")
    searched, paid = searched_and_paid(task, Path("out/winner/tuned.py").read_text(), export, 10)
    assert list(paid) == ["total", "smooth_reward", "action_rate", "alive"]
    np.testing.assert_allclose(paid["total"], sum(searched.values()), atol=1e-5, rtol=1e-5)


def test_a_steered_winners_weights_follow_their_schedule():
    task, code = write("cartpole.py", CARTPOLE), "def reward(s, a, n):\n    return {'far': n.far, 'rate': -n.rate}\n"
    given = {"task": task, "search.start_from": [write("reward.py", code)], "search.candidates": 1}
    api.run("out", TINY | given | {"report.baselines": False}, report=False, track=False)
    [export], [in_torch] = (api.export("out", f"{format}_reward.py", format=format) for format in ("mjlab", "torch"))
    steps = int(export.read_text().partition("schedule_steps=")[2].partition(")")[0])
    searched, paid = searched_and_paid(task, code, export, 10, episodes=8)
    weights_at = runpy.run_path(str(in_torch))["weights_at"]
    factors = np.repeat([weights_at(start / steps)["rate"] for start in range(0, 80, 10)], 10)
    assert len(set(factors)) > 1
    np.testing.assert_allclose(paid["rate"], factors * searched["rate"], atol=1e-6, rtol=1e-4)


def test_rsl_rl_learns_in_mjlabs_interpreter():
    store = Store.default()
    info = describe(write("cartpole.py", CARTPOLE), store)
    options = {"num_envs": 64, "num_steps": 10}
    job = TrainJob(task=info.ref, reward=WITH_MEMORY, learner="rsl_rl", steps=6400, seed=0, options=options)
    result = train(job, info, store)[0]
    assert result.policy, result.message
    assert result.curves.own_return[-1] > result.curves.own_return[0]


def test_go1_pays_the_verified_reward_through_pushes_and_noise():
    [export] = api.export(write("reward.py", WALKING), "terms.py", task=GO1, format="mjlab")
    searched, paid = searched_and_paid(GO1, WALKING, export, 100)
    for name, values in searched.items():
        np.testing.assert_allclose(paid[name], values, atol=1e-4)


def test_the_example_holds_the_whole_of_go1s_own_reward():
    task, reward = (str(ROOT / f"examples/mjlab/go1_{name}.py") for name in ("terms", "reward"))
    with closing(make_simulator(load_task(task))) as sim:
        trajectory = rollout(sim, random_actor(sim.action, np.random.default_rng(0)), 0, limit=30)
        fields = sim.spec.named(trajectory.transitions.next_state)
    components = runpy.run_path(reward)["reward"](None, None, fields)
    np.testing.assert_allclose(sum(components.values()), trajectory.reference, atol=1e-6)


def test_go1s_noise_does_not_hide_that_it_resets_one_copy():
    with closing(make_vec_env(describe(GO1, Store.default()), 4)) as env:
        assert env.spec.resets_one_copy


def test_a_misspelt_id_is_named():
    with pytest.raises(SetupError, match="Did you mean 'Mjlab-Cartpole-Balance'"):
        describe(write("cartpole.py", CARTPOLE.replace("-Balance", "-Balanse")), Store.default())
