def reward(state, action, next_state):
    """mjlab's own reward for Go1. Each field holds a term with its weight."""
    return {
        "track_linear_velocity": 1.0 * next_state.track_linear_velocity,
        "track_angular_velocity": 1.0 * next_state.track_angular_velocity,
        "upright": 1.0 * next_state.upright,
        "pose": 1.0 * next_state.pose,
        "dof_pos_limits": 1.0 * next_state.dof_pos_limits,
        "action_rate_l2": 1.0 * next_state.action_rate_l2,
        "foot_clearance": 1.0 * next_state.foot_clearance,
        "foot_swing_height": 1.0 * next_state.foot_swing_height,
        "foot_slip": 1.0 * next_state.foot_slip,
        "soft_landing": 1.0 * next_state.soft_landing,
    }
