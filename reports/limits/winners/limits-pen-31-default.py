# This reward was steered: during training, measurements of the requirements scaled its components.
# With fixed weights, these or the final ones, it may miss the limits. To train it as it was confirmed, use
# `rewardsmith export`, or `rewardsmith train` with `-S train.steer=true`. One training ended with:
#     angle_error: x 1, for the requirement angle_error
#     wobble: x 0.3, for the requirement wobble
#     action_rate: x 0.3, for the requirement action_rate
#     and 6.52 added to every step
import numpy as np


def reward(state, action, next_state):
    return {
        "angle_error": -1.0 * (next_state.angle_error / 0.45) ** 2 / 2,
        "wobble": -0.03 * np.maximum(2 * (next_state.wobble / 0.15) - 1, 0),
        "action_rate": -0.1 * np.maximum(2 * (next_state.action_rate / 0.05) - 1, 0),
    }
