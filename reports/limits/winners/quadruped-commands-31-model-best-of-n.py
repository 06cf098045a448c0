import numpy as np

def reward(state, action, next_state):
    s = next_state

    def over(x, limit):
        return np.maximum(x - limit, 0.0)

    # Command tracking
    speed_error = s.speed_error
    turn_error = s.turn_error
    speed = (2.5 * np.exp(-(speed_error / 0.3) ** 2)
             + 3.5 * (1.0 - np.minimum(speed_error, 1.5)))
    turn = (1.2 * np.exp(-(turn_error / 0.4) ** 2)
            - 0.7 * np.minimum(turn_error, 2.0))

    # Trot shaping: one diagonal pair lifted while the other supports.
    # It fades out if a foot is kept in the air.
    command_size = (np.linalg.norm(s.command[:, :2], axis=1)
                    + 0.3 * np.abs(s.command[:, 2]))
    moving = np.clip((command_size - 0.1) / 0.2, 0.0, 1.0)
    c = s.foot_contact
    diagonal = 0.5 * np.abs(c[:, 0] + c[:, 3] - c[:, 1] - c[:, 2])
    all_feet_used = np.clip((s.least_duty - 0.1) / 0.2, 0.0, 1.0)
    trot = 0.5 * moving * diagonal ** 2 * all_feet_used

    # Costs, steeper near each requirement's limit
    costs = {
        "action_rate": 3.0 * s.action_rate + 5.0 * over(s.action_rate, 0.12),
        "slip": 1.0 * s.slip + 2.5 * over(s.slip, 0.12),
        "lean": 4.0 * s.lean + 8.0 * over(s.lean, 0.05),
        "power": 0.002 * s.power + 0.005 * over(s.power, 80.0),
        "bounce": 1.2 * s.bounce + 2.0 * over(s.bounce, 0.1),
        "duty": 6.0 * over(0.3 - s.least_duty, 0.0),
        "wobble": 0.08 * np.linalg.norm(s.angular_velocity[:, :2], axis=1),
        "posture": (0.4 * np.sum(s.knee_contact, axis=1)
                    + 10.0 * over(0.23 - s.height, 0.0)),
    }

    # Smoothly saturate the total cost so that staying up always pays
    total = np.maximum(sum(costs.values()), 1e-6)
    scale = 8.0 * np.tanh(total / 8.0) / total

    components = {
        "alive": 4.0 * np.ones_like(speed_error),
        "speed": speed,
        "turn": turn,
        "trot": trot,
        "fall": -25.0 * s.terminated,
    }
    for name, cost in costs.items():
        components[name] = -scale * cost
    return components
