"""Task files for tests."""

import sys
from functools import cache
from pathlib import Path

from rewardsmith import plugins

# Holds Gymnasium 0.29 and an older NumPy, and no rewardsmith. `make install` builds it.
OTHER_PYTHON = str(Path(__file__).parents[1] / ".venv/other/bin/python")

MOUNTAIN_CAR = """\
from rewardsmith import Field, Task

task = Task(
    env="MountainCarContinuous-v0",
    goal="Drive the car up to the flag on the right.",
    fields={
        "position": Field(obs=0, doc="along the track"),
        "velocity": Field(obs=1, doc="per step"),
    },
    success=lambda state: state.position >= 0.45,
)
"""

# Dict observations, MultiDiscrete actions, every source of a field, and a module beside the task file.
WALKER_ENV = '''\
import gymnasium
import numpy as np
from gymnasium import spaces

STRIDE = 1


class Walker(gymnasium.Env):
    """Walks on a grid, and says so: \\\\ and \'\'\' must survive an export."""

    observation_space = spaces.Dict(at=spaces.Box(-99, 99, (2,), np.float64), parity=spaces.Discrete(2))
    action_space = spaces.MultiDiscrete([3, 3], start=[-1, -1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.steps = self.np_random.integers(-5, 5, 2).astype(float), 0
        return self.observe(), {}

    def step(self, action):
        print("stepping")
        self.at, self.steps = self.at + STRIDE * action, self.steps + 1
        return self.observe(), -1.0, False, False, {"last_move": action}

    def observe(self):
        return {"at": self.at, "parity": self.steps % 2}
'''

WALKER = """\
import rewardsmith as rs
from walker_env import Walker

print("loading")
task = rs.Task(
    env=Walker,
    goal="Walk to the right.",
    fields={
        "place": rs.Field(obs="at"),
        "x": rs.Field(obs=("at", 0)),
        "parity": rs.Field(obs="parity"),
        "last_move": rs.Field(info="last_move", kind="velocity"),
        "clock": rs.Field(get=lambda env: env.steps), "double": rs.Field(get=lambda env: 2 * env.steps),
    },
    score=lambda state: state.x,
    max_steps=20,
)
"""

# Discrete observations and actions.
LAKE = """\
from rewardsmith import Field, Task

task = Task(env="FrozenLake-v1", goal="Cross the lake.", fields={"cell": Field(obs=0)}, score="return")
"""


def elsewhere(text, python=OTHER_PYTHON):
    """The task file, stepped in another interpreter. Its lines keep their numbers."""
    return text.replace(" goal=", f" python={python!r}, goal=", 1)


def save(folder, text, name="my_task.py", **modules):
    """Writes a task file with modules beside it, and gives its path as a task's name."""
    folder.mkdir(parents=True, exist_ok=True)
    for module, source in modules.items():
        (folder / f"{module}.py").write_text(source)
    (folder / name).write_text(text)
    return str(folder / name)


def install(folder, monkeypatch, text):
    """A package that offers `text` as the task `acme/Car`."""
    save(folder / "acme_robots", text, "tasks.py", __init__="", limits="FLAG = 0.45\n")
    info = folder / "acme_robots-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-robots\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[rewardsmith.tasks]\nacme/Car = acme_robots.tasks:task\n")
    monkeypatch.syspath_prepend(folder)
    # Undone with the other patches, so that later tests see neither the package nor its task.
    monkeypatch.setattr(plugins, "_installed", cache(plugins._installed.__wrapped__))
    monkeypatch.setattr(plugins, "_entries", cache(plugins._entries.__wrapped__))
    for module in ("acme_robots", "acme_robots.tasks", "acme_robots.limits"):
        monkeypatch.setitem(sys.modules, module, None)
        del sys.modules[module]
