"""Reads a tabular task's transition table, as Gymnasium's toy-text environments keep it, into arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium import Wrapper, spaces, wrappers

from rewardsmith.records.arrays import Array, ScoredSteps, Transitions
from rewardsmith.tasks.sim.simulator import Simulator


@dataclass(frozen=True)
class TransitionTable(ScoredSteps):
    """Outcome k of action a in state s is entry (s * actions + a) * branches + k of each flat array."""

    states: int
    actions: int
    branches: int
    episode_steps: int
    starts: Array
    """The cumulative probability of each state at the start."""
    chances: Array
    """The cumulative probability of each outcome, as (states * actions, branches)."""
    successors: Array
    terminated: Array

    @cached_property
    def possible_starts(self) -> Array:
        return np.flatnonzero(np.diff(self.starts, prepend=0.0) > 0)


def table_problem(sim: Simulator) -> str | None:
    """Why the task has no table, as the end of a sentence about it."""
    env, task = getattr(sim, "env", None), sim.task
    both = (env.observation_space, env.action_space) if env else (None,)
    if not (env and all(isinstance(space, spaces.Discrete) and space.start == 0 for space in both)):
        return "does not have one Discrete observation and one Discrete action"
    if not all(hasattr(env.unwrapped, name) for name in ("P", "initial_state_distrib", "s")):
        return "does not keep `P`, `initial_state_distrib` and `s`, as Gymnasium's toy-text worlds do"
    while isinstance(env, Wrapper):
        if not isinstance(env, wrappers.TimeLimit | wrappers.OrderEnforcing | wrappers.PassiveEnvChecker):
            return f"is wrapped in {type(env).__name__}, which its table knows nothing of"
        env = env.env
    if isinstance(task.success, str) or any(field.info for field in task.fields.values()):
        return "reads `info`, which a table does not hold"
    return None


def tabulate(sim: Simulator) -> TransitionTable:
    """Every transition with its scores. `table_problem` must be None, and the simulator needs a reset afterwards."""
    env = sim.env.unwrapped
    states, actions = int(env.observation_space.n), int(env.action_space.n)
    rows = []
    for state in range(states):
        env.s = state
        rows.append(np.concatenate([field.read(state, {}, env) for field in sim.task.fields.values()], axis=None))
    listed = [list(env.P[state][action]) for state in range(states) for action in range(actions)]
    branches = max(map(len, listed))
    padded = np.array([some + [(0, *some[-1][1:])] * (branches - len(some)) for some in listed], dtype=np.float64)
    chances, successors, reference, terminated = padded.reshape(-1, 4).T
    left, action = np.divmod(np.arange(len(successors)) // branches, actions)
    before, after = np.array(rows)[left], np.array(rows)[successors.astype(int)]
    scores = sim.spec.step_score(after, np.stack([reference, np.zeros_like(reference)], axis=1))
    return TransitionTable(
        states=states,
        actions=actions,
        branches=branches,
        episode_steps=sim.episode_steps,
        starts=np.cumsum(env.initial_state_distrib),
        chances=chances.reshape(-1, branches).cumsum(axis=1),
        successors=successors.astype(np.intp),
        terminated=terminated.astype(bool),
        reference=reference.copy(),
        step_score=scores,
        sparse=scores,
        transitions=Transitions(before, action[:, None].astype(np.float64), after),
    )
