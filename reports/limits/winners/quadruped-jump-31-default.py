# This reward was steered: during training, measurements of the requirements scaled its components.
# With fixed weights, these or the final ones, it may miss the limits. To train it as it was confirmed, use
# `rewardsmith export`, or `rewardsmith train` with `-S train.steer=true`. One training ended with:
#     peak: x 1, for the requirement peak
#     landing_force: x 0.764, for the requirement landing_force
#     lean: x 0.567, for the requirement lean
#     drift: x 0.336, for the requirement drift
#     action_rate: x 0.0532, for the requirement action_rate
#     power: x 0.0197, for the requirement power
#     and 0.804 added to every step
import numpy as np


def reward(state, action, next_state):
    return {
        "peak": -1.0 * np.maximum(2 - next_state.peak / 0.5, 0) ** 2 / 2,
        "landing_force": -0.1 * np.maximum(2 * (next_state.landing_force / 400) - 1, 0),
        "lean": -0.1 * np.maximum(2 * (next_state.lean / 0.35) - 1, 0),
        "drift": -0.1 * np.maximum(2 * (next_state.drift / 0.15) - 1, 0),
        "action_rate": -0.1 * np.maximum(2 * (next_state.action_rate / 0.08) - 1, 0),
        "power": -0.1 * np.maximum(2 * (next_state.power / 80) - 1, 0),
    }
