import numpy as np


def reward(state, action, next_state):
    full = 2.0 * np.pi
    dt = 0.008
    g = 9.81

    def ramp(x, lo, hi):
        return np.clip((x - lo) / (hi - lo), 0.0, 1.0)

    def body(s):
        # Backward rotation of each segment.
        q = s.joint_angles
        torso = -s.torso_pitch
        thigh = torso + q[:, 0]
        leg = thigh + q[:, 1]
        foot = leg + q[:, 2]
        turn = 0.4 * torso + 0.35 * thigh + 0.25 * leg

        # Approximate hopper kinematics, with x relative to the ankle.
        knee_z = s.knee_height
        hip_z = s.torso_height - 0.2 * np.cos(torso)
        ankle_z = knee_z - 0.5 * np.cos(leg)
        knee_x = -0.5 * np.sin(leg)
        hip_x = knee_x - 0.45 * np.sin(thigh)
        torso_x = hip_x - 0.2 * np.sin(torso)
        com_z = (
            0.23 * s.torso_height
            + 0.13 * (hip_z + knee_z)
            + 0.085 * (knee_z + ankle_z)
            + 0.34 * (ankle_z + 0.065 * np.sin(foot))
        )
        com_x = (
            0.23 * torso_x
            + 0.13 * (hip_x + knee_x)
            + 0.085 * knee_x
            + 0.34 * 0.065 * np.cos(foot)
        )
        return turn, com_x, com_z, ankle_z, leg, foot

    ns = next_state
    turn0, _, com_z0, _, _, _ = body(state)
    turn1, com_x, com_z, ankle_z, leg, foot = body(ns)

    head = ns.torso_height
    knee = ns.knee_height
    safe = ramp(head, 0.38, 0.55) * ramp(knee, 0.11, 0.22)
    room = ramp(head, 0.2, 0.65) * ramp(knee, 0.05, 0.22)

    vz = np.clip((com_z - com_z0) / dt, -6.0, 6.0)
    spin = (turn1 - turn0) / dt
    # Ballistic peak of the centre of mass: about 0.6 m standing, constant in flight.
    apex = com_z + vz ** 2 / (2.0 * g)
    jump = ramp(apex, 0.5, 1.4)

    # Take off fast, with backward spin.
    launch = (
        4.0 * ramp(vz, 0.3, 4.0)
        * (0.25 + 0.75 * ramp(spin, 0.0, 5.0))
        * ramp(turn1, -0.8, -0.2) * (1.0 - ramp(turn1, 2.2, 3.2))
        * room
    )

    # Rotation pays mainly in a high jump. Undoing it is charged.
    left0 = np.abs(full - turn0)
    left1 = np.abs(full - turn1)
    gain = np.clip(left0 - left1, -0.2, 0.2)
    quality = jump * room
    quality = np.where(gain >= 0.0, quality, np.maximum(quality, 0.25))
    air_rotation = gain * (6.0 + 50.0 * quality)

    # Makes attempting the turn better than standing still.
    progress = 1.5 * np.clip(1.0 - left1 / full, -0.2, 1.0)

    # Keep the torso high while upside down.
    inverted = ramp(turn1, 1.0, 2.0) * (1.0 - ramp(turn1, 4.4, 5.4))
    overhead = (
        2.5 * inverted * ramp(spin, 1.0, 5.0)
        * ramp(head, 0.25, 0.95) * ramp(knee, 0.1, 0.3)
    )

    # Bring the foot under the body, then stay up.
    err = np.abs(ns.turn - full)
    near = np.exp(-(err / 1.4) ** 2) * ramp(turn1, 4.0, 5.3)
    shin_down = np.exp(-((leg - full + 0.15) / 0.9) ** 2)
    over_foot = np.exp(-((com_x - 0.06) / 0.25) ** 2)
    flat = np.exp(-((foot - full) / 0.7) ** 2)
    foot_first = (
        ramp(turn1, 4.0, 5.2) * safe * shin_down * (0.6 + 0.6 * over_foot)
    )

    tall = ramp(head, 0.5, 1.1)
    foot_down = 1.0 - ramp(ankle_z, 0.2, 0.6)
    calm = 1.0 / (
        1.0
        + (ns.torso_pitch_velocity / 3.0) ** 2
        + (ns.forward_velocity / 1.5) ** 2
        + (ns.vertical_velocity / 1.5) ** 2
    )
    stand = near * safe * (
        0.5 + 0.6 * tall + foot_down * over_foot * (0.4 * flat + 1.0 * calm)
    )

    # Time spent too low, graded so that a near miss beats a crash.
    head_bad = np.where(head < 0.4, 1.0, 0.0)
    knee_bad = np.where(knee < 0.12, 1.0, 0.0)
    floor = -(
        0.7 * np.maximum(head_bad, knee_bad)
        + 1.0 * (1.0 - ramp(head, 0.12, 0.55))
        + 0.8 * (1.0 - ramp(knee, 0.03, 0.22))
    )

    # Descending through the safety margins has a cost that getting up does not refund.
    head_drop = np.maximum(
        ramp(state.torso_height, 0.2, 0.55) - ramp(head, 0.2, 0.55), 0.0
    )
    knee_drop = np.maximum(
        ramp(state.knee_height, 0.05, 0.22) - ramp(knee, 0.05, 0.22), 0.0
    )
    crash = -(22.0 * head_drop + 18.0 * knee_drop)

    # Smooth and economical control.
    settled = near * safe
    change = np.mean(np.abs(action - state.prev_action), axis=1)
    smoothness = -(1.5 + 1.8 * settled) * change
    power = -(0.00025 + 0.00025 * settled) * np.clip(ns.power, 0.0, 6000.0)

    return {
        "launch": launch,
        "air_rotation": air_rotation,
        "progress": progress,
        "overhead": overhead,
        "foot_first": foot_first,
        "stand": stand,
        "floor": floor,
        "crash": crash,
        "smoothness": smoothness,
        "power": power,
    }
