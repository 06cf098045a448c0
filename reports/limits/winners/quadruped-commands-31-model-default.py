# This reward was steered: during training, measurements of the requirements scaled its components.
# With fixed weights, these or the final ones, it may miss the limits. To train it as it was confirmed, use
# `rewardsmith export`, or `rewardsmith train` with `-S train.steer=true`. One training ended with:
#     stage1_posture: x 2.66, for the requirement lean
#     speed_error: x 0.425, for the requirement speed_error
#     turn_error: x 1.78, for the requirement turn_error
#     stepping: x 0.3
#     stage3_clean_tracking: x 0.425, for the requirement speed_error
#     action_rate: x 0.551, for the requirement action_rate
#     slip: x 3.66, for the requirement slip
#     lean: x 0.3, for the requirement lean
#     power: x 0.385, for the requirement power
#     bounce: x 0.3, for the requirement bounce
#     least_duty: x 0.3, for the requirement least_duty
import numpy as np

def reward(state, action, next_state):
    s = next_state
    speed_err = s.speed_error
    turn_err = s.turn_error

    # Stage 1: trunk up and level, knees off the floor.
    level = np.exp(-(s.tilt / 0.35) ** 2)
    tall = np.clip((s.height - 0.16) / 0.08, 0.0, 1.0)
    knees_clear = 1.0 - 0.5 * np.max(s.knee_contact, axis=1)
    gate1 = level * tall * knees_clear

    # Stage 2: follow the command, gated on stage 1.
    speed_score = np.exp(-(speed_err / 0.35) ** 2)
    turn_score = 1.0 / (1.0 + (turn_err / 0.4) ** 2)
    gate2 = gate1 * speed_score * (0.25 + 0.75 * turn_score)

    # Stepping aid: lift a diagonal pair that has recently been on the floor
    # while the other pair supports. Holding feet in the air stops paying.
    cmd_speed = np.linalg.norm(s.command[:, :2], axis=1)
    demand = np.clip((cmd_speed + 0.3 * np.abs(s.command[:, 2]) - 0.1) / 0.25, 0.0, 1.0)
    contact = s.foot_contact
    lift = np.clip(s.foot_heights / 0.04, 0.0, 1.0)
    recent = np.clip((s.duty - 0.2) / 0.2, 0.0, 1.0)
    swing = (1.0 - contact) * lift * recent
    trot = 0.25 * (
        (swing[:, 0] + swing[:, 3]) * (contact[:, 1] + contact[:, 2])
        + (swing[:, 1] + swing[:, 2]) * (contact[:, 0] + contact[:, 3])
    )
    along = np.sum(s.velocity[:, :2] * s.command[:, :2], axis=1)
    progress = np.clip(along / np.maximum(cmd_speed ** 2, 0.04), 0.0, 1.0)
    stepping = gate1 * demand * trot * (0.4 + 0.6 * progress)

    # Stage 3: smooth and on all four feet, gated on stage 2.
    rate = s.action_rate / 0.13
    slip = s.slip / 0.15
    lean = s.lean / 0.07
    power = s.power / 90.0
    bounce = s.bounce / 0.11
    ratios = np.stack([rate, slip, lean, power, bounce], axis=1)
    excess = np.maximum(ratios - 0.7, 0.0)
    quality = 1.0 / (1.0 + 1.5 * np.mean(excess, axis=1))
    all_feet = np.clip(s.least_duty / 0.3, 0.0, 1.0)
    gate3 = gate2 * quality * all_feet

    return {
        "stage1_posture": 0.3 * gate1,
        "speed_error": gate1 * speed_score - np.minimum(speed_err, 2.0),
        "turn_error": 0.7 * gate1 * turn_score - 0.25 * np.minimum(turn_err, 4.0),
        "stepping": 0.4 * stepping,
        "stage3_clean_tracking": 2.5 * gate3,
        "action_rate": -0.1 * np.minimum(rate, 10.0),
        "slip": -0.1 * np.minimum(slip, 10.0),
        "lean": -0.1 * np.minimum(lean, 10.0),
        "power": -0.1 * np.minimum(power, 10.0),
        "bounce": -0.1 * np.minimum(bounce, 10.0),
        "least_duty": -0.1 * np.maximum(0.35 - s.least_duty, 0.0) / 0.2,
    }
