import numpy as np

def reward(state, action, next_state):
    v = next_state.forward_velocity
    height = next_state.torso_height
    pitch = next_state.torso_pitch
    lean = np.abs(pitch)
    done = next_state.terminated

    def speed_score(x):
        # 0 at standstill, 1 at 1 m/s, falling again above the target.
        return np.clip(1.0 - np.abs(x - 1.0), -1.0, 1.0)

    score = speed_score(v)

    # Broad posture factor: stepping keeps its pay, diving loses most of it.
    upright = 1.0 / (1.0 + (lean / 0.4) ** 4)
    tall = np.clip((height - 0.8) / 0.25, 0.0, 1.0)
    progress = np.where(score > 0.0, 5.0 * score * upright * tall, 2.0 * score)

    # Immediate credit for getting nearer the target speed; cancels over a cycle.
    speed_gain = 8.0 * (score - speed_score(state.forward_velocity))

    # Pitch now, and where it is heading in the next 0.1 s.
    pitch_ahead = pitch + 0.1 * np.clip(next_state.torso_pitch_velocity, -5.0, 5.0)
    lean_cost = 2.0 * np.minimum(lean, 0.6)
    tipping_cost = 1.5 * np.clip(np.abs(pitch_ahead) - 0.2, 0.0, 0.6)
    collapse_cost = 4.0 * np.clip(1.08 - height, 0.0, 0.3)

    rate_cost = 1.8 * np.minimum(np.abs(next_state.action_rate), 0.6)
    power_cost = 0.6 * np.tanh(np.maximum(np.abs(next_state.power) - 300.0, 0.0) / 800.0)

    return {
        "progress": progress,
        "speed_gain": speed_gain,
        "alive": 0.9 * (1.0 - done),
        "lean": -lean_cost,
        "tipping": -tipping_cost,
        "collapse": -collapse_cost,
        "action_rate": -rate_cost,
        "power": -power_cost,
        "fall": -20.0 * done,
    }
