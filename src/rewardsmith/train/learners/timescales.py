"""The action repeat, discount and length of training episodes for a task that no suite has tuned."""

from typing import Any

from rewardsmith.records.task import TaskInfo
from rewardsmith.tasks.task import Task

DECISIONS_PER_LEG = 5
"""In which the effector should cover the task's usual distance."""
LEGS_AHEAD, LEGS_PER_EPISODE = 1.5, 5
CHANGE_PER_DECISION = 0.1
"""Without roles: the share of their range by which fields may change while an action is repeated."""
MOST_REPEAT = 4


def timescales(task: Task, info: TaskInfo) -> dict[str, Any]:
    """As options. A task's own `action_repeat` is kept."""
    pace = info.pace
    # A policy needs room to steer: before the time limit, and before random actions would have ended the episode.
    room = min(MOST_REPEAT, info.episode_steps / 40, pace.episode_steps / 30)
    if pace.length and pace.speed and pace.change < 1 and info.having("object"):
        leg = pace.length / pace.speed
        repeat = task.action_repeat or max(1, round(min(leg / DECISIONS_PER_LEG, room)))
        ahead = max(LEGS_AHEAD * leg / repeat, 10)
        cut = repeat * round(max(LEGS_PER_EPISODE * leg / repeat, 2 * ahead))
        # A cut would hide an early end, and a short horizon its price.
        if pace.episode_steps == info.episode_steps:
            return {
                "action_repeat": repeat,
                "gamma": _discount(ahead),
                "episode_steps": cut if 2 * cut < info.episode_steps else None,
            }
    else:
        repeat = task.action_repeat or max(
            1, round(min(CHANGE_PER_DECISION / (pace.change or 1), room, info.episode_steps / 100))
        )
    return {
        "action_repeat": repeat,
        "gamma": _discount(max(info.episode_steps / repeat / 2.5, 20)),
        "episode_steps": None,
    }


def _discount(decisions_ahead: float) -> float:
    return round(1 - 1 / min(decisions_ahead, 50), 3)
