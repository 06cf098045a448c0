"""A model-written staged reward for Meta-World: reach, close, lift, carry. With `PEG` it lines up first."""

import numpy as np

PEG = False


def reward(state, action, next_state):
    s = next_state
    gap = s.fingertip_pos - s.object_pos
    way = (s.goal_pos - s.object_pos) * ([0.65, 1.6, 1.6] if PEG else 1)
    across, reach, left = (np.linalg.norm(x, axis=1) for x in (gap[:, :2], gap, way))
    near = np.exp(-((reach / 0.03) ** 2))
    rise = np.tanh(np.maximum(s.object_pos[:, 2] - 0.02, 0) / 0.03) * (s.goal_pos[:, 2] > 0.04)
    held = 1 / (1 + (reach / 0.05) ** 6)
    return {
        "reach": 1 - np.tanh(10 * reach) - 2 * reach - 2 * across,
        "close": 1.5 * near * np.minimum(1 - s.gripper_opening, 0.5),
        "lift": held * rise,
        "carry": 8 * held * (1 - np.tanh(4 * left)),
    }
