"""Actors, which choose actions from a policy file: the interface, the built-in perceptron, and the idle and random
policies.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rewardsmith import plugins
from rewardsmith.errors import SetupError
from rewardsmith.records.arrays import Array
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import Limits
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.history_env import observing
from rewardsmith.tasks.sim.rollout import BatchActor, Trajectory, idle_action, in_first_copy, random_actor, rollouts
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.sim.vec_env import VecEnv

IDLE, RANDOM = "idle", "random"
UNTRAINED = (IDLE, RANDOM)


@dataclass(frozen=True)
class ActorContext:
    """Where a policy is to act."""

    task: TaskInfo
    limits: Limits
    stack: ExitStack
    """Closed with the actor."""
    observer: Program | None
    """The reward's code, if the policy sees what its `observation` returns."""


class PolicyActor:
    """Acts on one kind of policy file. A kind defines `act`, which is asked every `policy.action_repeat` steps."""

    standalone: ClassVar[str | None] = None
    """A module that needs only NumPy, and whose `Policy(arrays, about).act` exports and MLflow models carry."""
    batched: ClassVar[bool] = False
    """Whether `act` keeps nothing between calls, so that it can serve many episodes side by side."""
    planning_steps = 0
    """Simulator steps that it took by itself."""

    def __init__(self, policy: Policy, setting: ActorContext) -> None:
        self.policy, self.setting = policy, setting

    def begin(self, seed: int) -> None:
        """An episode starts from this seed."""

    def act(self, obs: Array) -> Array:
        """From a batch of flat observations to flat actions."""
        raise NotImplementedError

    def __call__(self, sim: Simulator, row: Array) -> Array:
        return self.act(self.observation(sim, row)[None])[0]

    def observation(self, sim: Simulator, row: Array) -> Array:
        """The policy's flat input now."""
        if observer := self.setting.observer:
            return observer.observe(row[None])[0]
        if not (names := self.policy.observed):
            return sim.observation()
        inputs = sim.spec.history.policy_inputs(names, row[None], sim.prev_action[None], np.array([sim.steps]))
        return np.concatenate([sim.observation(), *inputs], axis=None)

    def rollouts(self, env: VecEnv, seeds: Sequence[int], **options: Any) -> Iterator[Trajectory]:
        """An episode from each seed, with the `options` of `rollouts`. Unless it is `batched`, `env` needs `sims`."""
        actor: BatchActor = self._act_in_copies if self.batched else in_first_copy(self)
        at_once = env.num_envs if self.batched else 1
        for first in range(0, len(seeds), at_once):
            self.begin(seeds[first])
            some = seeds[first : first + at_once]
            yield from rollouts(env, actor, some, action_repeat=self.policy.action_repeat, **options)

    def _act_in_copies(self, env: VecEnv, copies: Array) -> Array:
        if observer := self.setting.observer:
            return self.act(observer.observe(env.states[copies]))
        return self.act(observing(env, self.setting.task, self.policy.observed).observations(copies))


@contextmanager
def load_actor(blob: str, reward: str | None, task: TaskInfo, limits: Limits, store: Store) -> Iterator[PolicyActor]:
    """The actor for a stored policy, or for `idle` or `random` in place of a blob's name.

    `reward` is the code on which the policy was trained. Only one with its own observation needs it.
    """
    policy = Policy({}, {"kind": blob, "hold": 1}) if blob in UNTRAINED else Policy(*store.get_arrays(blob))
    with ExitStack() as stack:
        observer = (
            stack.enter_context(Program(reward, task, limits))
            if reward and policy.about.get("own_observation")
            else None
        )
        yield plugins.load("policies", policy.kind)(policy, ActorContext(task, limits, stack, observer))


def learned(policy: Policy) -> bool:
    """False for a planner."""
    return plugins.traits("policies", policy.kind).learns


def standalone(policy: Policy) -> str | None:
    """The module that acts on it without rewardsmith. None if its kind cannot be exported."""
    return plugins.load("policies", policy.kind).standalone if policy.kind in plugins.names("policies") else None


class IdleActor(PolicyActor):
    """Always takes the allowed action that is nearest to zero."""

    batched = True

    def act(self, obs: Array) -> Array:
        return np.tile(idle_action(self.setting.task.action), (len(obs), 1))


class RandomActor(PolicyActor):
    """Draws each action uniformly. Equal episode seeds give equal actions."""

    def begin(self, seed: int) -> None:
        self._draw = random_actor(self.setting.task.action, np.random.default_rng([seed, 7]))

    def __call__(self, sim: Simulator, row: Array) -> Array:
        return self._draw(sim, row)


class MlpActor(PolicyActor):
    """Acts on the multilayer perceptron that the built-in learners leave."""

    standalone = "rewardsmith.records.policy"
    batched = True

    def __init__(self, policy: Policy, setting: ActorContext) -> None:
        super().__init__(policy, setting)
        try:
            policy.check()
        except ValueError as error:
            raise SetupError(f"The learner left a policy that cannot be used. {error}") from None

    def act(self, obs: Array) -> Array:
        return self.policy.act(obs)


def blended(trained: Policy, fresh: Policy, share: float) -> Policy:
    """`share` of the trained actor's weights and the rest of the fresh one's, behind the trained normaliser."""
    actor = {
        name: share * array + (1 - share) * fresh.arrays[name]
        for name, array in trained.arrays.items()
        if name.startswith("actor.")
    }
    return Policy({**trained.arrays, **actor}, trained.about)
