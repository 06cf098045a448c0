import numpy as np


def reward(state, action, next_state):
    hand = next_state.fingertip_pos
    item = next_state.object_pos
    goal = next_state.goal_pos
    left = np.linalg.norm(goal - item, axis=1)
    behind = item - 0.057 * (goal - item) / (left[:, None] + 0.014)
    detour = np.linalg.norm(behind - hand, axis=1)
    return {
        "reach_behind": 1.0 * (1 - np.tanh(detour / 0.14) - detour / 0.71),
        "shove": 4.0 * (1 - left / 0.43),
        "stay": 2.0 * (1 - np.tanh(left / 0.071)),
        "force": -0.41 * 4 * np.log1p(np.maximum((next_state.force / 300) - 0.7, 0) ** 2),
        "hand_speed": -0.25 * 4 * np.log1p(np.maximum((next_state.hand_speed / 0.6) - 0.7, 0) ** 2),
        "action_rate": -0.55 * next_state.action_rate / 0.03,
    }
