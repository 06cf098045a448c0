"""Model-written: get behind the block, then push it to the goal."""

import numpy as np


def reward(state, action, next_state):
    hand, block, goal = next_state.gripper_pos, next_state.block_pos, next_state.goal_pos
    left = np.linalg.norm(goal - block, axis=1)
    behind = block - 0.05 * (goal - block) / (left[:, None] + 0.01)
    detour = np.linalg.norm(behind - hand, axis=1)
    return {
        "approach": -3 * np.minimum(detour, 0.5) - np.tanh(detour / 0.05) * np.tanh(left / 0.05),
        "push": -10 * np.minimum(left, 0.4),
        "stay": 2 * (1 - np.tanh(left / 0.05)),
    }
