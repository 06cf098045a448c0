"""Sets the weights of a reward's components from how a policy measures against the task's requirements.

If a policy draws too much power, the component that charges for power is raised. If it misses the goal, the others are
lowered. Exports carry this module, so it imports only NumPy.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

WARM_UP_STEPS = 1024
"""The first steps of a training, mostly random, from which the links and the starting weights are found."""
RECENT_STEPS = 8192
"""The latest steps, from which the alive bonus is found."""
MEASURING_EPISODES = 4
"""Episodes without exploration noise behind each adjustment."""
AIM, WORST_AIM = 0.8, 0.9
"""As multiples of a limit, where the mean and the worst episode should lie. Scores swing, so both are inside it."""
GAIN, LARGEST_MOVE = 0.75, 0.5
"""An adjustment moves the logarithm of a weight by `GAIN * log(ratio / AIM)`, but never by more than this."""
STRONG_LINK, WEAK_LINK = 0.5, 0.2
"""The rank correlation that links a component to a requirement; and to one that would otherwise have none."""
GENTLE_START = 0.15
"""A cost's deviation at the start, as a share of the range of the goal's components."""
FLOOR, STUCK_FLOOR, CEILING = 0.3, 0.01, 1e4
"""Multiples of a starting weight. The second is for a limit that is met while the goal is not, as in standing still."""


class Limit(NamedTuple):
    """What the controller knows of a requirement."""

    min: float | None
    max: float | None
    scale: float
    is_goal: bool
    """An idle policy misses it."""

    def ratio(self, values: Any) -> Any:
        """The values as multiples of the limit, as `RequirementInfo.ratio` gives them."""
        above = -np.inf if self.max is None else values - self.max
        below = -np.inf if self.min is None else self.min - values
        return np.maximum(0.0, 1 + np.maximum(above, below) / self.scale)


class Controller:
    """Show it every training step with `observe`, and call `adjust` every few thousand steps.

    The reward to train on is the sum of each component times its entry in `weights`, plus `alive_bonus`.
    """

    def __init__(
        self,
        limits: Mapping[str, Limit],
        *,
        can_fall: bool,
        has_success: bool,
        ranges: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        """`can_fall`: an episode can end early by failing. `ranges`: the lowest and highest weight, by component."""
        self.limits, self.can_fall, self.has_success, self.ranges = limits, can_fall, has_success, ranges or {}
        self.weights: dict[str, float] = {}
        self.alive_bonus = 0.0
        """Keeps the reward positive at most steps, so that falling does not pay."""
        self.links: dict[str, str] = {}
        """The requirement that each component serves."""
        self.start: dict[str, float] = {}
        """The weights after the warm-up. Empty until then."""
        self.steps = 0
        self.recent = np.zeros((0, 0))
        """A ring of the latest steps: the components, and then the requirements' measures."""

    def observe(self, components: Mapping[str, Any], measures: Mapping[str, Any]) -> None:
        """Takes the unweighted components and each requirement's measure of some steps, all of shape (steps,)."""
        if not self.weights:
            self.weights = {name: self._within_range(name, 1.0) for name in components}
            self.recent = np.zeros((RECENT_STEPS, len(components) + len(self.limits)))
        rows = np.column_stack([components[name] for name in self.weights] + [measures[name] for name in self.limits])
        self.recent[(self.steps + np.arange(len(rows))) % RECENT_STEPS] = rows
        self.steps += len(rows)
        if not self.start and self.steps >= WARM_UP_STEPS:
            self._begin()

    def adjust(self, values: Mapping[str, Sequence[float]], lengths: Sequence[float], success: float = 1.0) -> None:
        """Moves the weights, given each requirement's value in some episodes that had no exploration noise.

        `lengths` are those episodes', in any unit, and `success` is the share that passed the task's success test.
        """
        if not self.start:
            return
        ratios = {name: limit.ratio(np.asarray(values[name])) for name, limit in self.limits.items()}
        pressure = {name: _pressure(each, lengths) for name, each in ratios.items()}
        goals = [name for name, limit in self.limits.items() if limit.is_goal]
        # A missed goal lowers the other weights. Room to spare in it raises nothing.
        relief = max([LARGEST_MOVE * (1 - success), *(pressure[name] for name in goals)])
        stuck = success == 0 or any(ratios[name].min() > 1 for name in goals)
        for_goal = self._goal_components()
        goal_pressures = [pressure[self.links[name]] for name in for_goal if name in self.links]
        for name, weight in self.weights.items():
            link, floor, ceiling = self.links.get(name), FLOOR, CEILING
            if link is None:
                move = 0.0 if name in for_goal else -relief
            elif name in for_goal:  # Several goals only trade among themselves.
                move, ceiling = pressure[link] - sum(goal_pressures) / len(goal_pressures), 1 / FLOOR
            else:
                move, floor = pressure[link] - relief, STUCK_FLOOR if stuck and pressure[link] < 0 else FLOOR
            moved = weight * np.exp(np.clip(move, -LARGEST_MOVE, LARGEST_MOVE))
            lowest, highest = floor * self.start[name], ceiling * self.start[name]
            if link is None or pressure[link] <= 0:  # A weight below its floor returns to it once its limit is near.
                lowest = min(weight, lowest)
            self.weights[name] = self._within_range(name, np.clip(moved, lowest, highest))
        self._set_alive_bonus()

    def _begin(self) -> None:
        """Links the components, and starts the costs low: at full weight they teach a new policy to stand still."""
        columns = self.recent[: self.steps].T
        components = dict(zip(self.weights, columns, strict=False))
        measures = zip(self.limits.items(), columns[len(components) :], strict=True)
        self.links = _links(components, {name: limit.ratio(column) for (name, limit), column in measures})
        for_goal = self._goal_components()
        goal_range = np.ptp(sum(self.weights[name] * components[name] for name in for_goal))
        for name, values in components.items():
            if name not in for_goal and goal_range > 0 and np.ptp(values) > 0:
                gentle = GENTLE_START * goal_range / values.std()
                # A component that is named after its requirement was weighted with the limit in mind.
                may_start_higher = name in self.links and name not in self.limits
                self.weights[name] = self._within_range(name, gentle if may_start_higher else min(gentle, 1.0))
        self.start = dict(self.weights)
        self._set_alive_bonus()

    def _goal_components(self) -> list[str]:
        """Those linked to a goal. The unlinked ones too, if nothing else can be teaching the task."""
        linked = [name for name, link in self.links.items() if self.limits[link].is_goal]
        if linked and not self.has_success:
            return linked
        return linked + [name for name in self.weights if name not in self.links]

    def _set_alive_bonus(self) -> None:
        if self.can_fall:
            totals = self.recent[: self.steps, : len(self.weights)] @ np.array(list(self.weights.values()))
            self.alive_bonus = max(0.0, float(2 * totals.std() - totals.mean()))

    def _within_range(self, name: str, weight: float) -> float:
        lowest, highest = self.ranges.get(name, (0.0, np.inf))
        return float(np.clip(weight, lowest, highest))


