# This reward was steered: during training, measurements of the requirements scaled its components.
# With fixed weights, these or the final ones, it may miss the limits. To train it as it was confirmed, use
# `rewardsmith export`, or `rewardsmith train` with `-S train.steer=true`. One training ended with:
#     turn_error: x 0.34, for the requirement turn_error
#     head_room: x 2.94, for the requirement head_room
#     knee_room: x 2.39, for the requirement knee_room
#     action_rate: x 0.0676, for the requirement action_rate
#     power: x 0.877, for the requirement power
#     stand_after_turn: x 0.3
import numpy as np

def reward(state, action, next_state):
    error = np.abs(next_state.turn_error)

    # How far each height is below a safety margin above its limit.
    head_low = np.maximum(0.55 - next_state.head_room, 0.0)
    knee_low = np.maximum(0.20 - next_state.knee_room, 0.0)

    # Standing tall pays only near one whole turn.
    turned = np.exp(-error ** 2)
    tall = np.clip((next_state.torso_height - 0.4) / 0.8, 0.0, 1.0)

    return {
        "turn_error": 1.0 - error / (2.0 * np.pi),
        "head_room": -0.1 * head_low / 0.15,
        "knee_room": -0.1 * knee_low / 0.08,
        "action_rate": -0.1 * next_state.action_rate / 0.05,
        "power": -0.1 * next_state.power / 600.0,
        "stand_after_turn": turned * tall,
    }
