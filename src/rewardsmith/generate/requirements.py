"""The grammar's terms for a task's requirements, and the usual style terms of locomotion.

Each requirement gets one component, under its own name. It is a cost of x, the step's measure as a multiple of the
limit: 1 at the limit, and more beyond it. In expressions, `{s}`, `{a}` and `{n}` stand for the reward's parameters.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from rewardsmith.generate.terms import Recipe, Term, number, span_of, success_may_end_episodes
from rewardsmith.records.task import FieldInfo, RequirementInfo, TaskInfo

GOAL_WEIGHT, LIMIT_WEIGHT, STYLE_WEIGHT = 1.0, 0.1, 0.05
GUESSED_WEIGHTS = (0.01, 1.0)
"""Where nothing steers the weights, those of the limits are drawn log-uniformly from these multiples of the goal's."""
ALIVE = "alive_bonus"


@dataclass(frozen=True)
class Cost:
    """A way to charge for x."""

    code: str
    """With `{bare}` for x, `{x}` for it in brackets, and `{signed}` for it in brackets and not clipped at zero."""
    of: Callable[[float], float]


COSTS = {
    # A convex cost of the goal has a stable best speed. A linear one swings between standing and running.
    "square": Cost("-{x} ** 2 / 2", lambda x: x**2 / 2),
    "linear": Cost("-{bare}", lambda x: x),
    "soft": Cost("-(np.hypot({bare}, 1) - 1)", lambda x: float(np.hypot(x, 1)) - 1),
    "hinge": Cost("-np.maximum(2 * {signed} - 1, 0)", lambda x: max(2 * x - 1, 0)),
    # One spike, such as an impact of ten times the limit, must not drown the rest of the reward.
    "barrier": Cost(
        "-4 * np.log1p(np.maximum({signed} - 0.7, 0) ** 2)", lambda x: 4 * float(np.log1p(max(x - 0.7, 0) ** 2))
    ),
    "bounded": Cost("-(1 - 1 / (1 + {bare}))", lambda x: x / (1 + x)),
}


@dataclass(frozen=True)
class Outline:
    """How a fresh reward charges for the goal and for the limits."""

    idea: str
    goal: str = "square"
    limits: str | None = None
    """None is each limit's usual cost."""
    limit_weight: float = LIMIT_WEIGHT
    style: bool = False


OUTLINES = (
    Outline("Charge for missing the goal, squared, and a little for each limit."),
    Outline("Charge for the goal in proportion when far from it, and squared when near.", goal="soft"),
    Outline("Charge for the goal and each limit, and add the usual terms of a tidy motion.", style=True),
    Outline("Charge for every requirement squared, so that the worst steps count most.", limits="square"),
    Outline("Charge for a limit only from half of it on.", limits="hinge"),
    Outline("Charge more for the limits from the start.", limit_weight=3 * LIMIT_WEIGHT),
)
"""The first rewards to try."""


class RequirementTerms:
    """Adds the terms of a task's requirements to a reward."""

    def __init__(self, task: TaskInfo, steered: bool) -> None:
        self.task, self.steered = task, steered
        self.requirements = {each.name: each for each in task.requirements}
        self.style = {name: code for name, code in _style_terms(task).items() if name not in self.requirements}
        self.states_goal = any(not each.idle_meets for each in task.requirements)

    def fresh(self, goal: Recipe, index: int, rng: Generator) -> tuple[str, Recipe]:
        """The idea and the reward of outline `index`. `goal` holds the terms that teach the goal, if any do.

        Past the last outline they come round again, with random weights.
        """
        outline = OUTLINES[index % len(OUTLINES)]
        taken = (replace(t, name=f"{t.name}_goal") if t.name in self.requirements else t for t in goal.terms)
        recipe = replace(goal, terms=tuple(taken))
        goal_size = sum(term.weight for term in goal.terms if not term.name.startswith("time")) or GOAL_WEIGHT
        for each in self.requirements.values():
            if not each.idle_meets:  # Beside terms of about 1 in size, a square would drown them.
                recipe = self._with(recipe, each, "bounded" if goal.terms else outline.goal, GOAL_WEIGHT)
                continue
            weight = outline.limit_weight
            if not self.steered:
                weight = float(np.exp(rng.uniform(*np.log(GUESSED_WEIGHTS))))
            elif index >= len(OUTLINES):
                weight *= float(rng.choice((0.3, 1.0, 3.0)))
            recipe = self._with(recipe, each, outline.limits or _usual_cost(each), weight * goal_size)
        for name in self.style if outline.style else ():
            recipe = recipe.with_term(name, STYLE_WEIGHT, self.style[name])
        return outline.idea, self.with_living_bonus(recipe)

    def _with(self, recipe: Recipe, requirement: RequirementInfo, cost: str, weight: float) -> Recipe:
        signed, can_be_negative = self._ratio_code(requirement)
        bare = f"np.maximum({signed}, 0)" if can_be_negative else signed
        code = COSTS[cost].code.format(bare=bare, x=bare if can_be_negative else f"({bare})", signed=f"({signed})")
        return recipe.with_term(requirement.name, weight, code)

    def _ratio_code(self, requirement: RequirementInfo) -> tuple[str, bool]:
        """Code for `RequirementInfo.ratio` of a step before it is clipped at zero, and whether it needs that.

        A sum's limit is shared evenly among the steps.
        """
        value, low, high = f"{{n}}.{requirement.field}", requirement.min, requirement.max
        if requirement.over == "sum":
            value = f"{self.task.episode_steps} * {value}"
        scale = f"{requirement.scale:g}"
        if low is not None and high is not None:
            return f"np.abs({_minus(value, (low + high) / 2)}) / {scale}", False
        if low is not None:
            return f"2 - {value} / {scale}" if low > 0 else f"1 - ({_minus(value, low)}) / {scale}", True
        assert high is not None, "A requirement has a limit."
        if high <= 0:
            return f"1 + ({_minus(value, high)}) / {scale}", True
        return f"{value} / {scale}", self._measure(requirement).low < 0

    def _measure(self, requirement: RequirementInfo) -> FieldInfo:
        return next(field for field in self.task.fields if field.name == requirement.field)

    def with_living_bonus(self, recipe: Recipe) -> Recipe:
        """Adds a constant that outweighs the costs of a bad step, so that falling does not pay. Steering adds its own.

        A bad step lies three quarters of the way to the worse end of what random actions showed.
        """
        task = self.task
        if self.steered or not task.can_terminate or task.terminates_on_success:
            return recipe
        bonus = 0.0
        for term in recipe.terms:
            if requirement := self.requirements.get(term.name):
                measure = self._measure(requirement)
                values = np.linspace(measure.low, measure.high, 5)[1::2]
                x = requirement.ratio(values * (task.episode_steps if requirement.over == "sum" else 1)).max()
                bonus += term.weight * COSTS[self._cost_of(term, recipe)].of(float(x))
            elif term.name in self.style:
                bonus += term.weight
        return recipe.with_term(ALIVE, max(bonus, LIMIT_WEIGHT), "np.ones(len({a}))")

    def _cost_of(self, term: Term, recipe: Recipe) -> str:
        """Which of `COSTS` a requirement's term has. One that the grammar did not write is taken as linear."""
        requirement, blank = self.requirements[term.name], replace(recipe, terms=())
        written = {self._with(blank, requirement, cost, 1).terms[0].expression: cost for cost in COSTS}
        return written.get(term.expression, "linear")


