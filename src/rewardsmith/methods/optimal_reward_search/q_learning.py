"""Tabular Q-learning (Watkins, 1989) on a task's transition table, and the `lockstep` scheduler, which steps hundreds
of such agents in one array.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np
from gymnasium import Wrapper, spaces, wrappers
from pydantic.dataclasses import dataclass as typed

from rewardsmith.config.settings import Settings
from rewardsmith.errors import RewardFault, Unsupported
from rewardsmith.records.arrays import Array, ScoredSteps, Transitions, history_rows
from rewardsmith.records.plans import TrainPlan
from rewardsmith.records.policy import Policy
from rewardsmith.records.state import SearchState
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import SPARSE, Trainings, TrainJob, TrainResult
from rewardsmith.rewards.source import RewardSource, is_code
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.tasks.scoring import Ending, Scorer
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.sim.start import with_simulator
from rewardsmith.train.checkpoints import Checkpoint, keep
from rewardsmith.train.environments import Environments
from rewardsmith.train.episode_logger import EpisodeLogger
from rewardsmith.train.job import POINTS
from rewardsmith.train.learners.options import TYPED, LearnerOptions, Share
from rewardsmith.train.schedulers.scheduler import Group, JobRunner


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
    if sim.spec.history.is_needed:
        return "has requirements, running fields or a score that reads history, which a table does not hold"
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


INITIAL_Q = 0.001
LONGEST_STRETCH = 2500
AVERAGED = 3
"""A policy takes the mean of the table after this many stretches. Frozen as it is, a table often prefers
standing still somewhere by a hair, which the living agent would unlearn within a few steps."""


@typed(frozen=True, config=TYPED)
class QOptions(LearnerOptions):
    alpha: Share = 0.1
    """The learning rate."""
    epsilon: Share = 0.1
    """The chance of a random action."""


@dataclass(frozen=True)
class TabularAgent:
    job: TrainJob
    options: QOptions
    components: Mapping[str, Array]
    """As `tabulate_reward` gives them."""
    logger: EpisodeLogger
    start: Policy | None = None


def tabulate_reward(table: TransitionTable, reward: RewardSource) -> dict[str, Array]:
    """The components at each entry of the table. If they depend on the start, for each possible start in turn."""
    if reward.program and reward.program.reads_history:
        if name := next((name for name in reward.program.reads_history if name != "terminated"), None):
            raise RewardFault(
                "signature", f"A table's states do not hold `{name}`. Read fields, or use another learner."
            )
        unknown = np.zeros(len(table.terminated))
        history = history_rows(unknown, unknown, table.terminated)
        table = replace(table, transitions=replace(table.transitions, history=history))
    if not reward.reads_start:
        return reward.components(table)
    moves, each = table.transitions, []
    for state in table.possible_starts:
        start = np.broadcast_to(moves.state[state * table.actions * table.branches], moves.state.shape)
        each.append(reward.components(replace(table, transitions=replace(moves, start=start))))
    return {name: np.concatenate([parts[name] for parts in each]) for name in each[0]}


class TabularAgents:
    """The agents' jobs must have equal `steps` and `gamma`."""

    def __init__(self, table: TransitionTable, agents: Sequence[TabularAgent]) -> None:
        self.table, self.agents, self.env_steps = table, agents, 0
        self.rngs = [np.random.default_rng([agent.job.seed, 2]) for agent in agents]
        self.alpha, self.epsilon = np.array([(agent.options.alpha, agent.options.epsilon) for agent in agents]).T.copy()
        totals = [np.sum(list(agent.components.values()), axis=0) for agent in agents]
        self.rewards, self.first_entry = np.concatenate(totals), np.cumsum([0, *map(len, totals[:-1])])
        self.reads_start = np.array([len(total) > len(table.successors) for total in totals])
        self.q = np.array([rng.uniform(-INITIAL_Q, INITIAL_Q, (table.states, table.actions)) for rng in self.rngs])
        for q, agent in zip(self.q, agents, strict=True):
            if agent.start:
                q[:] = agent.start.arrays["actor.0.weight"]
        self.state = self._starts(np.array([rng.random() for rng in self.rngs]))
        self.page = self._pages(self.state)
        self.recent: deque[Array] = deque(maxlen=AVERAGED)
        self.age = np.zeros(len(agents), dtype=int)
        # `sparse` pays a task's score only when the episode ends.
        self.deferred = np.array([a.job.reward == SPARSE and a.logger.scorer.pays_at_end for a in agents])
        self.owed = np.zeros(len(agents))

    def advance(self) -> None:
        steps = self.agents[0].job.steps
        count = min(LONGEST_STRETCH, ceil(steps / 10), steps - self.env_steps)
        entries, ended = self._live(count)
        self.env_steps += count
        self.recent.append(self.q.copy())
        copies = np.zeros(count, dtype=int)
        for agent, entry, over, deferred in zip(self.agents, entries.T, ended.T, self.deferred, strict=True):
            step_score, components = (
                self.table.step_score[entry % len(self.table.successors)],
                {name: part[entry] for name, part in agent.components.items()},
            )
            terminated = self.table.terminated[entry % len(self.table.successors)]
            endings = np.where(terminated, Ending.TERMINATED, np.where(over, Ending.TRUNCATED, Ending.RUNNING))
            if deferred:
                components = {SPARSE: agent.logger.final_scores(step_score, copies, endings)}
            agent.logger.add(components, np.sum(list(components.values()), axis=0), step_score, copies, endings)

    def _live(self, count: int) -> tuple[Array, Array]:
        """Each step's entry in its agent's components, and whether it ended an episode, as (count, agents)."""
        table, everyone, defers = self.table, np.arange(len(self.agents)), self.deferred.any()
        explore, outcome, restart = np.stack([rng.random((3, count)) for rng in self.rngs], axis=2)
        exploring = explore < self.epsilon
        random_actions = (explore / np.maximum(self.epsilon, 1e-12) * table.actions).astype(np.intp)
        first_row, first_value, paged = everyone * table.states, everyone * table.actions, self.reads_start.any()
        rows, values, discount = (
            self.q.reshape(-1, table.actions),
            self.q.reshape(-1),
            self.agents[0].options.gamma * ~table.terminated,
        )
        summed = self.agents[0].logger.scorer.success_at != "last"
        thresholds = list(table.chances.T[:-1].copy())
        entries, ended = np.empty(explore.shape, dtype=np.intp), np.empty(explore.shape, dtype=bool)

        for t in range(count):
            row = first_row + self.state
            action = np.where(exploring[t], random_actions[t], rows.take(row, axis=0).argmax(axis=1))
            pair = self.state * table.actions + action
            entry = pair * table.branches
            for threshold in thresholds:
                entry += outcome[t] >= threshold[pair]
            self.state = table.successors[entry]
            self.age += 1
            over = table.terminated[entry] | (self.age == table.episode_steps)
            entries[t] = entry + self.page if paged else entry
            reward = self.rewards.take(self.first_entry + entries[t])
            if defers:
                self.owed = self.owed * summed + reward
                reward = np.where(self.deferred, self.owed * over, reward)
                self.owed *= ~over

            onward = rows.take(first_row + self.state, axis=0)
            # Several times faster than `max` along so short an axis.
            best = onward.take(first_value + onward.argmax(axis=1))
            taken = row * table.actions + action
            old = values[taken]
            values[taken] = old + self.alpha * (reward + discount[entry] * best - old)

            ended[t] = over
            if np.count_nonzero(over):
                self.state = np.where(over, self._starts(restart[t]), self.state)
                self.age[over] = 0
                if paged:
                    self.page = np.where(over, self._pages(self.state), self.page)
        return entries, ended

    def _pages(self, starts: Array) -> Array:
        """Where the rewards of an episode with each start begin, among its agent's own."""
        return self.reads_start * self.table.possible_starts.searchsorted(starts) * len(self.table.successors)

    def _starts(self, draws: Array) -> Array:
        return self.table.starts.searchsorted(draws * self.table.starts[-1], side="right")

    def policy(self, index: int) -> Policy:
        """One linear layer on the one-hot observation, whose weights are the Q-values."""
        states, actions = self.table.states, self.table.actions
        arrays = {
            "actor.0.weight": np.mean([q[index] for q in self.recent], axis=0),
            "actor.0.bias": np.zeros(actions),
            "obs_mean": np.zeros(states),
            "obs_std": np.ones(states),
            "action_low": np.zeros(1),
            "action_high": np.array([actions - 1.0]),
        }
        about = {"hold": 1, "layers": 1, "obs_clip": 1.0, "action_kind": "discrete", "action_shape": ()}
        return Policy(arrays, about | {"own_observation": False})


