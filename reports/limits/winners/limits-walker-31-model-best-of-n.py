import numpy as np

def reward(state, action, next_state):
    v = next_state.forward_velocity
    h = next_state.torso_height
    pitch = next_state.torso_pitch
    q = next_state.joint_angles

    # Posture quality, from 0 to 1.
    upright = np.exp(-(pitch / 0.3) ** 2)
    tall = np.clip((h - 0.85) / 0.25, 0.0, 1.0)
    posture = upright * tall

    # Speed: 0 at standstill, 1 at the target, negative when going backward.
    track = np.clip(1.0 - np.abs(v - 1.0), -0.6, 1.0)
    speed = 2.5 * (
        np.maximum(track, 0.0) * (0.3 + 0.7 * posture)
        + 0.5 * np.minimum(track, 0.0)
    )

    # Lean, with an extra cost where the pitch is heading out of bounds.
    lean = -1.2 * np.minimum(np.abs(next_state.lean), 1.0)
    pitch_ahead = pitch + 0.08 * np.clip(next_state.torso_pitch_velocity, -6.0, 6.0)
    tipping = -0.6 * np.clip(np.abs(pitch_ahead) - 0.15, 0.0, 1.0)

    # Height, anticipated slightly so that a collapse is felt early.
    h_ahead = h + 0.1 * np.clip(next_state.vertical_velocity, -3.0, 3.0)
    height = (
        -3.0 * np.clip(1.12 - h_ahead, 0.0, 0.4)
        - 2.0 * np.clip(h_ahead - 1.42, 0.0, 0.3)
    )

    # Keep at least one ankle roughly underneath the hips.
    right_x = 0.45 * np.sin(q[:, 0] - pitch) + 0.5 * np.sin(q[:, 0] + q[:, 1] - pitch)
    left_x = 0.45 * np.sin(q[:, 3] - pitch) + 0.5 * np.sin(q[:, 3] + q[:, 4] - pitch)
    support = -1.5 * np.clip(-np.maximum(right_x, left_x) - 0.2, 0.0, 0.4)

    # Smoothness and effort.
    smoothness = -1.5 * np.tanh(1.5 * next_state.action_rate)
    power = -0.5 * np.tanh(np.abs(next_state.power) / 1200.0)
    torque = -0.4 * np.mean(action ** 2, axis=1)

    return {
        "alive": 2.2 * np.ones_like(v),
        "speed": speed,
        "lean": lean,
        "tipping": tipping,
        "height": height,
        "support": support,
        "smoothness": smoothness,
        "power": power,
        "torque": torque,
        "fall": -30.0 * next_state.terminated,
    }
