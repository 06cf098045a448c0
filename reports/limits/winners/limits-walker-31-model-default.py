# This reward was steered: during training, measurements of the requirements scaled its components.
# With fixed weights, these or the final ones, it may miss the limits. To train it as it was confirmed, use
# `rewardsmith export`, or `rewardsmith train` with `-S train.steer=true`. One training ended with:
#     speed_error: x 1, for the requirement speed_error
#     action_rate: x 0.3, for the requirement action_rate
#     lean: x 0.329, for the requirement lean
#     power: x 0.851, for the requirement power
#     stage1_upright: x 1.15, for the requirement lean
#     stage2_walking: x 0.3
#     stage3_cruising: x 0.3
#     and 0.88 added to every step
import numpy as np

def reward(state, action, next_state):
    speed_error = next_state.speed_error
    action_rate = next_state.action_rate
    lean = next_state.lean
    power = next_state.power

    # Stage 1: tall and level. Ordinary knee bend costs nothing, while
    # sinking towards the termination height closes the gate.
    sag = np.maximum(1.15 - next_state.torso_height, 0.0)
    tall = np.exp(-(sag / 0.2) ** 2)
    level = 1.0 / (1.0 + (lean / 0.3) ** 2)
    upright = tall * level

    # Stage 2: move forward while upright. Zero at rest, peaks at 1 m/s,
    # and is zero again at 2 m/s.
    progress = np.clip(1.0 - np.abs(next_state.forward_velocity - 1.0), 0.0, 1.0)
    walking = upright * progress

    # Stage 3: while walking, hold the speed with smooth, economical actions.
    # Heavy tails keep a learning signal under exploration noise.
    on_speed = 1.0 / (1.0 + (speed_error / 0.35) ** 2)
    smooth = 1.0 / (1.0 + (action_rate / 0.2) ** 2)
    economical = 1.0 / (1.0 + (power / 600.0) ** 2)
    cruising = walking * on_speed * (0.7 * smooth + 0.3 * economical)

    return {
        "speed_error": -1.0 * np.minimum(speed_error, 3.0),
        "action_rate": -0.1 * action_rate / 0.1,
        "lean": -0.1 * lean / 0.15,
        "power": -0.1 * np.minimum(power / 400.0, 10.0),
        "stage1_upright": 0.3 * (upright - 1.0),
        "stage2_walking": 0.5 * walking,
        "stage3_cruising": 0.8 * cruising,
    }
