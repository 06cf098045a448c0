# This reward was steered: during training, measurements of the requirements scaled its components.
# With fixed weights, these or the final ones, it may miss the limits. To train it as it was confirmed, use
# `rewardsmith export`, or `rewardsmith train` with `-S train.steer=true`. One training ended with:
#     speed_error: x 1, for the requirement speed_error
#     action_rate: x 0.343, for the requirement action_rate
#     lean: x 0.59, for the requirement lean
#     power: x 3, for the requirement power
#     and 2.2 added to every step
import numpy as np


def reward(state, action, next_state):
    return {
        "speed_error": -1.0 * (next_state.speed_error / 0.3) ** 2 / 2,
        "action_rate": -0.1 * next_state.action_rate / 0.06,
        "lean": -0.1 * next_state.lean / 0.05,
        "power": -0.1 * next_state.power / 250,
    }
