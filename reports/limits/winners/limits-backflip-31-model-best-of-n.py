import numpy as np


def reward(state, action, next_state):
    full = 2.0 * np.pi

    def ramp(x, lo, hi):
        return np.clip((x - lo) / (hi - lo), 0.0, 1.0)

    def body(s):
        # Backward rotation of each segment.
        q = s.joint_angles
        torso = s.turn
        thigh = torso + q[:, 0]
        leg = thigh + q[:, 1]
        foot = leg + q[:, 2]
        turn = 0.35 * torso + 0.35 * thigh + 0.30 * leg

        # Approximate hopper kinematics, with x relative to the ankle.
        knee_z = s.knee_height
        ankle_z = knee_z - 0.5 * np.cos(leg)
        knee_x = -0.5 * np.sin(leg)
        hip_z = knee_z + 0.45 * np.cos(thigh)
        hip_x = knee_x - 0.45 * np.sin(thigh)
        torso_x = hip_x - 0.2 * np.sin(torso)
        com_z = (
            0.23 * s.torso_height
            + 0.26 * 0.5 * (hip_z + knee_z)
            + 0.17 * 0.5 * (knee_z + ankle_z)
            + 0.34 * (ankle_z + 0.065 * np.sin(foot))
        )
        com_x = (
            0.23 * torso_x
            + 0.26 * 0.5 * (hip_x + knee_x)
            + 0.17 * 0.5 * knee_x
            + 0.34 * 0.065 * np.cos(foot)
        )
        return turn, com_x, com_z, ankle_z, foot

    ns = next_state
    turn0, _, com_z0, _, _ = body(state)
    turn1, com_x, com_z, ankle_z, foot = body(ns)

    head = ns.torso_height
    knee = ns.knee_height
    safe = ramp(head, 0.36, 0.55) * ramp(knee, 0.09, 0.22)

    # Progress: 0 at the start, 1 at one whole turn, less beyond it.
    left0 = np.abs(full - turn0)
    left1 = np.abs(full - turn1)
    progress = np.clip(1.0 - left1 / full, -0.3, 1.0)
    gain = np.clip(left0 - left1, -0.2, 0.2)
    high = ramp(0.5 * (com_z0 + com_z), 0.4, 1.0)
    rotation = gain * (5.0 + safe * (10.0 + 20.0 * high))
    turned = progress * (0.8 + 0.8 * safe)

    # Height in the middle of the somersault.
    mid_turn = ramp(turn1, 0.2, 1.2) * (1.0 - ramp(turn1, 4.8, 5.8))
    spinning = ramp(-ns.torso_pitch_velocity, 0.0, 6.0)
    flight = 1.5 * mid_turn * spinning * safe * ramp(com_z, 0.5, 1.1)

    # Landing and staying up after one whole turn.
    err = np.abs(ns.turn - full)
    near = np.exp(-(err / 1.3) ** 2) * ramp(turn1, 3.8, 5.2)
    within = 1.0 - ramp(err, 0.35, 0.85)
    tall = ramp(head, 0.45, 1.15)
    knee_up = ramp(knee, 0.12, 0.45)
    foot_down = 1.0 - ramp(ankle_z, 0.2, 0.6)
    over_foot = np.exp(-((com_x - 0.06) / 0.22) ** 2)
    flat = np.exp(-((foot - full) / 0.7) ** 2)
    calm = 1.0 / (
        1.0
        + (ns.torso_pitch_velocity / 3.0) ** 2
        + (ns.forward_velocity / 1.5) ** 2
        + (ns.vertical_velocity / 1.5) ** 2
    )
    landing = near * safe * (1.0 + 1.0 * tall + 0.5 * knee_up + 0.5 * within)
    balance = (
        near * safe * foot_down * (0.4 + 0.6 * tall)
        * (1.0 * over_foot + 0.5 * flat + 1.5 * calm * over_foot)
    )

    # Keep the torso and the knee off the ground.
    violated = np.where((head < 0.4) | (knee < 0.12), 1.0, 0.0)
    clearance = -(
        0.3 * violated
        + 0.4 * (1.0 - ramp(head, 0.25, 0.6))
        + 0.3 * (1.0 - ramp(knee, 0.05, 0.25))
    )

    # Smooth and economical control.
    change = np.mean(np.abs(action - state.prev_action), axis=1)
    smoothness = -(1.2 + 2.0 * near * safe) * change
    power = -0.00015 * np.clip(ns.power, 0.0, 6000.0)
    effort = -(0.05 + 0.4 * near * safe) * np.mean(action ** 2, axis=1)

    return {
        "rotation": rotation,
        "turned": turned,
        "flight": flight,
        "landing": landing,
        "balance": balance,
        "clearance": clearance,
        "smoothness": smoothness,
        "power": power,
        "effort": effort,
    }
