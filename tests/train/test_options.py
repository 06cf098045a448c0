"""`train.options` reaches the learner, the cache key and the result."""

import subprocess
import sys

import pytest
from tiny import TASK, files, search

from rewardsmith import api
from rewardsmith.config.resolve import resolve
from rewardsmith.errors import InputError
from rewardsmith.records.training import TrainJob
from rewardsmith.store.cache import Store, read_arrays
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.train import keys
from rewardsmith.train.learners import ppo


@pytest.mark.slow
def test_an_option_changes_the_training_and_is_recorded(project):
    plain = api.train("reference", TASK, steps=512, episodes=1)
    narrow = api.train("reference", TASK, steps=512, episodes=1, settings={"train": {"options": {"hidden": [8]}}})
    assert read_arrays(plain.policy_file)[0]["actor.0.bias"].shape == (64,)
    assert read_arrays(narrow.policy_file)[0]["actor.0.bias"].shape == (8,)

    search("out", {"train.options.learning_rate": "3e-3", "search.rounds": 1})
    for result in (files().trainings(1).results["r1c1"], files().confirmation().rewards["winner"][0].result):
        assert (result.options["learning_rate"], result.options["gamma"]) == (0.003, 0.95)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ({"gamma": 2}, "gamma cannot be 2: .*less than or equal to 1"),
        ({"gamma": True}, "no switch"),
        ({"learning_rate": "fast"}, "valid number"),
        (3, "group of settings"),
    ],
)
def test_a_wrong_option_is_named(options, said):
    with pytest.raises(InputError, match=said):
        resolve({"train.options": options})


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train", "audit"])
def test_a_misspelt_option_exits_with_2(project, command):
    words = [command, "reference", "--task", TASK, "-S", "train.options.gama=0.9"]
    done = subprocess.run([sys.executable, "-m", "rewardsmith", *words], capture_output=True, text=True)
    assert done.returncode == 2
    assert "'gamma'" in done.stderr


def test_retuned_defaults_change_the_key(project, monkeypatch):
    info = describe(TASK, Store.default())
    job = TrainJob(task=info.ref, reward="sparse", steps=1, seed=0)
    before = keys.training_key(job, info)
    monkeypatch.setitem(ppo._BY_SUITE, "minigrid", ppo.PpoOptions())
    assert keys.training_key(job, info) != before
