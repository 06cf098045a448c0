"""What the learners derive from a task that nobody tuned them on."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from carrying import CARRY, carrying
from tiny import files

from rewardsmith import api
from rewardsmith.config.resolve import resolve
from rewardsmith.errors import InputError
from rewardsmith.records.policy import Policy, with_features
from rewardsmith.records.training import TrainJob
from rewardsmith.search.setup import preflight
from rewardsmith.store.cache import Store, read_arrays
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.train.keys import options_of


def options(info, learner="sac", **given):
    return options_of(TrainJob(task=info.ref, reward="", learner=learner, steps=1, seed=0, options=given), info)


def gymnasium_task(name):
    Path("own.py").write_text(
        f"from rewardsmith import *\n"
        f"task = Task(env='{name}', goal='Go.', fields={{'x': Field(obs=...)}}, score='return')"
    )
    return describe("own.py", Store.default())


def test_differences_are_found_in_a_dict_observation_even_at_an_offset(project):
    info = carrying()
    chosen = options(info)
    obs = np.array([[7, 8, 9, 4, 5, 6, 1, 2, 3.05]])  # aim, item, wrist
    gaps = with_features(obs, chosen.features(info))[0, 9:15] * chosen.difference_unit
    assert gaps == pytest.approx([3] * 6, abs=1e-4)
    with pytest.raises(InputError, match="Those are: hand, item, aim"):
        options(info, differences=[["hand", "cup"]]).features(info)


def test_time_scales_follow_the_motion(project):
    carried = options(carrying())  # About 25 steps to a leg.
    assert (carried.action_repeat, carried.gamma) == (4, pytest.approx(0.9, abs=0.01))
    assert 100 <= carried.episode_steps <= 150
    for name in ("CartPole-v1", "FrozenLake-v1"):  # One soon falls, and the other moves in whole squares.
        steered = options(gymnasium_task(name), "ppo")
        assert (steered.action_repeat, steered.episode_steps) == (1, None)


@pytest.mark.parametrize(
    ("env", "values", "picked", "why"),
    [
        ("Pendulum-v1", {}, "sac", "continuous"),
        ("CartPole-v1", {}, "ppo", "discrete"),
        ("Pendulum-v1", {"train.steps": 10**6}, "ppo", "cheaper"),
        ("Pendulum-v1", {"train.options.clip_coef": 0.1}, "ppo", "no other"),
        ("Pendulum-v1", {"train.combine": "learned"}, "ppo", "no other"),
        ("Pendulum-v1", {"method": "eureka"}, "ppo", ""),
    ],
)
def test_auto_says_what_it_picked(project, monkeypatch, env, values, picked, why):
    monkeypatch.setattr(preflight, "QUICK_SIMULATOR", 1)
    settings, said = preflight.fitted(resolve(values), gymnasium_task(env), Store.default())
    assert settings.train.learner == picked
    assert why in said and bool(said) == bool(why)


def test_whoever_sets_a_budget_gets_it(project):
    def budget(**values):
        s, _ = preflight.fitted(
            resolve({key.replace("__", "."): v for key, v in values.items()}), carrying(), Store.default()
        )
        return s.train.steps, s.train.max_steps, s.search.stop_when_solved

    assert budget() == (120_000, 120_000, True)
    assert budget(train__steps=99) == (99, None, True)
    assert budget(search__rounds=3) == (120_000, 120_000, False)
    assert budget(evaluate__fitness="subtasks", judge__name="human")[:2] == (50_000, None)


@pytest.mark.slow
def test_an_easy_task_ends_in_round_one_and_its_export_acts_alike(project):
    Path("carry.py").write_text(CARRY.replace("< 0.04", "< 9").replace("400", "80"))  # The item follows from afar.
    Path("near.py").write_text(
        "def reward(s, a, n):\n    gap, left = (np.linalg.norm(x - n.item, axis=1) for x in (n.hand, n.aim))\n"
        "    return {'reach': -gap, 'carry': -3 * left}\n"
    )
    settings = {"task": "carry.py", "workers": 1, "search.start_from": "near.py", "search.candidates": 1}
    settings |= {"train.max_steps": 24_000, "train.options.hidden": [32, 32], "report.confirm_seeds": 1}
    settings |= {"evaluate.episodes": 20, "report.episodes": 3}  # One missed start must not cost a round.
    summary = api.run("out", settings | {"report.audit": False, "report.baselines": False}, report=False, track=False)
    assert len(summary.rounds) == 1
    trainings = files().trainings(1)
    both_seeds = [results["r1c1"] for results in (trainings.results, *trainings.repeats)]
    assert len(both_seeds) == 2 and all(each.solved and each.env_steps < 15_000 for each in both_seeds)
    assert summary.winner.confirmed.mean >= 0.9

    module = runpy.run_path(str(api.export("out", "export")[0]))
    env = module["make_env"]()
    act, successes = module["load_policy"](env), 0
    for seed in range(20):  # Each processor trains another policy, which may miss any one start.
        (obs, _), over = env.reset(seed=seed), False
        while not over:
            obs, _, _, over, info = env.step(act(obs))
        successes += info["is_success"]
    assert successes >= 15
    assert "feature_weight" in Policy(*read_arrays(Path("out", summary.winner.policy_file))).arrays