def _pressure(ratios: Any, lengths: Sequence[float]) -> float:
    """Positive if the episodes' ratios are above the aim, and negative if they have room to spare."""
    excess = max(np.average(ratios, weights=lengths) / AIM, ratios.max() / WORST_AIM, 1e-6)
    return float(np.clip(GAIN * np.log(excess), -LARGEST_MOVE, LARGEST_MOVE))


def _links(components: Mapping[str, Any], ratios: Mapping[str, Any]) -> dict[str, str]:
    """Each component's requirement: the one of its name, or else the one whose ratio rises most surely as it falls."""
    links = {name: name for name in components if name in ratios}
    ranks = {name: _standard_ranks(values) for name, values in ratios.items()}
    pairs = [
        (-float(_standard_ranks(values) @ ranks[requirement]), name, requirement)
        for name, values in components.items()
        for requirement in ratios
    ]
    for correlation, name, requirement in sorted(pairs, reverse=True):
        needed = STRONG_LINK if requirement in links.values() else WEAK_LINK
        if name not in links and correlation >= needed:
            links[name] = requirement
    return {name: links[name] for name in components if name in links}


def _standard_ranks(values: Any) -> Any:
    """Ranks with mean 0 and length 1, so that the product of two is Spearman's correlation. Zeros for a constant."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - counts / 2)[places]
    centred = ranks - ranks.mean()
    return centred / (np.linalg.norm(centred) or 1.0)
