# This reward was steered: during training, measurements of the requirements scaled its components.
# With fixed weights, these or the final ones, it may miss the limits. To train it as it was confirmed, use
# `rewardsmith export`, or `rewardsmith train` with `-S train.steer=true`. One training ended with:
#     speed_error: x 1, for the requirement speed_error
#     drift: x 1.02, for the requirement drift
#     action_rate: x 0.976, for the requirement action_rate
#     lean: x 0.223, for the requirement lean
#     bounce: x 0.87, for the requirement bounce
#     effort: x 3.87, for the requirement effort
#     and 4.01 added to every step
import numpy as np


def reward(state, action, next_state):
    return {
        "speed_error": -1.0 * (next_state.speed_error / 0.4) ** 2 / 2,
        "drift": -0.3 * next_state.drift / 0.4,
        "action_rate": -0.3 * next_state.action_rate / 0.3,
        "lean": -0.3 * next_state.lean / 0.2,
        "bounce": -0.3 * next_state.bounce / 0.5,
        "effort": -0.3 * next_state.effort / 0.45,
    }
