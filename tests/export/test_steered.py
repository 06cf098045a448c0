"""The export of a steered winner carries the controller that it was confirmed with."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cart import WEAK, cart
from tiny import search

from rewardsmith import api

pytestmark = [pytest.mark.usefixtures("project"), pytest.mark.slow]

ALONE = """
import sys
sys.modules["rewardsmith"] = None
from steered import make_training_env
env = make_training_env()
env.reset(seed=0)
env.step(env.action_space.sample())
print(env.adjust_weights(lambda obs: [0.67, 0.0]))
"""


def test_the_export_steers_and_the_reward_file_says_that_it_must():
    Path("weak.py").write_text(WEAK)
    given = {"search.start_from": ["weak.py"], "search.rounds": 1, "search.candidates": 1}
    search("out", given, task=cart(), train__steer=True, train__steps=1500)
    alone = Path("out/winner/reward.py").read_text()
    assert alone.startswith("# This reward was steered") and "burn: x " in alone

    path = api.export("out", "steered.py")[0]
    assert "burn: x " in path.read_text().partition("\nimport")[0]
    exported = runpy.run_path(str(path))
    env = exported["make_training_env"]()
    env.reset(seed=0)
    env.action_space.seed(0)
    with pytest.warns(UserWarning, match="adjust_weights"):
        for _ in range(max(1100, 3 * exported["STEER_EVERY"])):
            _, reward, terminated, truncated, info = env.step(env.action_space.sample())
            if terminated or truncated:
                env.reset()
    controller, parts = env.controller, info["reward_components"]
    assert controller.links == {"track": "speed_error", "burn": "fuel"}
    assert reward == pytest.approx(parts["track"] + controller.weights["burn"] * parts["burn"] + controller.alive_bonus)
    assert env.past_rewards()[-1] == pytest.approx(reward)

    before = controller.weights["burn"]
    assert env.adjust_weights(lambda obs: np.array([0.0, 0.67])) == 0
    assert controller.weights["burn"] == pytest.approx(before * np.exp(0.5))
    assert env.past_rewards()[-1] != pytest.approx(reward)
    assert subprocess.run([sys.executable, "-c", ALONE], capture_output=True, text=True, check=True).stdout == "1.0\n"
