import numpy as np


def reward(state, action, next_state):
    return {
        "speed_error": -1.0 * (np.hypot(next_state.speed_error / 0.3, 1) - 1),
        "turning": -0.019 * next_state.turning / 0.3,
        "action_rate": -0.011 * next_state.action_rate / 0.13,
        "slip": -0.24 * next_state.slip / 0.15,
        "lean": -0.08 * next_state.lean / 0.07,
        "power": -0.037 * next_state.power / 90,
        "bounce": -0.11 * next_state.bounce / 0.11,
        "least_duty": -0.27 * np.maximum(2 - next_state.least_duty / 0.2, 0),
        "alive_bonus": 9.5 * np.ones(len(action)),
    }
