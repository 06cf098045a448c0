# This reward was steered: during training, measurements of the requirements scaled its components.
# With fixed weights, these or the final ones, it may miss the limits. To train it as it was confirmed, use
# `rewardsmith export`, or `rewardsmith train` with `-S train.steer=true`. One training ended with:
#     reach: x 1
#     goal: x 1
#     force: x 0.96, for the requirement force
#     hand_speed: x 25.1, for the requirement hand_speed
#     action_rate: x 0.035, for the requirement action_rate
import numpy as np

def reward(state, action, next_state):
    # The window opens towards +x, so push from the handle's left side.
    push_point = next_state.object_pos + np.array([-0.025, -0.01, 0.0])
    reach_dist = np.linalg.norm(next_state.fingertip_pos - push_point, axis=1)

    # Only x counts: the handle keeps a fixed offset from the goal in y.
    goal_dist = np.abs(next_state.goal_pos[:, 0] - next_state.object_pos[:, 0])

    return {
        "reach": -3.0 * reach_dist,
        "goal": 1.0 - goal_dist / 0.2,
        "force": -0.1 * next_state.force / 300.0,
        "hand_speed": -0.1 * next_state.hand_speed / 0.6,
        "action_rate": -0.1 * next_state.action_rate / 0.03,
    }
