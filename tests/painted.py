"""A task file whose frames say what state they show, and which notes each frame that it draws."""

import numpy as np

from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.rollout import rollout
from rewardsmith.tasks.sim.start import make_simulator

_SOURCE = """
import os
import gymnasium
import numpy as np
from rewardsmith import Field, Task


class Painted(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"]}
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Box(0, 10, (1,), np.float64)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        self.level = START
        return np.array([self.level]), {}

    def step(self, action):
        self.level += float(action[0])
        return np.array([self.level]), 0.0, False, False, {}

    def render(self):
        print("an environment may print", flush=True)
        with open(NOTES, "a") as notes:
            print(os.getpid(), self.level, "OPENAI_API_KEY" in os.environ, file=notes)
        return FRAME


task = Task(
    env=Painted,
    goal="Make it bright.",
    fields={"level": Field(obs=0, doc="brightness")},
    success=lambda state: state.level >= 150,
    max_steps=20,
)
"""


class PaintedTask:
    """Every pixel equals the field `level`, which starts at the seed and rises by each action."""

    def __init__(self, folder, frame="np.full((45, 90, 3), self.level, np.uint8)", start="float(seed % 50)"):
        self.name, self._notes = str(folder / "painted task.py"), folder / "drawn.txt"
        source = _SOURCE.replace("FRAME", frame).replace("START", start)
        (folder / "painted task.py").write_text(source.replace("NOTES", repr(str(self._notes))), "utf-8")

    def episode(self, rise, seed=0):
        return rollout(make_simulator(load_task(self.name)), lambda sim, row: np.array([float(rise)]), seed).episode

    def drawn(self):
        """(process id, level, whether it saw a key) of each frame since the last call."""
        lines = [line.split() for line in self._notes.read_text().splitlines()]
        self._notes.write_text("")
        return [(int(pid), float(level), key == "True") for pid, level, key in lines]
