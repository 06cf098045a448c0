import numpy as np

def reward(state, action, next_state):
    s = next_state

    def over(x, limit):
        return np.maximum(x - limit, 0.0)

    # Tracking: gentle well inside the limits, steep near and beyond them.
    ev = np.minimum(s.speed_error, 1.3)
    ew = np.minimum(s.turn_error, 2.5)
    track_speed = 4.0 - 2.0 * ev - 5.5 * over(ev, 0.15) + 2.5 * over(ev, 0.6)
    track_turn = 1.8 - 1.0 * ew - 1.6 * over(ew, 0.18) + 1.7 * over(ew, 0.7)

    # Trot shaping (feet: front left, front right, rear left, rear right)
    cmd = state.command
    demand = np.linalg.norm(cmd[:, :2], axis=1) + 0.3 * np.abs(cmd[:, 2])
    moving = np.clip((demand - 0.15) / 0.3, 0.0, 1.0)

    c = s.foot_contact
    d = s.duty
    pair_contact = 0.5 * (c[:, 0] + c[:, 3] - c[:, 1] - c[:, 2])
    pair_duty = 0.5 * (d[:, 0] + d[:, 3] - d[:, 1] - d[:, 2])
    alternating = np.clip((0.75 - np.abs(pair_duty)) / 0.3, 0.0, 1.0)
    all_feet = np.clip(s.least_duty / 0.2, 0.0, 1.0)
    trot = 0.9 * moving * np.abs(pair_contact) * alternating * all_feet

    hips = s.joint_angles[:, 0::3]

    costs = {
        "action_rate": 7.0 * s.action_rate + 4.0 * over(s.action_rate, 0.1),
        "slip": 1.5 * s.slip + 2.5 * over(s.slip, 0.11),
        "lean": 4.0 * s.lean + 8.0 * over(s.lean, 0.045),
        "power": 0.002 * s.power + 0.0055 * over(s.power, 65.0),
        "bounce": 1.5 * s.bounce + 2.5 * over(s.bounce, 0.09),
        "unused_foot": (
            3.0 * over(0.32 - s.least_duty, 0.0)
            + 5.0 * over(0.22 - s.least_duty, 0.0)
        ),
        "crouch": 10.0 * over(0.24 - s.height, 0.0),
        "knee_contact": 0.4 * np.sum(s.knee_contact, axis=1),
        "hip_splay": 2.5 * np.mean(hips ** 2, axis=1),
    }

    # Full strength in ordinary walking, compressed on very clumsy steps.
    total = np.maximum(sum(costs.values()), 1e-6)
    compressed = np.minimum(total, 5.5) + 3.5 * np.log1p(over(total, 5.5) / 3.5)
    scale = compressed / total

    out = {
        "alive": 6.5 * (1.0 - s.terminated),
        "fall": -20.0 * s.terminated,
        "track_speed": track_speed,
        "track_turn": track_turn,
        "trot": trot,
    }
    for name, cost in costs.items():
        out[name] = -scale * cost
    return out
