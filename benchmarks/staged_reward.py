"""One model-written staged reward for Meta-World: reach, close, lift, carry, stay. Only `carried` knows the task."""

import numpy as np

PEG = False


def carried(s):
    """What must get to the goal: the object, or the peg's tip."""
    if not PEG:
        return s.object_pos
    axis, turn, tip = s.object_quat[:, :3], s.object_quat[:, 3:], np.array([-0.13, 0, -0.01])
    return s.object_pos + tip + 2 * np.cross(axis, np.cross(axis, tip) + turn * tip)


def reward(state, action, next_state):
    s = next_state
    gap, way = s.fingertip_pos - s.object_pos, s.goal_pos - carried(s)
    across, reach, left = (np.linalg.norm(x, axis=1) for x in (gap[:, :2], gap, way))
    near = np.exp(-((reach / 0.03) ** 2))
    rise = np.tanh(np.maximum(s.object_pos[:, 2] - 0.02, 0) / 0.03) * (s.goal_pos[:, 2] > 0.04)
    astray = np.linalg.norm(way[:, 1:], axis=1)
    return {
        "reach": 1 - np.tanh(10 * reach) - 2 * reach - 2 * across,
        "close": 2 * near * np.minimum(1 - s.gripper_opening, 0.5),
        "lift": 1.5 * near * rise,
        "line_up": PEG * 3 * near * (2 - np.tanh(astray / 0.15) - np.tanh(astray / 0.03)),
        "carry": 6 * near * np.maximum(1 - left / 0.4, 0),
        "stay": 2 * (1 - np.tanh(left / 0.05)),
    }
