# This reward was steered: during training, measurements of the requirements scaled its components.
# With fixed weights, these or the final ones, it may miss the limits. To train it as it was confirmed, use
# `rewardsmith export`, or `rewardsmith train` with `-S train.steer=true`. One training ended with:
#     turn_error: x 0.3, for the requirement turn_error
#     head_room: x 3.33, for the requirement head_room
#     knee_room: x 9.15, for the requirement knee_room
#     action_rate: x 0.3, for the requirement action_rate
#     power: x 3.53, for the requirement power
import numpy as np


def reward(state, action, next_state):
    return {
        "turn_error": -1.0 * (np.hypot(next_state.turn_error / 0.8, 1) - 1),
        "head_room": -1.0 * (np.hypot(np.maximum(2 - next_state.head_room / 0.4, 0), 1) - 1),
        "knee_room": -0.1 * 4 * np.log1p(np.maximum((2 - next_state.knee_room / 0.12) - 0.7, 0) ** 2),
        "action_rate": -0.1 * next_state.action_rate / 0.05,
        "power": -0.1 * next_state.power / 600,
    }
