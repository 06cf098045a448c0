"""The grammar's staged rewards for manipulation, such as reach, grasp, lift and carry.

They are written from the roles of a task's fields alone. Each stage is gated on the one before, and is worth more.
Lengths are shares of the distance that the task asks to cover, and "up" is the last of three coordinates.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rewardsmith.generate.terms import Recipe, Term, number, success_may_end_episodes
from rewardsmith.records.task import TaskInfo
from rewardsmith.tasks.manipulation import Roles

Weights = dict[str, float]
"""A staged reward, as the weight of each stage by name."""

STRATEGIES: dict[str, Weights] = {
    "Grasp the object from above, lift it and carry it straight to the goal.": {
        "reach_above": 1,
        "close": 1,
        "lift": 1.5,
        "carry": 6,
        "stay": 2,
    },
    "Touch the object and shove it to the goal, without grasping.": {"reach": 1, "shove": 4, "stay": 2},
    "Grasp the object, line it up with the goal, and only then go in.": {
        "reach_above": 1,
        "close": 1,
        "lift": 1,
        "line_up": 8,
    },
    "Take the effector itself to the goal.": {"arrive": 1},
    "Grasp the object, and carry it over an arch to the goal.": {
        "reach_above": 1,
        "close": 1,
        "lift": 2,
        "arch": 5,
        "stay": 2,
    },
    "Get behind the object and push it to the goal.": {"reach_behind": 1, "shove": 4, "stay": 2},
    "Grasp the object, hoist it clear, cross over and lower it onto the goal.": {
        "reach_above": 1,
        "close": 1,
        "lift": 1,
        "hoist": 3,
        "cross": 6,
        "lower": 10,
    },
    "Grasp the object and drag it to the goal.": {"reach": 1, "close": 1, "carry": 4, "shove": 2, "stay": 2},
    "Hook the object from above with an open gripper, and draw it to the goal.": {
        "reach_above": 1,
        "shove": 6,
        "stay": 2,
    },
}
"""The first rewards to try, each under its idea in words."""


@dataclass(frozen=True)
class Stages:
    """The code of each stage for one task."""

    names: dict[str, str]
    """Code for intermediate values, by variable name. Each may use those before it."""
    expressions: dict[str, str]
    """Code for each stage that the task's fields allow, scaled to be about 1 at most."""
    needs_time_cost: bool
    """Success may end an episode, so each step must cost more than the stages earn, or lingering would win."""

    @staticmethod
    def of(task: TaskInfo) -> "Stages | None":
        """The task's stages. None unless it has an effector, an object and a goal in one space."""
        roles = Roles.of(task)
        if not (roles and roles.effector and roles.goal and roles.mover.shape and task.pace.length):
            return None
        effector, moved, goal = roles.effector, roles.mover, roles.goal

        def length(share: float) -> str:
            return number(share * (task.pace.length or 0))

        def norm(vector: str) -> str:
            return f"np.linalg.norm({vector}, axis=1)"

        def pull(distance: str, share: float) -> str:
            return f"(1 - np.tanh({distance} / {length(share)}) - {distance} / {length(2.5)})"

        route = np.subtract(goal.start, moved.start)
        span = number(1.5 * max(float(np.linalg.norm(route)), task.pace.length))
        far = number(2 * float(span))
        aside = [1.0 + 1.5 * float(axis != np.abs(route).argmax()) for axis in range(goal.size)]
        names = {
            "hand": f"next_state.{effector.name}",
            "item": f"next_state.{moved.name}",
            "goal": f"next_state.{goal.name}",
            "gap": norm("item - hand"),
            "left": norm("goal - item"),
            "near": f"np.exp(-((gap / {length(0.15)}) ** 2))",
            # Flat near zero. A peak would scale all later stages, and the policy would only ever centre its grip.
            "held": f"1 / (1 + (gap / {length(0.22)}) ** 6)",
            "behind": f"item - {length(0.2)} * (goal - item) / (left[:, None] + {length(0.05)})",
            "detour": norm("behind - hand"),
            "astray": norm(f"(goal - item) * {aside}"),
            "away": norm("goal - hand"),
        }
        expressions = {
            "reach": pull("gap", 0.5),
            "reach_behind": pull("detour", 0.5),
            "arrive": pull("away", 0.5),
            "carry": f"held * np.maximum(1 - left / {span}, 0)",
            "shove": f"(1 - left / {span})",
            "line_up": f"held * (1 - np.tanh(astray / {length(1.3)}))",
            "stay": f"(1 - np.tanh(left / {length(0.25)}))",
        }
        if goal.size == 3:
            names |= {
                "across": norm("(item - hand)[:, :2]"),
                "risen": f"np.maximum(item[:, 2] - {moved.start[2]:.3g}, 0)",
                "travel": norm("(goal - item)[:, :2]"),
                "apex": f"goal[:, 2] + np.minimum(2 * travel, {length(0.5)})",
                "path": "travel + 2 * np.abs(apex - item[:, 2])",
                "top": f"np.maximum(goal[:, 2], {moved.start[2]:.3g}) + {length(0.5)}",
                # A funnel down to the goal. It does not reach under the goal, where a policy would get stuck.
                "funnel": "np.minimum(top, goal[:, 2] + 2 * travel)",
                "under": f"np.clip((goal[:, 2] - item[:, 2]) / {length(0.15)}, 0, 1)",
                "wanted": "funnel + under * (top - funnel)",
                "too_low": f"np.clip((wanted - item[:, 2]) / (top - {moved.start[2]:.3g}), 0, 1)",
                "clear": "1 / (1 + (too_low / 0.3) ** 4)",
                "over": f"np.exp(-((travel / {length(0.4)}) ** 2))",
            }
            expressions |= {
                "reach_above": f"({pull('gap', 0.5)[1:-1]} - across / {length(2.5)})",
                "lift": f"held * np.tanh((risen + np.maximum({length(0.3)} - left, 0)) / {length(0.2)})",
                "arch": f"held * np.maximum(1 - path / {far}, 0)",
                "hoist": "held * (1 - too_low)",
                "cross": f"held * clear * np.maximum(1 - (travel + left) / {far}, 0)",
                "lower": f"over * (1 - under) * np.maximum(1 - left / {length(1)}, 0)",
            }
        for gripper in [field for field in task.having("gripper") if not field.shape and field.high > field.low][:1]:
            # A gripper that holds something does not shut fully, so shutting further must not earn more.
            shut = (
                f"({number(gripper.high)} - next_state.{gripper.name}) / {number(0.7 * (gripper.high - gripper.low))}"
            )
            expressions["close"] = f"near * np.minimum({shut}, 1)"
        return Stages(names, expressions, success_may_end_episodes(task))

    def allowed(self, weights: Mapping[str, float]) -> Weights:
        """The weights without stages that the task lacks. Without a third axis, flat stages replace vertical ones."""
        flat = {"reach_above": "reach", "arch": "carry", "cross": "carry", "lower": "stay"}
        nearest = {} if "arch" in self.expressions else flat
        return {
            nearest.get(name, name): w for name, w in weights.items() if nearest.get(name, name) in self.expressions
        }

    def recipe(self, weights: Mapping[str, float]) -> Recipe:
        """The reward with these stages and weights."""
        terms = tuple(Term(name, weight, self.expressions[name]) for name, weight in self.allowed(weights).items())
        if self.needs_time_cost:
            terms += (Term("time", sum(term.weight for term in terms), "-np.ones(len(action))"),)
        lines: list[str] = []
        for name, value in reversed(self.names.items()):
            if re.search(rf"\b{name}\b(?<!\.{name})", " ".join([*(term.expression for term in terms), *lines])):
                lines.insert(0, f"    {name} = {value}\n")
        return Recipe(terms, Recipe().opening + "".join(lines))
