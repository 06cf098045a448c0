"""The planner for large sweeps: hundreds of Q-learning agents take each step together.

Every result is the one that the same job gets alone.
"""

from collections.abc import Mapping
from contextlib import ExitStack

from rewardsmith.errors import RewardFault
from rewardsmith.methods.optimal_reward_search.q_learning import QOptions, TabularAgent, TabularAgents, tabulate_reward
from rewardsmith.methods.optimal_reward_search.table import TransitionTable, tabulate
from rewardsmith.records.plans import TrainPlan
from rewardsmith.records.policy import Policy
from rewardsmith.records.state import SearchState
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import Trainings, TrainJob, TrainResult
from rewardsmith.rewards.source import RewardSource, is_code
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.tasks.scoring import Scorer
from rewardsmith.tasks.sim.start import with_simulator
from rewardsmith.train.checkpoints import Checkpoint, keep
from rewardsmith.train.episode_logger import EpisodeLogger
from rewardsmith.train.job import POINTS
from rewardsmith.train.schedulers.scheduler import Group, JobRunner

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
