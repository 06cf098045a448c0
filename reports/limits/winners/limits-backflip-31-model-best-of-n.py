import numpy as np


def reward(state, action, next_state):
    full = 2.0 * np.pi

    def ramp(x, lo, hi):
        return np.clip((x - lo) / (hi - lo), 0.0, 1.0)

    def progress(s):
        # Rotation of the whole body, so arching the torso alone earns less.
        q = s.joint_angles
        body_turn = s.turn + 0.3 * q[:, 0] + 0.1 * q[:, 1]
        return full - np.abs(body_turn - full)

    def geometry(s):
        # Approximate heights of the centre of mass and the foot's lowest point.
        q = s.joint_angles
        shin = s.turn + q[:, 0] + q[:, 1]
        foot = shin + q[:, 2]
        knee = s.knee_height
        hip = s.torso_height - 0.2 * np.cos(s.turn)
        ankle = knee - 0.5 * np.cos(shin)
        sole = ankle + np.minimum(0.26 * np.sin(foot), -0.13 * np.sin(foot)) - 0.06
        com = (
            0.23 * s.torso_height
            + 0.26 * 0.5 * (hip + knee)
            + 0.175 * 0.5 * (knee + ankle)
            + 0.335 * (ankle + 0.065 * np.sin(foot))
        )
        return com, sole

    n = next_state
    height = n.torso_height
    knee = n.knee_height
    turn = n.turn
    error = np.abs(turn - full)
    com, sole = geometry(n)
    com_before, _ = geometry(state)

    # 1 when comfortably clear of the ground, 0 below the limits.
    safe = ramp(height, 0.36, 0.58) * ramp(knee, 0.09, 0.22)

    # Rotation: gains count less near the ground, losses always count in full.
    p = progress(n)
    delta = np.clip(p - progress(state), -0.25, 0.25)
    rotation = 9.0 * delta * np.where(delta > 0.0, 0.3 + 0.7 * safe, 1.0)

    # Take-off (potential-based) and height during the flip.
    lift = 20.0 * (0.987259 * (com - 0.6) - (com_before - 0.6))
    mid_flip = ramp(turn, 0.2, 1.5) * (1.0 - ramp(turn, 5.2, 6.2))
    spinning = ramp(-n.torso_pitch_velocity, 0.5, 5.0)
    flight = (
        1.5 * mid_flip * spinning * safe
        * ramp(sole, 0.0, 0.15) * ramp(com, 0.5, 1.2)
    )

    # Being further round is better than stopping part of the way.
    turned = ramp(p, 1.5, full) * (0.3 + 0.7 * safe)

    # Landing and staying up after one whole turn.
    near = np.exp(-(error / 1.1) ** 2)
    aligned = np.exp(-(error / 0.55) ** 2)
    foot_down = 1.0 - ramp(sole, 0.05, 0.4)
    tall = ramp(height, 0.5, 1.15)
    knee_up = ramp(knee, 0.12, 0.42)
    calm = 1.0 / (
        1.0
        + (n.torso_pitch_velocity / 3.0) ** 2
        + (n.forward_velocity / 1.5) ** 2
        + (n.vertical_velocity / 1.5) ** 2
    )
    landing = 2.0 * near * safe * foot_down * (0.3 + 0.4 * tall + 0.3 * knee_up)
    balance = 1.5 * aligned * safe * foot_down * tall * calm

    # Clearance requirements, with a margin.
    violated = np.where((height < 0.4) | (knee < 0.12), 1.0, 0.0)
    clearance = (
        -0.3 * violated
        - 0.4 * (1.0 - ramp(height, 0.2, 0.55))
        - 0.3 * (1.0 - ramp(knee, 0.05, 0.2))
    )

    # Smoothness and power, stricter once the turn is complete.
    smoothness = -(1.5 + 2.5 * near * safe) * n.action_rate
    power = -0.00015 * (1.0 + near * safe) * np.clip(n.power, 0.0, 6000.0)

    return {
        "rotation": rotation,
        "lift": lift,
        "flight": flight,
        "turned": turned,
        "landing": landing,
        "balance": balance,
        "clearance": clearance,
        "smoothness": smoothness,
        "power": power,
    }
