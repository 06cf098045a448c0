import numpy as np


def reward(state, action, next_state):
    return {
        "speed_error": -1.0 * (next_state.speed_error / 0.25) ** 2 / 2,
        "turn_error": -1.0 * (next_state.turn_error / 0.3) ** 2 / 2,
        "action_rate": -0.025 * next_state.action_rate / 0.13,
        "slip": -0.081 * next_state.slip / 0.15,
        "lean": -0.95 * next_state.lean / 0.07,
        "power": -0.098 * next_state.power / 90,
        "bounce": -0.23 * next_state.bounce / 0.11,
        "least_duty": -0.019 * np.maximum(2 - next_state.least_duty / 0.2, 0),
        "alive_bonus": 110.0 * np.ones(len(action)),
    }
