import numpy as np

def reward(state, action, next_state):
    gap = np.linalg.norm(next_state.agent_pos - next_state.key_pos, axis=1)
    return {"key": 2.0 * (next_state.has_key - state.has_key), "near_1": -0.1 * gap}
