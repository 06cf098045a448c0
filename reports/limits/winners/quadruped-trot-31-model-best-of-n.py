import numpy as np


def reward(state, action, next_state):
    s = next_state

    def cost(x, limit):
        # About 0.7 at the limit, with logarithmic growth far beyond it.
        r = np.abs(x) / limit
        return np.log1p(r ** 1.5)

    # Forward speed
    vx = s.velocity[:, 0]
    vy = s.velocity[:, 1]
    progress = np.clip(1.0 - np.abs(vx - 0.8) / 0.8, -0.5, 1.0)
    tracking = np.exp(-(s.speed_error / 0.25) ** 2)
    moving = np.clip(vx / 0.6, 0.0, 1.0)

    # Gait. Feet: front left, front right, rear left, rear right.
    c = s.foot_contact
    diagonal = 0.5 * np.abs(c[:, 0] + c[:, 3] - c[:, 1] - c[:, 2])
    taking_turns = np.clip((s.least_duty - 0.06) / 0.2, 0.0, 1.0)
    gait_scale = taking_turns * (0.5 + 0.5 * moving)

    # Smooth shaping: both feet of one pair are above both feet of the other.
    h = np.clip(s.foot_heights, 0.0, 0.08)
    gap_a = np.minimum(h[:, 0], h[:, 3]) - np.maximum(h[:, 1], h[:, 2])
    gap_b = np.minimum(h[:, 1], h[:, 2]) - np.maximum(h[:, 0], h[:, 3])
    swing = np.clip(np.maximum(gap_a, gap_b) / 0.03, 0.0, 1.0)

    # The legs of a diagonal pair should have similar thigh and knee angles.
    q = s.joint_angles
    mismatch = 0.5 * (
        np.mean(np.abs(q[:, 1:3] - q[:, 10:12]), axis=1)
        + np.mean(np.abs(q[:, 4:6] - q[:, 7:9]), axis=1)
    )
    hips = np.mean(np.abs(q[:, 0::3]), axis=1)

    return {
        "alive": 4.0 * (1.0 - s.terminated),
        "fall": -15.0 * s.terminated,
        "progress": 3.0 * progress,
        "speed_tracking": 1.0 * tracking,
        "trot": gait_scale * (1.5 * s.trot + 0.8 * diagonal),
        "swing": 0.4 * gait_scale * swing,
        "unused_foot": -0.8 * np.clip(1.0 - s.least_duty / 0.22, 0.0, 1.0),
        "diagonal_symmetry": -1.0 * mismatch,
        "hips": -0.8 * hips,
        "sideways": -0.5 * np.abs(vy),
        "action_rate": -0.7 * cost(s.action_rate, 0.13),
        "power": -0.3 * cost(s.power, 60.0),
        "turning": -0.35 * cost(s.turning, 0.3),
        "slip": -0.35 * cost(s.slip, 0.15),
        "lean": -0.5 * cost(s.lean, 0.07),
        "bounce": -0.35 * cost(s.bounce, 0.11),
        "low_trunk": -8.0 * np.clip(0.24 - s.height, 0.0, 0.1),
        "knees": -0.3 * np.sum(s.knee_contact, axis=1),
    }
