"""Optimal Reward Search: the Hungry-Thirsty world, Q-learning, and the grid."""

from contextlib import closing
from dataclasses import astuple
from itertools import islice, product
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from tiny import files, search

from rewardsmith.evaluate.benchmark import RolloutJob, roll_out
from rewardsmith.methods.optimal_reward_search.grid import LEVELS, points, table_reward
from rewardsmith.methods.optimal_reward_search.q_learning import tabulate, train_together
from rewardsmith.records.training import TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.rollout import random_actor, rollout
from rewardsmith.tasks.sim.start import make_simulator
from rewardsmith.tasks.suites.gridworld_env import HungryThirsty
from rewardsmith.train.job import train

TASK = "gridworld/hungry-thirsty"
UP, RIGHT, DOWN, LEFT, EAT, DRINK = range(6)
LAKE = """
import gymnasium
from rewardsmith import Field, Task

task = Task(
    env=lambda: gymnasium.make("FrozenLake-v1", desc=["SFG"], is_slippery=False),
    goal="Cross the lake.",
    fields={"cell": Field(obs=0)},
    success=lambda state: state.cell == 2,
)
"""


def job(info, reward, **more):
    return TrainJob(**{"task": info.ref, "reward": reward, "learner": "q-learning", "steps": 2200, "seed": 0} | more)


def state(x, y, hungry=1, thirsty=1):
    return 4 * (6 * y + x) + 2 * hungry + thirsty


@pytest.mark.parametrize(
    ("before", "action", "outcomes"),
    [
        (state(0, 0), EAT, [(1, state(0, 0), 0)]),
        (state(0, 0, 1, 0), EAT, [(0.9, state(0, 0, 0, 0), 1), (0.1, state(0, 0, 0, 1), 1)]),
        (state(1, 0, 1, 0), EAT, [(0.9, state(1, 0, 1, 0), 0), (0.1, state(1, 0), 0)]),
        (state(0, 0, 0, 1), UP, [(1, state(0, 0), 0)]),
        (state(5, 0), DRINK, [(1, state(5, 0, 1, 0), 0)]),
        (state(4, 0), DRINK, [(1, state(4, 0), 0)]),
        (state(2, 0), RIGHT, [(1, state(2, 0), 0)]),
        (state(2, 1), RIGHT, [(1, state(3, 1), 0)]),
        (state(5, 2), DOWN, [(1, state(5, 2), 0)]),
        (state(4, 3), UP, [(1, state(4, 2), 0)]),
    ],
)
def test_the_worlds_rules(before, action, outcomes):
    assert [outcome[:3] for outcome in HungryThirsty().P[before][action]] == outcomes


def test_the_table_holds_every_step_that_the_environment_takes():
    task = load_task(TASK)
    with closing(make_simulator(task)) as sim:
        table, expert = tabulate(sim), task.expert()
        played = [rollout(sim, random_actor(sim.action, np.random.default_rng(0)), 0)]
        played += [rollout(sim, lambda sim, row: expert(sim), seed) for seed in range(4)]
    known = set(map(tuple, np.column_stack([*astuple(table.transitions)[:3], table.step_score])))
    for each in played:
        assert set(map(tuple, np.column_stack([*astuple(each.episode.transitions())[:3], each.step_score]))) <= known
    assert min(each.step_score.sum() for each in played[1:]) > 80


def test_q_values_reach_the_hand_worked_ones_on_a_world_that_ends(project):
    Path("lake.py").write_text(LAKE)
    store = Store.default()
    info = describe("lake.py", store)
    result, _ = train(job(info, "sparse", options={"alpha": 0.5, "epsilon": 1.0}), info, store)
    # Left, down, right, up. The goal pays 1 and ends the episode.
    expected = [[0.99**2, 0.99**2, 0.99, 0.99**2], [0.99**2, 0.99, 1, 0.99]]
    assert store.get_arrays(result.policy)[0]["actor.0.weight"][:2] == pytest.approx(np.array(expected), abs=1e-6)
    scoring = RolloutJob(task=info.ref, policy=result.policy, first_seed=0, episodes=1)
    assert roll_out(scoring, info, store).env_steps == 2


def test_lockstep_gives_each_job_what_it_gets_alone(project):
    store = Store.default()
    info = describe(TASK, store)
    jobs = {
        "broken first": job(info, "def reward(s, a, n):\n    return n.hungry[:, 1]"),
        "table": job(info, table_reward(["hungry", "thirsty"], (1, 0, -0.05, -1)), checkpoint="peak_reward"),
        "broken": job(info, "def reward(s, a, n):\n    return np.log(n.hungry)"),
        "reference": job(info, "reference", seed=1, options={"epsilon": 1.0}),
        "sparse": job(info, "sparse", seed=2),
    }
    together = train_together(jobs, info, store)
    # A group's options are noted by the stage that asked for it.
    assert together == {id: train(each, info, store)[0].model_copy(update={"options": {}}) for id, each in jobs.items()}
    assert [together[id].cause for id in jobs] == ["error", None, "non_finite", None, None]


@pytest.mark.parametrize("levels", [2, 3, 4])
def test_the_grid_is_whole_at_each_level(levels):
    grid = {point for point in product(LEVELS[:levels], repeat=4) if len(set(point)) > 1}
    assert set(islice(points(4), levels**4 - levels)) == grid


@pytest.mark.slow
def test_every_grid_point_is_trained_without_a_model(project):
    summary = search("out", method="optimal-reward-search", task=TASK, search__candidates=7, train__steps=1000)
    assert {(c.status, c.env_steps) for c in summary.candidates} == {("trained", 1000)}
    assert (summary.proposer, summary.model, summary.cost.model_calls) == ("grid", None, 0)
    codes = [member.code for member in files().state(2).members.values()]
    assert codes == [table_reward(["hungry", "thirsty"], point) for point in islice(points(4), 14)]
    results = files().trainings(1).results
    assert all(c.fitness == fmean(results[c.id].task_curve) for c in summary.candidates[:7])


@pytest.mark.slow
def test_the_best_of_a_grid_beats_fitness_as_the_reward(project):
    store = Store.default()
    info = describe(TASK, store)
    rewards = [table_reward(["hungry", "thirsty"], point) for point in islice(points(4), 78)] + ["reference"] * 10
    results = train_together({str(i): job(info, r, steps=40_000, seed=i) for i, r in enumerate(rewards)}, info, store)
    lives = [fmean(result.task_curve) for result in results.values()]
    assert max(lives[:78]) > 2 * max(lives[78:]) + 10
    assert "-0.05,  # hungry" in rewards[np.argmax(lives)]
