# This reward was steered: during training, measurements of the requirements scaled its components.
# With fixed weights, these or the final ones, it may miss the limits. To train it as it was confirmed, use
# `rewardsmith export`, or `rewardsmith train` with `-S train.steer=true`. One training ended with:
#     speed_error: x 1.74, for the requirement speed_error
#     trot: x 0.574, for the requirement trot
#     power: x 7.83, for the requirement power
#     turning: x 0.401, for the requirement turning
#     action_rate: x 1.04, for the requirement action_rate
#     slip: x 2.77, for the requirement slip
#     lean: x 2.07, for the requirement lean
#     bounce: x 0.3, for the requirement bounce
#     least_duty: x 0.3, for the requirement least_duty
#     and 4.2 added to every step
import numpy as np

def reward(state, action, next_state):
    s = next_state
    return {
        "speed_error": -1.0 * s.speed_error / 0.8,
        "trot": 1.0 * s.trot,
        "power": -0.1 * s.power / 60.0,
        "turning": -0.1 * s.turning / 0.3,
        "action_rate": -0.1 * s.action_rate / 0.13,
        "slip": -0.1 * s.slip / 0.15,
        "lean": -0.1 * s.lean / 0.07,
        "bounce": -0.1 * s.bounce / 0.11,
        "least_duty": 0.1 * np.minimum(s.least_duty, 0.35) / 0.2,
    }
