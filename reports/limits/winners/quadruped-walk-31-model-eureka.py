import numpy as np

def reward(state, action, next_state):
    s = next_state
    vx = s.velocity[:, 0]
    vy = s.velocity[:, 1]

    def cost(value, limit, knee):
        # Linear up to `knee` times the limit, logarithmic beyond it.
        x = np.abs(value) / limit
        return np.minimum(x, knee) + np.log1p(np.maximum(x - knee, 0.0))

    # Speed: steep enough to beat standing, and flat close to the target.
    error = np.sqrt((vx - 1.0) ** 2 + 0.5 * vy ** 2)
    speed = np.clip(1.0 - np.maximum(error - 0.07, 0.0) / 0.93, -0.3, 1.0)
    moving = np.clip(vx / 0.6, 0.0, 1.0)

    # Stepping: one diagonal pair is clearly above the other (FL, FR, RL, RR).
    h = np.clip(s.foot_heights, 0.0, 0.15)
    pair_a = np.minimum(h[:, 0], h[:, 3]) - 0.5 * (h[:, 1] + h[:, 2])
    pair_b = np.minimum(h[:, 1], h[:, 2]) - 0.5 * (h[:, 0] + h[:, 3])
    stepping = np.clip(np.maximum(pair_a, pair_b) / 0.04, 0.0, 1.0)
    all_feet = np.clip(s.least_duty / 0.22, 0.0, 1.0)

    # Smooth form of slip: lift before swinging, and slow down before landing.
    near_floor = np.clip(1.0 - h / 0.03, 0.0, 1.0)
    skimming = np.mean(near_floor * np.minimum(s.foot_speeds, 4.0), axis=1)

    underused = np.clip((0.25 - s.least_duty) / 0.25, 0.0, 1.0)

    crouch = np.clip((0.23 - s.height) / 0.08, 0.0, 1.0)
    knees = np.mean(s.knee_contact, axis=1)
    tipping = np.clip(s.tilt - 0.3, 0.0, 1.0)

    return {
        "alive": 6.5 * (1.0 - s.terminated),
        "fall": -20.0 * s.terminated,
        "speed": 7.0 * speed,
        "stepping": 1.2 * moving * all_feet * stepping,
        "slip": -1.4 * cost(s.slip, 0.15, 3.0),
        "skimming": -1.0 * skimming,
        "power": -0.8 * cost(s.power, 90.0, 3.0),
        "action_rate": -0.8 * cost(s.action_rate, 0.13, 2.5),
        "lean": -0.55 * cost(s.lean, 0.07, 2.0),
        "turning": -0.4 * cost(s.turning, 0.3, 2.0),
        "bounce": -0.35 * cost(s.bounce, 0.11, 2.0),
        "underused_foot": -2.5 * underused,
        "posture": -0.5 * crouch - 1.5 * knees - 2.0 * tipping,
    }
