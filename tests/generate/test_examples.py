import pytest
from numpy.random import default_rng
from toy_rewards import TASK

from rewardsmith.methods.text2reward.examples import library, similar_examples
from rewardsmith.records.task import TaskRef
from rewardsmith.records.training import Limits
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.rollout import random_actor, rollout
from rewardsmith.tasks.sim.start import make_simulator
from rewardsmith.verify.check import verify_reply


def nearest(name, count, goal=None):
    update = {"ref": TaskRef(name=name, fingerprint=""), "goal": goal or load_task(name).goal}
    return [example.task for example in similar_examples(TASK.model_copy(update=update), count)]


def test_the_nearest_other_task_comes_first():
    assert nearest("metaworld/window-open", 1) == ["metaworld/window-close"]
    assert nearest("mine.py", 1, "Pull the kitchen drawer out.") == ["metaworld/drawer-open"]


@pytest.mark.parametrize("example", library(), ids=lambda example: example.task)
def test_a_task_never_gets_its_own_example_even_reworded_or_renamed(example):
    others = {other.task for other in library()} - {example.task}
    assert set(nearest(example.task, 99, example.goal + " Quickly.")) == others
    assert example.task not in nearest("copy.py", 99, example.goal)


@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_goal_that_shares_no_word_still_gets_its_count(count):
    assert len(set(nearest("mine.py", count, "倒立"))) == count


@pytest.mark.slow
@pytest.mark.parametrize("example", library(), ids=lambda example: example.task)
def test_each_example_passes_verification_on_its_own_task(example, tmp_path):
    task = load_task(example.task)
    expert, sim = task.expert(), make_simulator(task)
    actor = (lambda sim, row: expert(sim)) if expert else random_actor(sim.action, default_rng(0))
    sample = rollout(sim, actor, 0, action_repeat=1, limit=150).episode.transitions()
    sim.close()
    verdict = verify_reply(example.code, describe(example.task, Store(tmp_path)), sample, Limits())
    assert verdict.ok, verdict.message
