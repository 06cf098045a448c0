# This reward was steered: during training, measurements of the requirements scaled its components.
# With fixed weights, these or the final ones, it may miss the limits. To train it as it was confirmed, use
# `rewardsmith export`, or `rewardsmith train` with `-S train.steer=true`. One training ended with:
#     reach: x 1
#     shove: x 1
#     stay: x 1
#     force: x 0.312, for the requirement force
#     hand_speed: x 18, for the requirement hand_speed
#     action_rate: x 0.168, for the requirement action_rate
import numpy as np


def reward(state, action, next_state):
    hand = next_state.fingertip_pos
    item = next_state.object_pos
    goal = next_state.goal_pos
    gap = np.linalg.norm(item - hand, axis=1)
    left = np.linalg.norm(goal - item, axis=1)
    return {
        "reach": 1.0 * (1 - np.tanh(gap / 0.099) - gap / 0.49),
        "shove": 4.0 * (1 - left / 0.34),
        "stay": 2.0 * (1 - np.tanh(left / 0.049)),
        "force": -0.7 * 4 * np.log1p(np.maximum((next_state.force / 300) - 0.7, 0) ** 2),
        "hand_speed": -0.7 * 4 * np.log1p(np.maximum((next_state.hand_speed / 0.6) - 0.7, 0) ** 2),
        "action_rate": -0.7 * next_state.action_rate / 0.03,
    }
