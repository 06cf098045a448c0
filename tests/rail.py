"""A task that simulates in microseconds: a point on a rail, which must reach the far end."""

from pathlib import Path

RAIL = """\
import gymnasium
import numpy as np
from gymnasium import spaces

from rewardsmith import Field, Task


class Rail(gymnasium.Env):
    observation_space = spaces.Box(-2, 2, (1,), np.float64)
    action_space = spaces.Discrete(3) if DISCRETE else spaces.Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.05, 0.05)
        return np.array([self.x]), {}

    def step(self, action):
        push = action - 1 if DISCRETE else action[0]
        self.x = float(np.clip(self.x + 0.05 * push, -1.0, 1.0))
        ended = ENDS and (self.x >= 0.9 or self.x <= -0.3)
        return np.array([self.x]), 0.05 * push, ended, False, {}


task = Task(
    env=Rail,
    goal="Slide to the right end.",
    fields={"x": Field(obs=0, kind="position")},
    max_steps=60,
    can_terminate=ENDS,
    MEASURE
)
"""
MEASURES = {"success": "success=lambda state: state.x >= 0.9,", "score": "score='return',", None: ""}


def rail(measure="success", ends=False, discrete=False):
    """Writes the task file in the working folder. With `ends`, the goal and a pit at -0.3 end the episode."""
    path = Path(f"rail_{measure}_{ends}_{discrete}.py".lower())
    text = RAIL.replace("DISCRETE", str(discrete)).replace("ENDS", str(ends))
    path.write_text(text.replace("MEASURE", MEASURES[measure]))
    return str(path)


def reward(**components):
    """Each component is an expression of `x`, `x2` (after the step) and `a`."""
    terms = ", ".join(f"{name!r}: {expression}" for name, expression in components.items())
    head = "def reward(state, action, next_state):\n    x, x2, a = state.x, next_state.x, action.reshape(-1)\n"
    return f"{head}    return {{{terms}}}\n"
