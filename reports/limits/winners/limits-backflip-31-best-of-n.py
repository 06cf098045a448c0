import numpy as np


def reward(state, action, next_state):
    return {
        "turn_error": -1.0 * (next_state.turn_error / 0.8) ** 2 / 2,
        "head_room": -1.0 * np.maximum(2 - next_state.head_room / 0.4, 0) ** 2 / 2,
        "knee_room": -0.24 * np.maximum(2 - next_state.knee_room / 0.12, 0) ** 2 / 2,
        "action_rate": -0.038 * (next_state.action_rate / 0.05) ** 2 / 2,
        "power": -0.13 * (next_state.power / 600) ** 2 / 2,
    }
