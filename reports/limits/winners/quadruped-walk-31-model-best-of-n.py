import numpy as np

def reward(state, action, next_state):
    s = next_state
    vx = s.velocity[:, 0]
    vy = s.velocity[:, 1]

    def cost(value, limit):
        # About 0.93 at the limit, nearly linear below it, logarithmic far above it.
        return 6.0 * np.log1p(np.abs(value) / (6.0 * limit))

    # Speed: a constant slope toward 1 m/s, plus a bonus near the target.
    progress = np.clip(1.0 - np.abs(vx - 1.0), -0.5, 1.0)
    tracking = np.exp(-(s.speed_error / 0.35) ** 2)
    moving = np.clip(vx / 0.6, 0.0, 1.0)

    # Trot: one diagonal pair is down while the other is up (order FL, FR, RL, RR).
    c = s.foot_contact
    diagonal = 0.5 * (c[:, 0] + c[:, 3] - c[:, 1] - c[:, 2])
    trot = diagonal ** 2

    # Every foot should both carry weight and lift off.
    underused = np.clip((0.3 - s.least_duty) / 0.3, 0.0, 1.0)
    dragged = np.mean(np.clip((s.duty - 0.8) / 0.2, 0.0, 1.0), axis=1)

    # Posture: do not crouch, kneel or approach a fall.
    crouch = np.clip((0.24 - s.height) / 0.08, 0.0, 1.0)
    knees = np.mean(s.knee_contact, axis=1)
    tipping = np.clip(s.tilt - 0.3, 0.0, 1.0)

    return {
        "alive": 3.5 * (1.0 - s.terminated),
        "fall": -15.0 * s.terminated,
        "progress": 4.0 * progress,
        "tracking": 1.0 * tracking,
        "trot": 0.5 * moving * trot,
        "sideways": -0.6 * np.minimum(np.abs(vy), 1.5),
        "turning": -0.35 * cost(s.turning, 0.3),
        "action_rate": -0.75 * cost(s.action_rate, 0.13),
        "slip": -0.3 * cost(s.slip, 0.15),
        "lean": -0.4 * cost(s.lean, 0.07),
        "bounce": -0.3 * cost(s.bounce, 0.11),
        "power": -0.2 * cost(s.power, 90.0),
        "underused_foot": -1.5 * underused,
        "dragged_feet": -0.3 * dragged,
        "posture": -0.5 * crouch - 1.0 * knees - 2.0 * tipping,
    }