class QLearning:
    Options = QOptions

    @staticmethod
    def check(settings: Settings, task: TaskInfo) -> None:
        if problem := with_simulator(task.ref.name, table_problem):
            fix = "Set task=gridworld/hungry-thirsty, or give a task file on a world such as FrozenLake."
            raise Unsupported("train.learner=q-learning needs a table of states", problem, fix)

    def __init__(self, environments: Environments, job: TrainJob, options: QOptions, start: Policy | None) -> None:
        self.envs, table = environments, tabulate(environments.sims[0])
        reward = tabulate_reward(table, environments.reward)
        self.tabular = TabularAgents(table, [TabularAgent(job, options, reward, environments.logger, start)])

    def advance(self) -> None:
        self.tabular.advance()
        self.envs.counter.steps["training"] = self.tabular.env_steps

    def policy(self) -> Policy:
        return self.tabular.policy(0)


GROUP = 512
"""Agents in one worker."""


class Lockstep:
    def __init__(self, plan: TrainPlan) -> None:
        pass

    def train(
        self,
        jobs: Mapping[str, TrainJob],
        parents: Mapping[str, tuple[str, ...]],
        state: SearchState,
        runner: JobRunner,
    ) -> Trainings:
        pairs = list(jobs.items())
        parts = [dict(pairs[first : first + GROUP]) for first in range(0, len(pairs), GROUP)]
        results = runner.train_groups(
            train_together, [Group(part, sum(job.steps for job in part.values())) for part in parts]
        )
        return Trainings(jobs=dict(jobs), results={id: results[id] for id in jobs})


