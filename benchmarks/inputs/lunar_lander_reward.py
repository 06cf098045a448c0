"""Model-written: pay for progress towards a slow, upright arrival on the pad, and for coming to rest there."""

import numpy as np


def potential(s):
    return (
        -np.linalg.norm(s.position * [1.5, 1], axis=1)
        - np.linalg.norm(s.velocity, axis=1)
        - np.abs(s.angle)
        + 0.1 * s.legs.sum(axis=1)
    )


def reward(state, action, next_state):
    x = np.abs(next_state.position[:, 0])
    down = next_state.legs.min(axis=1)
    return {
        # A crash also brings the speed to zero, which must not pass for braking.
        "progress": (1 - next_state.crashed) * (potential(next_state) - potential(state)),
        "sinking": -0.05 * np.maximum(-next_state.velocity[:, 1] - 0.15 - 0.5 * next_state.position[:, 1], 0),
        "fuel": -0.003 * (action == 2) - 0.01 * down * (action != 0),
        "time": -0.001 * np.ones(len(action)),
        "landed": next_state.at_rest * np.where(x < 0.2, 2.0, 0.0),
        "lost": -np.maximum(next_state.crashed, x >= 1),
    }
