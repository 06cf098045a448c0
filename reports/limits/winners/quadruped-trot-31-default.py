# This reward was steered: during training, measurements of the requirements scaled its components.
# With fixed weights, these or the final ones, it may miss the limits. To train it as it was confirmed, use
# `rewardsmith export`, or `rewardsmith train` with `-S train.steer=true`. One training ended with:
#     speed_error: x 1.29, for the requirement speed_error
#     trot: x 0.775, for the requirement trot
#     power: x 10.5, for the requirement power
#     turning: x 0.57, for the requirement turning
#     action_rate: x 0.182, for the requirement action_rate
#     slip: x 3.04, for the requirement slip
#     lean: x 0.3, for the requirement lean
#     bounce: x 0.739, for the requirement bounce
#     least_duty: x 2.09, for the requirement least_duty
#     and 4.88 added to every step
import numpy as np


def reward(state, action, next_state):
    return {
        "speed_error": -1.0 * (np.hypot(next_state.speed_error / 0.2, 1) - 1),
        "trot": -1.0 * (np.hypot(np.maximum(2 - next_state.trot / 0.5, 0), 1) - 1),
        "power": -0.1 * next_state.power / 60,
        "turning": -0.1 * next_state.turning / 0.3,
        "action_rate": -0.1 * next_state.action_rate / 0.13,
        "slip": -0.1 * next_state.slip / 0.15,
        "lean": -0.1 * next_state.lean / 0.07,
        "bounce": -0.1 * next_state.bounce / 0.11,
        "least_duty": -0.1 * np.maximum(2 - next_state.least_duty / 0.2, 0),
    }
