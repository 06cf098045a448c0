"""A first guess at a reward for cart.py. It charges too little for noise."""

NOISE = 0.001  # Per unit of the loud motor's force.


def reward(state, action, next_state):
    return {
        "tracking": -1.0 * abs(next_state.speed - next_state.command),
        "noise": -NOISE * abs(action[:, 1]),
        "jerk": -0.001 * abs(next_state.speed - state.speed),
    }
