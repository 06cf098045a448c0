"""Whether hindsight experience replay can recompute a reward for other goals."""

import ast

from rewardsmith.records.task import TaskInfo
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.task import Task


def is_goal_conditioned(task: Task) -> bool:
    return any(_key(field) in ("achieved_goal", "desired_goal") for field in task.fields.values())


def why_no_hindsight(code: str, task: Task, info: TaskInfo, own_observation: bool) -> str | None:
    """Replay swaps the observation's `desired_goal` and nothing else, so the goal must reach the reward that way."""
    nodes = list(ast.walk(ast.parse(code)))
    named = {getattr(node, part, None) for node in nodes for part in ("attr", "arg")}
    named |= {node.value for node in nodes if isinstance(node, ast.Constant) and "getattr" in code}
    used = {name: field for name, field in task.fields.items() if name in named}
    if own_observation:
        return "the reward designs its own observation, which has no desired_goal to swap"
    if info.action.kind == "multi_discrete":
        return "no algorithm of Stable-Baselines3 that replays takes several discrete actions"
    for name, field in used.items():
        if field.obs is None or (field.role == "goal" and _key(field) != "desired_goal"):
            return (
                f"the reward reads `{name}`, which would keep its value when the goal is swapped. "
                "Read the goal from the observation's desired_goal, and the other fields from the observation"
            )
    if not any(_key(field) == "desired_goal" for field in used.values()):
        return "the reward reads no field of the observation's desired_goal, so every goal would pay the same"
    return None


def _key(field: Field) -> str | None:
    first = field.obs[0] if isinstance(field.obs, tuple) and field.obs else field.obs
    return first if isinstance(first, str) else None
