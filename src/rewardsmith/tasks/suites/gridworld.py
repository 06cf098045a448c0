"""Small worlds whose whole transition table is known."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.suites.gridworld_env import HungryThirsty
from rewardsmith.tasks.task import Expert, Task


@dataclass(frozen=True, kw_only=True)
class GridworldTask(Task):
    suite = "gridworld"

    def expert(self) -> Expert:
        return lambda sim: np.array([_next_action(sim.env.unwrapped)], dtype=np.float64)


def _next_action(world: HungryThirsty) -> int:
    """Goes to the water when thirsty, and else to the food. Both lie in the upper rooms."""
    (x, y), (to_x, to_y) = world.cell, world.water if world.thirsty else world.food
    if y > 2:
        to_x, to_y = x // 3 * 3 + 1, 2
    elif x // 3 != to_x // 3:
        to_x, to_y = to_x if y == 1 else x, 1
    if x != to_x:
        return 1 if x < to_x else 3
    if y != to_y:
        return 2 if y < to_y else 0
    return 5 if world.thirsty else 4


TASKS = {
    "gridworld/hungry-thirsty": GridworldTask(
        env=partial(HungryThirsty),
        goal="Be fed for as many steps as possible. Eating at the food ends hunger for one step, but works only "
        "when not thirsty. Drinking at the water ends thirst, which returns with a chance of 0.1 at each step.",
        fields={
            "agent_pos": Field(
                get=lambda env: env.cell,
                doc="the agent's cell among four rooms: x to the right, y downwards",
                kind="position",
                role="effector",
            ),
            "food_pos": Field(get=lambda env: env.food, doc="the food's cell", kind="position", role="goal"),
            "water_pos": Field(get=lambda env: env.water, doc="the water's cell", kind="position", role="object"),
            "hungry": Field(get=lambda env: env.hungry, doc="0 only just after eating", kind="flag"),
            "thirsty": Field(get=lambda env: env.thirsty, doc="1 until the agent drinks", kind="flag"),
        },
        score="return",
        action_doc="0 to 3 move up, right, down and left; 4 eats; 5 drinks",
        max_steps=500,
        action_repeat=1,
        can_terminate=False,
    )
}
