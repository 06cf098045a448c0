"""The export of a task that `new` drafted from an MJCF file."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from robot_files import save_dog, uncomment_requirements

from rewardsmith import api
from rewardsmith.tasks.loading.catalog import load_task

REWARD = """
def reward(state, action, next_state):
    return {"speed": -next_state.speed_error, "air": next_state.air_time.sum(axis=1)}
"""
SCRIPT = """
import sys
sys.modules["rewardsmith"] = None
import numpy as np, shaped
env = shaped.make_env()
env.reset(seed=3)
print([env.step(np.full(8, 0.5))[4]["reward_components"]["speed"] for _ in range(10)][-1])
"""


@pytest.mark.slow
def test_it_runs_without_rewardsmith_or_the_original_files(project):
    uncomment_requirements(api.new(str(save_dog(Path("my robot"))), "Walk.").file)
    Path("reward.py").write_text(REWARD)
    api.export("reward.py", "out/shaped.py", task="task.py")
    task = load_task("task.py")
    env = task.vector_env(1)
    env.reset(seed=3)
    speed = [env.step(np.full((1, 8), 0.5))[4]["velocity"][0, 0] for _ in range(10)][-1]
    shutil.rmtree("my robot")
    printed = subprocess.run([sys.executable, "-c", SCRIPT], cwd="out", capture_output=True, text=True, check=True)
    assert float(printed.stdout) == pytest.approx(-abs(speed - 0.8))
