# This reward was steered: during training, measurements of the requirements scaled its components.
# With fixed weights, these or the final ones, it may miss the limits. To train it as it was confirmed, use
# `rewardsmith export`, or `rewardsmith train` with `-S train.steer=true`. One training ended with:
#     speed_error: x 1, for the requirement speed_error
#     turning: x 0.319, for the requirement turning
#     action_rate: x 0.39, for the requirement action_rate
#     slip: x 2.53, for the requirement slip
#     lean: x 0.3, for the requirement lean
#     power: x 1.92, for the requirement power
#     bounce: x 0.177, for the requirement bounce
#     least_duty: x 1.34, for the requirement least_duty
#     and 1.98 added to every step
import numpy as np

def reward(state, action, next_state):
    s = next_state
    return {
        "speed_error": -1.0 * s.speed_error,
        "turning": -0.1 * s.turning / 0.3,
        "action_rate": -0.1 * s.action_rate / 0.13,
        "slip": -0.1 * s.slip / 0.15,
        "lean": -0.1 * s.lean / 0.07,
        "power": -0.1 * s.power / 90.0,
        "bounce": -0.1 * s.bounce / 0.11,
        "least_duty": -0.1 * np.maximum(0.3 - s.least_duty, 0.0) / 0.2,
    }
