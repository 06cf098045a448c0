"""Epsilon-greedy tabular Q-learning (Watkins, 1989), for any number of agents in one array.

It steps the task's table, not its environment. An agent's life depends on its own job alone, never on who
learns beside it.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
from pydantic.dataclasses import dataclass as typed

from rewardsmith.config.settings import Settings
from rewardsmith.errors import Unsupported
from rewardsmith.methods.optimal_reward_search.table import TransitionTable, table_problem, tabulate
from rewardsmith.records.arrays import Array
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import SPARSE, TrainJob
from rewardsmith.rewards.source import RewardSource
from rewardsmith.tasks.scoring import Ending
from rewardsmith.tasks.sim.start import with_simulator
from rewardsmith.train.environments import Environments
from rewardsmith.train.episode_logger import EpisodeLogger
from rewardsmith.train.learners.options import TYPED, LearnerOptions, Share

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
