"""A hill-climbing sampler for Optuna, and the paired test by which it keeps a trial.

The sampler has no state of its own. It derives the climb from the trials, so a stored study resumes anywhere.
"""

import random
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

from rewardsmith.statistics import gain_p

KEEP_BELOW = 0.15
"""Lenient, since a climb has few pairs; yet one lucky pair among ties gives t = 1, whose p is above 0.158."""

PairScores = Mapping[int, float]
"""A trial's score on each pair of task and seed, by the pair's number."""
Params = dict[str, Any]
Space = Mapping[str, BaseDistribution]

_PLAN = "hill_climb:plan"
_PLANNING = threading.Lock()


def paired_gains(challenger: PairScores, incumbent: PairScores) -> tuple[float, ...]:
    """The challenger's score minus the incumbent's, on each pair that both have."""
    return tuple(challenger[pair] - incumbent[pair] for pair in sorted(challenger.keys() & incumbent.keys()))


def wins(challenger: PairScores, incumbent: PairScores) -> bool:
    """Whether the challenger passes a lenient one-sided paired t-test. With one pair, the higher score wins."""
    return gain_p(paired_gains(challenger, incumbent)) < KEEP_BELOW


class HillClimbSampler(optuna.samplers.BaseSampler):
    """Changes one parameter, or one group, of the best configuration so far, and never repeats one.

    At a local optimum it goes on from the next best configuration. When nothing new is left it stops
    `optimize`, and a further trial is pruned at its first `suggest`.

    Args:
        start: The first configuration. A parameter that it lacks starts at a seeded random value.
        groups: Names of parameters that only change together.
        identity: Maps a configuration to what decides its outcome, or to None if it is invalid.
            Of those with one identity, only one is tried.
        paired: Trials `report` one score per instance (a task and a seed, say), with a stable number as
            `step`. A change is then kept only if it wins a paired test. Otherwise the better value wins.
        confirmed: A further test, which a trial must pass as well to be kept.
        levels: A numeric range with more values than this is cut to so many, evenly spaced.
        seed: Decides the order in which changes are tried.

    >>> study = optuna.create_study(sampler=HillClimbSampler(start={"x": 0}))
    >>> study.optimize(lambda trial: abs(trial.suggest_int("x", 0, 5) - 3), n_trials=100)
    >>> study.best_params, len(study.trials)
    ({'x': 3}, 6)
    """

    def __init__(
        self,
        start: Mapping[str, Any] | None = None,
        *,
        groups: Sequence[Sequence[str]] = (),
        identity: Callable[[Params], Hashable | None] | None = None,
        paired: bool = False,
        confirmed: Callable[[FrozenTrial], bool] = lambda trial: True,
        levels: int = 11,
        seed: int = 0,
    ) -> None:
        if levels < 2:
            raise ValueError(f"levels must be at least 2, not {levels}.")
        self._start = dict(start or {})
        self._groups = [tuple(group) for group in groups]
        self._identity = identity
        self._paired = paired
        self._confirmed = confirmed
        self._levels = levels
        self._seed = seed

    def kept(self, trials: Sequence[FrozenTrial], direction: StudyDirection) -> list[FrozenTrial]:
        """The path: the first complete trial, and each that beat the one before. The last is the result."""
        path: list[FrozenTrial] = []
        for trial in trials:
            if trial.state == TrialState.COMPLETE and (not path or self._beats(trial, path[-1], direction)):
                path.append(trial)
        return path

    def propose(self, trials: Sequence[FrozenTrial], space: Space, direction: StudyDirection) -> Params | None:
        """The configuration to try after `trials`, or None if no new one is within two changes of them."""
        first = {name: self._first_value(name, distribution) for name, distribution in space.items()}
        trials = [trial for trial in trials if _params(trial)]
        # A trial that asked for only some parameters stands for every value of the others.
        tried: dict[tuple[str, ...], set[tuple[Any, ...]]] = {}
        plans = ((trial.system_attrs.get(_PLAN, {}), trial.params) for trial in trials)
        out_of_range = (plan for plan, used in plans if any(used.get(name, v) != v for name, v in plan.items()))
        for params in (*map(_params, trials), *out_of_range):
            names = tuple(name for name in space if name in params)
            tried.setdefault(names, set()).add(tuple(params[name] for name in names))
        identify = self._identity or (lambda params: tuple(params[name] for name in space))
        seen = {identify(first | _params(trial)) for trial in trials}
        bases = [
            (first | _params(trial), [name for name in space if name in (trial.params or _params(trial))])
            for trial in self._best_first(trials, direction)
        ]
        invalid: list[Params] = []

        def options() -> Iterator[Params]:
            if not trials:
                yield first
            for base, names in bases:
                yield from self._neighbours(base, names, space, trials)
            for base in list(invalid):
                yield from self._neighbours(base, list(space), space, trials)

        for params in options():
            if any(tuple(params[name] for name in names) in values for names, values in tried.items()):
                continue
            if (key := identify(params)) is None:
                invalid.append(params)
            elif key not in seen:
                return params
        return None

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        self._raise_error_if_multi_objective(study)
        return _space(study.get_trials(deepcopy=False))

    def sample_relative(self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]) -> Params:
        with _PLANNING:
            others = [other for other in study.get_trials(deepcopy=False) if other.number != trial.number]
            if not search_space:
                return {}
            params = self.propose(others, search_space, study.direction)
            if params is None:
                raise optuna.TrialPruned("Every configuration has been tried.")
            # Trials that run at once learn of it before its parameters are suggested.
            study._storage.set_trial_system_attr(trial._trial_id, _PLAN, params)
        # A parallel trial may have shown further names since Optuna fixed this one's space. The plan supplies those.
        return {name: params[name] for name in search_space}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        earlier = (other for other in study.get_trials(deepcopy=False) if other.number < trial.number)
        if trial.system_attrs.get(_PLAN) or all(other.state.is_finished() and not other.params for other in earlier):
            value = trial.system_attrs.get(_PLAN, {}).get(param_name, self._first_value(param_name, param_distribution))
            if isinstance(param_distribution, IntDistribution | FloatDistribution):  # Its range may have moved.
                return min(max(value, param_distribution.low), param_distribution.high)
            return value
        # It began before any trial had shown the space, and must not be a copy of the start.
        order = random.Random(f"{self._seed} {trial.number} {param_name}")
        return order.choice(self._values(param_distribution))

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        trials = study.get_trials(deepcopy=False)
        if any(other.number != trial.number and not other.state.is_finished() for other in trials):
            return
        if (space := _space(trials)) and self.propose(trials, space, study.direction) is None:
            with suppress(RuntimeError):  # Under ask and tell there is no loop to stop.
                study.stop()

    def _beats(self, trial: FrozenTrial, incumbent: FrozenTrial, direction: StudyDirection) -> bool:
        if not self._confirmed(trial):
            return False
        higher, lower = (trial, incumbent) if direction == StudyDirection.MAXIMIZE else (incumbent, trial)
        if self._paired and trial.intermediate_values.keys() & incumbent.intermediate_values.keys():
            return wins(higher.intermediate_values, lower.intermediate_values)
        return bool(higher.values[0] > lower.values[0])

    def _best_first(self, trials: Sequence[FrozenTrial], direction: StudyDirection) -> list[FrozenTrial]:
        incumbent = [trial.number for trial in self.kept(trials, direction)[-1:]]
        sign = -1 if direction == StudyDirection.MAXIMIZE else 1

        def rank(trial: FrozenTrial) -> tuple[bool, bool, float]:
            complete = trial.state == TrialState.COMPLETE
            return trial.number not in incumbent, not complete, sign * trial.values[0] if complete else 0.0

        return sorted(trials, key=rank)

    def _neighbours(
        self, base: Params, names: Sequence[str], space: Space, trials: Sequence[FrozenTrial]
    ) -> Iterator[Params]:
        groups = [tuple(name for name in group if name in names) for group in self._groups]
        grouped = {name for group in groups for name in group}
        history = [_params(trial) for trial in trials]
        moves = []
        for group in (*filter(None, groups), *((name,) for name in names if name not in grouped)):
            uses = Counter(tuple(params.get(name) for name in group) for params in history)
            for values in product(*(self._values(space[name]) for name in group)):
                if values != tuple(base[name] for name in group):
                    luck = random.Random(f"{self._seed} {group} {values}").random()
                    # A change that lost beside an earlier incumbent will likely lose again, so it waits.
                    moves.append(((uses[values], len(uses), luck), dict(zip(group, values, strict=True))))
        for _, change in sorted(moves, key=lambda move: move[0]):
            yield base | change

    def _first_value(self, name: str, distribution: BaseDistribution) -> Any:
        if name in self._start:
            return self._start[name]
        return random.Random(f"{self._seed} {name}").choice(self._values(distribution))

    def _values(self, distribution: BaseDistribution) -> Sequence[Any]:
        if isinstance(distribution, CategoricalDistribution):
            return distribution.choices
        assert isinstance(distribution, IntDistribution | FloatDistribution)
        low, high, step = distribution.low, distribution.high, distribution.step
        points = (np.geomspace if distribution.log else np.linspace)(low, high, self._levels)
        if step is not None:
            points = low + np.round((points - low) / step) * step
        kind = int if isinstance(distribution, IntDistribution) else float
        return [kind(point) for point in np.unique(np.clip(points, low, high))]


def _params(trial: FrozenTrial) -> Params:
    """What a trial used or, until it is over, what it is going to use."""
    if trial.state.is_finished():
        return trial.params
    return trial.system_attrs.get(_PLAN, {}) | trial.system_attrs.get("fixed_params", {}) | trial.params


def _space(trials: Sequence[FrozenTrial]) -> dict[str, BaseDistribution]:
    return {name: distribution for trial in trials for name, distribution in trial.distributions.items()}