def train_together(jobs: Mapping[str, TrainJob], info: TaskInfo, store: Store) -> dict[str, TrainResult]:
    """The jobs must have equal `steps`."""
    table = with_simulator(info.ref.name, tabulate)
    agents, results = _agents(jobs, table, info, store)
    if agents:
        results |= zip(agents, _live(TabularAgents(table, list(agents.values())), store), strict=True)
    return results


def _agents(
    jobs: Mapping[str, TrainJob], table: TransitionTable, info: TaskInfo, store: Store
) -> tuple[dict[str, TabularAgent], dict[str, TrainResult]]:
    """Those whose reward can be tabulated, and the results of the others. One sandbox serves them all."""
    agents, broken, program = {}, {}, None
    with ExitStack() as stack:
        for id, job in jobs.items():
            coded = is_code(job.reward)
            try:
                if coded and program:
                    program.load(job.reward)
                elif coded:
                    program = stack.enter_context(Program(job.reward, info, job.limits))
                reward = tabulate_reward(table, RewardSource(job.reward, program if coded else None))
            except RewardFault as fault:
                broken[id] = TrainResult(cause=fault.cause, line=fault.line, message=fault.message)
            else:
                start = Policy(*store.get_arrays(job.start_policy)) if job.start_policy else None
                agents[id] = TabularAgent(
                    job, QOptions().changed(job.options), reward, EpisodeLogger(1, Scorer.of(info)), start
                )
    return agents, broken


def _live(tabular: TabularAgents, store: Store) -> list[TrainResult]:
    steps, passed = tabular.agents[0].job.steps, [0] * len(tabular.agents)
    kept: dict[int, Checkpoint] = {}
    while tabular.env_steps < steps:
        tabular.advance()
        due = tabular.env_steps * POINTS // steps
        for i, agent in enumerate(tabular.agents):
            if due > passed[i] and (agent.logger.has_new_episodes or tabular.env_steps == steps):
                passed[i], point = due, agent.logger.mark(tabular.env_steps)
                latest = Checkpoint(tabular.policy(i), tabular.env_steps, point.own_return, 0.0)
                kept[i] = keep(kept.get(i), latest, agent.job.checkpoint)
    return [
        TrainResult(
            env_steps=steps,
            policy=store.put_arrays(kept[i].policy.arrays, kept[i].policy.about),
            policy_env_steps=kept[i].env_steps,
            curves=agent.logger.curves(),
            task_curve=agent.logger.task_curve(),
        )
        for i, agent in enumerate(tabular.agents)
    ]
