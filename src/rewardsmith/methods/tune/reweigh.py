"""Rewrites the user's reward with other weights, and checks in the sandbox that nothing else has changed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import ceil

import numpy as np

from rewardsmith.errors import InputError, RewardFault
from rewardsmith.methods.tune.sites import RewardText, Sites, coefficient
from rewardsmith.records.arrays import Array, Transitions
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import Limits
from rewardsmith.sandbox.program import REMAINDER, Program
from rewardsmith.sandbox.source import parse
from rewardsmith.sandbox.wire import MAX_ROWS
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.verify.check import verify_reply
from rewardsmith.verify.extract import find_code, standalone
from rewardsmith.verify.forms import as_written

TRIAL_FACTOR = 3.0
ROUNDING = 1e-5
"""The share of a step's reward by which float32 arithmetic may miss."""


class TunableReward:
    """A reward whose components can be scaled one by one. `open_tunable` makes it."""

    def __init__(self, text: str, adapter_lines: str, program: Program, transitions: Transitions) -> None:
        self._file, self._adapter_lines = RewardText(text), adapter_lines
        self._program, self._transitions = program, transitions
        self._values = program.components(transitions)
        if len(self._values) < 2:
            raise InputError(
                "The reward has a single component, so there are no weights to balance. Return its terms by name, "
                'as in `return {"speed": speed, "effort": -0.1 * effort}`.'
            )
        if REMAINDER in self._values and REMAINDER not in text:
            raise InputError(
                "The reward's total is not the sum of its components, so their weights are not all that decides it. "
                'Put each term of the total into the dict with its weight, as in `"effort": -0.1 * effort`.'
            )
        self._sites = {name: self._find_sites(name) for name in self._values}
        self.weights = {name: coefficient(sites) for name, sites in self._sites.items()}
        """Each component's coefficient as it is written, or 1 where none is."""

    def constant(self) -> tuple[str, float] | None:
        """The name and value of a component that adds the same on nearly every step, such as a bonus for survival."""
        for name, values in self._values.items():
            level = float(values.max())
            if level > 0 and np.isin(values, (0, level)).all() and (values == level).mean() > 0.9:
                return name, level
        return None

    def text(self, factors: Mapping[str, float]) -> str:
        """The user's file, with each component multiplied by its factor."""
        text = self._file.scaled({name: (self._sites[name], factor) for name, factor in factors.items()})
        if not self._is_scaled(text, factors):
            raise _cannot_scale(", ".join(f"`{name}`" for name, factor in factors.items() if factor != 1))
        return text

    def code(self, factors: Mapping[str, float]) -> str:
        """The same as verification would accept it, ready to be trained on."""
        return self._runnable(self.text(factors))

    def _find_sites(self, name: str) -> Sites:
        for sites in self._file.ways_to_scale(name, testable=bool(self._values[name].any())):
            if self._is_scaled(self._file.scaled({name: (sites, TRIAL_FACTOR)}), {name: TRIAL_FACTOR}):
                return sites
        raise _cannot_scale(f"`{name}`")

    def _is_scaled(self, text: str, factors: Mapping[str, float]) -> bool:
        """Whether each component of `text` is the original times its factor, on the task's coverage set."""
        try:
            self._program.load(self._runnable(text))
            found = self._program.components(self._transitions)
        except RewardFault:
            return False
        wanted: dict[str, Array] = {name: factors.get(name, 1.0) * values for name, values in self._values.items()}
        if found.keys() != wanted.keys():
            return False
        # A separate total's rounding is added to the last component, so the others' size counts there too.
        slack = ROUNDING / 50 * np.abs(list(wanted.values())).sum(axis=0)
        return all(np.allclose(found[name], values, rtol=ROUNDING, atol=slack) for name, values in wanted.items())

    def _runnable(self, text: str) -> str:
        return standalone(as_written(find_code(text))) + self._adapter_lines


@contextmanager
def open_tunable(text: str, task: TaskInfo, store: Store, limits: Limits) -> Iterator[TunableReward]:
    """Raises RewardFault if verification refuses the reward, and InputError if it has no weights to tune."""
    transitions = sample(task.ref.name, store)
    verdict = verify_reply(text, task, transitions, limits)
    if not verdict.ok:
        raise RewardFault(str(verdict.cause), verdict.message, verdict.line)
    try:
        parse(text)
    except RewardFault:  # A model's whole reply.
        text = as_written(verdict.code)
    adapter_lines = verdict.code.removeprefix(as_written(verdict.code))
    with Program(verdict.code, task, limits) as program:
        yield TunableReward(text, adapter_lines, program, transitions[:: ceil(len(transitions) / MAX_ROWS)])


def _cannot_scale(names: str) -> InputError:
    return InputError(
        f"No way was found to change the weight of {names} and nothing else. Have `def reward` return a dict with "
        'an entry for each component, as in `"effort": -0.1 * effort`.'
    )
