# This reward was steered: during training, measurements of the requirements scaled its components.
# With fixed weights, these or the final ones, it may miss the limits. To train it as it was confirmed, use
# `rewardsmith export`, or `rewardsmith train` with `-S train.steer=true`. One training ended with:
#     speed_error: x 2.12, for the requirement speed_error
#     turn_error: x 0.471, for the requirement turn_error
#     action_rate: x 1.17, for the requirement action_rate
#     slip: x 0.645, for the requirement slip
#     lean: x 2.49, for the requirement lean
#     power: x 0.531, for the requirement power
#     bounce: x 0.368, for the requirement bounce
#     least_duty: x 0.972, for the requirement least_duty
#     and 3.67 added to every step
import numpy as np


def reward(state, action, next_state):
    return {
        "speed_error": -1.0 * (next_state.speed_error / 0.25) ** 2 / 2,
        "turn_error": -1.0 * (next_state.turn_error / 0.3) ** 2 / 2,
        "action_rate": -0.3 * next_state.action_rate / 0.13,
        "slip": -0.03 * next_state.slip / 0.15,
        "lean": -0.1 * next_state.lean / 0.07,
        "power": -0.3 * next_state.power / 90,
        "bounce": -0.1 * next_state.bounce / 0.11,
        "least_duty": -0.1 * np.maximum(2 - next_state.least_duty / 0.2, 0),
    }
