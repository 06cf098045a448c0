"""Runs the checks of `evaluate.findings` on failing policies, after loading their episodes and rewards."""

from collections.abc import Mapping
from contextlib import suppress

from rewardsmith.errors import RewardFault
from rewardsmith.evaluate.findings import PolicyRun, ScoredEpisodes, check_policy, is_healthy
from rewardsmith.policies.actor import IDLE
from rewardsmith.records.audit import Finding
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob, TrainResult
from rewardsmith.rewards.source import open_reward
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.stages.untrained import untrained_rollout
from rewardsmith.tasks.handling import Roles

MOST_DIAGNOSED = 50
"""Of more failing policies than this, only the best are checked."""
IDLE_EPISODES = 3


def diagnose_all(
    trained: Mapping[str, tuple[TrainJob, TrainResult, Rollouts]], task: TaskInfo, resources: Resources
) -> tuple[dict[str, tuple[Finding, ...]], int]:
    """The findings on each failing policy, by id, and the simulator steps that an idle policy took for comparison."""
    failing = {
        id: rollouts.benchmark
        for id, (_, _, rollouts) in trained.items()
        if rollouts.benchmark and not is_healthy(rollouts.benchmark, task)
    }
    idle, idle_steps = None, 0
    if failing and not (Roles.of(task) and task.measure == "success"):
        idled = untrained_rollout(IDLE, IDLE_EPISODES, task, resources)
        assert idled.benchmark
        idle = ScoredEpisodes(resources.store.get_episodes(idled.episodes), idled.benchmark)
        idle_steps = idled.env_steps
    findings = {}
    for id in sorted(failing, key=lambda id: -failing[id].score)[:MOST_DIAGNOSED]:
        job, result, rollouts = trained[id]
        code = result.combination.code if result.combination else job.reward
        episodes = resources.store.get_episodes(rollouts.episodes)
        with suppress(RewardFault), open_reward(code, task, job.limits) as reward:
            findings[id] = tuple(check_policy(PolicyRun(task, episodes, failing[id], result, reward, idle)))
    return findings, idle_steps
