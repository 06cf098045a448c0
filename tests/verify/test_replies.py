"""Every sample reply, on transitions from the real simulators."""

import json
from functools import cache
from pathlib import Path

import pytest

from rewardsmith.records.training import Limits
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim import coverage
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.verify.check import verify_reply
from rewardsmith.verify.extract import extract_code

REPLIES = Path(__file__).parents[1] / "replies"
CASES = json.loads((REPLIES / "cases.json").read_text())
BLAMED = {
    "17": "np.tanh(",
    "18": "def reward",
    "19": "import torch",
    "20": "np.save",
    "21": "door_angle",
    "22": '"distance"',
    "23": "np.log",
    "24": "np.random",
    "25": "v.mean()",
    "26": "return {",
    "27": "while",
    "28": "np.ones",
}


@pytest.fixture(scope="module")
def task_and_sample(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("cache"))
    collect_episodes = coverage.collect_episodes
    with pytest.MonkeyPatch.context() as patch:
        # A fifth of the usual steps of each kind of behaviour, since physics is most of this test's cost.
        patch.setattr(
            coverage,
            "collect_episodes",
            lambda sim, actor, steps, *rest: collect_episodes(sim, actor, steps // 5, *rest),
        )
        yield cache(lambda name: (describe(name, store), coverage.sample(name, store)))


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_reply(case, task_and_sample):
    reply = (REPLIES / case["file"]).read_bytes().decode()
    verdict = verify_reply(reply, *task_and_sample(case["task"]), Limits(timeout_s=1))
    if case["expect"] == "reject":
        assert (verdict.ok, verdict.cause) == (False, case["cause"])
        assert verdict.message
        if verdict.cause != "no_code":
            assert BLAMED[case["file"][:2]] in verdict.code.split("\n")[verdict.line - 1]
    else:
        assert verdict.ok and verdict.components, verdict
        assert verdict.code.count("import numpy as np") == verdict.code.count("def reward") == 1
        assert not any(stray in verdict.code for stray in ("\r", "__main__", "print", "```"))
        assert extract_code(verdict.code) == verdict.code
