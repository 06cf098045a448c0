# This reward was steered: during training, measurements of the requirements scaled its components.
# With fixed weights, these or the final ones, it may miss the limits. To train it as it was confirmed, use
# `rewardsmith export`, or `rewardsmith train` with `-S train.steer=true`. One training ended with:
#     peak: x 1, for the requirement peak
#     landing_force: x 0.831, for the requirement landing_force
#     lean: x 0.141, for the requirement lean
#     drift: x 0.186, for the requirement drift
#     action_rate: x 0.117, for the requirement action_rate
#     power: x 0.0156, for the requirement power
#     and 0.953 added to every step
import numpy as np


def reward(state, action, next_state):
    return {
        "peak": -1.0 * np.maximum(2 - next_state.peak / 0.5, 0) ** 2 / 2,
        "landing_force": -0.09 * 4 * np.log1p(np.maximum((next_state.landing_force / 400) - 0.7, 0) ** 2),
        "lean": -0.3 * 4 * np.log1p(np.maximum((next_state.lean / 0.35) - 0.7, 0) ** 2),
        "drift": -0.3 * next_state.drift / 0.15,
        "action_rate": -0.09 * next_state.action_rate / 0.08,
        "power": -0.3 * next_state.power / 80,
    }
