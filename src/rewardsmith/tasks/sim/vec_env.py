"""`VecEnv`: the interface through which every training and every evaluation steps a task, and the step counter.

A vector environment holds `num_envs` *copies* of a task's environment. An *agent step* is one action of the policy,
which is repeated for `action_repeat` *simulator steps*. A *state row* holds all of the task's fields, flattened.

An adapter implements `VecEnv` for one kind of simulator, and `start.make_vec_env` picks it. Whatever else changes what
a policy or a reward sees, such as randomised physics, is a `VecEnvWrapper`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np

from rewardsmith.errors import RewardsmithError
from rewardsmith.records.arrays import Array
from rewardsmith.records.task import ActionInfo
from rewardsmith.tasks.history import History
from rewardsmith.tasks.scoring import MISSED
from rewardsmith.tasks.task import Task

if TYPE_CHECKING:
    from rewardsmith.tasks.sim.simulator import Simulator


@dataclass(frozen=True)
class EnvSpec:
    """What all copies of an environment have in common."""

    task: Task
    action: ActionInfo
    shapes: Mapping[str, tuple[int, ...]]
    """The shape of each field that is read from the environment, in the order of a state row."""
    episode_steps: int
    """The time limit."""
    verdict_at_end: bool = False
    """`info` reports success only when an episode ends, so one that is cut short has no score."""
    outcome_every: int = 1
    """Above 1 if outcomes are costly: how many steps may pass between two, where an estimate is enough."""
    resets_one_copy: bool = True
    """Whether a copy can be reset at any time while the others go on."""

    @cached_property
    def history(self) -> History:
        return History(self.task, self.shapes, self.action.shape, self.action.kind != "box")

    def named(self, rows: Array) -> SimpleNamespace:
        """A batch of state rows as named fields, each of shape (rows, *its shape)."""
        return SimpleNamespace(**self.history.named(rows))

    def step_score(self, next_states: Array, outcomes: Array) -> Array:
        """Each step's success (0 or 1) or score, or `MISSED`, from those two arrays of `SimSteps`."""
        if self.task.measure is None:
            return np.zeros(len(next_states))
        if self.history.is_needed:
            return np.where(outcomes[:, 2], MISSED, outcomes[:, 1])
        fields = self.history.named(next_states)
        return self.history.step_scores(lambda name: fields[name].copy(), outcomes)


class StepOptions(NamedTuple):
    """How to take an agent step."""

    action_repeat: int = 1
    limit: int | None = None
    """An episode that reaches this many simulator steps ends there, as `Ending.CUT`."""
    outcome_every: int | None = 1
    """Outcomes are needed at the multiples of this step, and at an episode's last. None: only at its last."""


class SimSteps(NamedTuple):
    """Simulator steps, along the first axis of each array. Within an agent step, they are sorted by copy, then time."""

    copies: Array
    """The copy that took each."""
    numbers: Array
    """Its number in its episode, from 1."""
    endings: Array
    """The `Ending` of its episode, which is zero at all but the last step."""
    next_states: Array
    """Of shape (steps, state size). At an ending it is the episode's true last state."""
    outcomes: Array
    """Of shape (steps, 2): the reference reward, and the success flag of `info`. NaN and 0 where they were skipped.

    Where `history.is_needed`, the second column is the step score, and a third is 1 if the step ends an episode that
    missed a requirement.
    """

    @staticmethod
    def join(parts: Sequence[SimSteps]) -> SimSteps:
        return SimSteps(*map(np.concatenate, zip(*parts, strict=True)))


class VecEnv(Protocol):
    """Copies of a task's environment. Only the caller starts episodes, so no step ever spans two.

    `copies` is always an ascending array of indices. A fault of the environment raises TaskFault.
    """

    spec: EnvSpec
    num_envs: int
    states: Array
    """Each copy's current state row, of shape (num_envs, state size). It is overwritten in place."""
    running: Array
    """Whether each copy is in an episode that has not ended, of shape (num_envs,)."""
    sims: Sequence[Simulator]
    """Each copy by itself, for rendering, MuJoCo's model and scripted experts. Empty for a batched simulator."""

    def reset(self, copies: Array, seeds: Array) -> None:
        """Starts an episode in each of these copies. A simulator that cannot seed each copy uses the first seed.

        Without `spec.resets_one_copy`, it ends the others' episodes, unless `due_for_reset` named these copies.
        """

    def step(self, copies: Array, actions: Array, options: StepOptions) -> SimSteps:
        """Takes one agent step in running copies, with flat float64 `actions` of shape (len(copies), action size).

        A copy stops early if its episode ends. A batched simulator ends the episodes of the copies that are left out.
        """

    def observations(self, copies: Array) -> Array:
        """What the policy sees now, of shape (len(copies), observation size). After an ending, the last observation."""

    def prev_actions(self, copies: Array) -> Array:
        """The flat action that led to each copy's current state. Zero at the start of an episode."""

    def elapsed(self, copies: Array) -> Array:
        """The simulator steps that each copy has taken in its episode."""

    def due_for_reset(self) -> Array:
        """The copies to reset now, to keep all of them busy. With `spec.resets_one_copy`, those that are not running.

        Otherwise a finished copy may have to wait, and running ones may have to start over with it.
        """

    def close(self) -> None: ...


class VecEnvWrapper:
    """A `VecEnv` around another. A subclass overrides what it changes, and all else is passed on."""

    def __init__(self, env: VecEnv) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)


Purpose = Literal["training", "test", "evaluation"]
"""Steps to learn from, steps of early stopping's tests, and steps that choose among checkpoints."""


class StepCapReached(RewardsmithError):
    """The next step of a training could pass its share of `caps.env_steps`."""


class StepCounter:
    """The simulator steps of one training, by purpose. Training and tests together never pass `cap`."""

    def __init__(self, cap: float = math.inf) -> None:
        self.cap = cap
        self.steps: Counter[Purpose] = Counter()

    def require_room(self, purpose: Purpose, steps: int) -> None:
        if purpose != "evaluation" and self.steps["training"] + self.steps["test"] + steps > self.cap:
            raise StepCapReached


class Counted(VecEnvWrapper):
    """Adds every step to `counter`. Raises StepCapReached before an agent step that could pass its cap."""

    def __init__(self, env: VecEnv, counter: StepCounter, purpose: Purpose) -> None:
        super().__init__(env)
        self.counter, self.purpose = counter, purpose

    def step(self, copies: Array, actions: Array, options: StepOptions) -> SimSteps:
        self.counter.require_room(self.purpose, len(copies) * options.action_repeat)
        steps = self.env.step(copies, actions, options)
        self.counter.steps[self.purpose] += len(steps.copies)
        return steps
