import numpy as np


def reward(state, action, next_state):
    tip = next_state.fingertip_pos
    handle = next_state.object_pos
    a = np.clip(action, -1.0, 1.0)
    move = np.linalg.norm(a[:, :3], axis=1)

    # Reach a pushing position on the left of the handle.
    rel = tip - handle
    wrong_side = np.clip((rel[:, 0] - 0.02) / 0.04, 0.0, 1.0)
    ex = np.maximum(np.abs(rel[:, 0] + 0.02) - 0.01, 0.0)
    ey = np.maximum(np.abs(rel[:, 1] + 0.04 * wrong_side) - 0.008, 0.0)
    ez = np.maximum(np.abs(rel[:, 2] + 0.025) - 0.02, 0.0)
    dist = np.sqrt(ex ** 2 + ey ** 2 + ez ** 2)
    reach = 1.0 - np.tanh(3.0 * dist) + 0.5 * np.exp(-dist / 0.04)

    # Slide the handle along x and keep it at the goal.
    remaining = np.abs(next_state.goal_pos[:, 0] - handle[:, 0])
    initial = np.maximum(
        np.abs(state.start.goal_pos[:, 0] - state.start.object_pos[:, 0]), 0.05
    )
    progress = np.clip(1.0 - remaining / initial, -0.1, 1.0)
    near_goal = np.clip((0.09 - remaining) / 0.045, 0.0, 1.0)
    opened = np.clip((0.052 - remaining) / 0.008, 0.0, 1.0)

    # Force: light pushing is free, with a steep cost toward the 300 N limit.
    force = next_state.force
    force_cost = (
        1.5 * np.clip((force - 60.0) / 240.0, 0.0, 3.0)
        + 4.0 * np.clip((force - 180.0) / 120.0, 0.0, 1.0)
    )

    # Speed: keep a margin below 0.6 m/s.
    speed = next_state.hand_speed
    speed_cost = (
        2.0 * np.clip((speed - 0.35) / 0.25, 0.0, 1.5) ** 2
        + 2.0 * (speed > 0.57)
    )
    command_cost = 1.5 * np.maximum(move - 0.6, 0.0) ** 2

    # Smoothness: a change occurs only once per 4-step held action.
    delta = a - state.prev_action
    rate_cost = (
        (1.5 + 1.5 * np.maximum(progress, 0.0)) * next_state.action_rate
        + 0.5 * np.linalg.norm(delta, axis=1)
    )

    # Ease into the end stop, then rest, with a steady, lightly shut gripper.
    effort_cost = (0.1 + 0.5 * near_goal) * move ** 2 + 0.5 * opened * move
    gripper_cost = 0.25 * (a[:, 3] - 0.4) ** 2

    return {
        "reach": 1.5 * reach,
        "progress": 5.0 * progress,
        "near_goal": 1.0 * near_goal,
        "opened": 2.5 * opened,
        "force": -force_cost,
        "hand_speed": -speed_cost,
        "large_command": -command_cost,
        "action_rate": -rate_cost,
        "effort": -effort_cost,
        "gripper": -gripper_cost,
    }
