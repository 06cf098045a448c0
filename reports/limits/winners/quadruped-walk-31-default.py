# This reward was steered: during training, measurements of the requirements scaled its components.
# With fixed weights, these or the final ones, it may miss the limits. To train it as it was confirmed, use
# `rewardsmith export`, or `rewardsmith train` with `-S train.steer=true`. One training ended with:
#     speed_error: x 1, for the requirement speed_error
#     turning: x 0.332, for the requirement turning
#     action_rate: x 0.3, for the requirement action_rate
#     slip: x 7.76, for the requirement slip
#     lean: x 0.3, for the requirement lean
#     power: x 8.71, for the requirement power
#     bounce: x 0.3, for the requirement bounce
#     least_duty: x 2.59, for the requirement least_duty
#     and 5.28 added to every step
import numpy as np


def reward(state, action, next_state):
    return {
        "speed_error": -1.0 * (np.hypot(next_state.speed_error / 0.3, 1) - 1),
        "turning": -0.1 * next_state.turning / 0.3,
        "action_rate": -0.1 * next_state.action_rate / 0.13,
        "slip": -0.1 * next_state.slip / 0.15,
        "lean": -0.1 * next_state.lean / 0.07,
        "power": -0.1 * next_state.power / 90,
        "bounce": -0.1 * next_state.bounce / 0.11,
        "least_duty": -0.1 * np.maximum(2 - next_state.least_duty / 0.2, 0),
    }
