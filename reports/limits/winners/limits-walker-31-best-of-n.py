import numpy as np


def reward(state, action, next_state):
    return {
        "speed_error": -1.0 * (next_state.speed_error / 0.3) ** 2 / 2,
        "action_rate": -0.24 * (next_state.action_rate / 0.1) ** 2 / 2,
        "lean": -0.038 * (next_state.lean / 0.15) ** 2 / 2,
        "power": -0.13 * (next_state.power / 400) ** 2 / 2,
        "alive_bonus": 66.0 * np.ones(len(action)),
    }