def _usual_cost(limit: RequirementInfo) -> str:
    """A mean or a sum grows with every step. An extreme or a last value is at risk only near the limit."""
    return "barrier" if limit.over in ("max", "min", "last") else "linear"


def _minus(code: str, value: float) -> str:
    return f"{code} {'-' if value > 0 else '+'} {abs(value):g}" if value else code


def _style_terms(task: TaskInfo) -> dict[str, str]:
    """Code for each usual term of locomotion that the fields' kinds and roles allow, scaled to be about 1 at most."""
    terms = {}
    history = {"start", "prev_action", "terminated"} - task.columns().keys()  # A task's own field hides one of these.
    vectors = [field for field in task.fields if len(field.shape) == 1 and not field.appended]

    def first(kind: str, size: int) -> list[FieldInfo]:
        return [field for field in vectors if field.kind == kind and field.size == size][:1]

    def mean_square(code: str, field: FieldInfo) -> str:
        return f"-np.mean(({code}) ** 2, axis=1) / {number((span_of(field) / 4) ** 2)}"

    if task.action.kind == "box" and len(task.action.shape) == 1:
        bound = max(abs(b or 1.0) for b in task.action.high)
        terms["effort"] = f"-np.mean({{a}} ** 2, axis=1) / {number(bound**2)}"
        if "prev_action" in history:
            terms["action_change"] = f"-np.mean(np.abs({{a}} - {{s}}.prev_action), axis=1) / {number(bound / 2)}"
        for speeds in first("velocity", task.action.size):
            terms["joint_acceleration"] = mean_square(f"{{n}}.{speeds.name} - {{s}}.{speeds.name}", speeds)
        for angles in first("angle", task.action.size) if "start" in history else ():
            terms["posture"] = mean_square(f"{{n}}.{angles.name} - {{s}}.start.{angles.name}", angles)
    if task.can_terminate and not success_may_end_episodes(task) and "terminated" in history:
        terms["falling"] = "-100 * {n}.terminated"  # It is charged once, and the others at every step.
    for feet in [field for field in vectors if field.role == "foot_contact"][:1]:
        down = f"{{n}}.{feet.name}"
        terms["feet_down"] = f"-(1 - np.mean({down}, axis=1))"
        if feet.size > 1:  # Half of the feet carry the body, as in a walk on two legs or a trot on four.
            terms["support"] = f"-np.abs(2 * np.mean({down}, axis=1) - 1)"
        for speeds in first("velocity", feet.size) if feet.size != task.action.size else ():
            terms["slip"] = mean_square(f"{down} * {{n}}.{speeds.name}", speeds)
        for velocity in first("velocity", 3) if task.action.size != 3 else ():
            terms["bounce"] = f"-{{n}}.{velocity.name}[:, 2] ** 2 / {number((span_of(velocity) / 4) ** 2)}"
    touching = [
        f"np.max({{n}}.{field.name}, axis=1)" if field.shape else f"{{n}}.{field.name}"
        for field in task.fields
        if field.role == "body_contact" and len(field.shape) <= 1
    ]
    if touching:
        terms["body_contact"] = f"-({' + '.join(touching)})"
    return terms
