"""Gathers what a diagnosis needs: the scoring episodes, the reward, and where roles are missing an idle policy."""

from collections.abc import Mapping
from contextlib import suppress

from rewardsmith.errors import RewardFault
from rewardsmith.evaluate.diagnose.behaviour import Trial, findings, is_healthy
from rewardsmith.policies.actor import IDLE
from rewardsmith.records.evaluation import Finding, Rollouts
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob, TrainResult
from rewardsmith.rewards.source import open_reward
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.stages.untrained import untrained_rollout
from rewardsmith.tasks.handling import Roles

MOST_DIAGNOSED = 50
IDLE_EPISODES = 3


def diagnose_all(
    trained: Mapping[str, tuple[TrainJob, TrainResult, Rollouts]], task: TaskInfo, resources: Resources
) -> tuple[dict[str, tuple[Finding, ...]], int]:
    """The findings on each failing policy, and the steps taken for them. In a sweep only the best are looked at."""

    def trial(rollouts: Rollouts) -> Trial:
        assert rollouts.benchmark
        return Trial(resources.store.get_episodes(rollouts.episodes), rollouts.benchmark)

    scores = {
        id: r.benchmark.score for id, (*_, r) in trained.items() if r.benchmark and not is_healthy(r.benchmark, task)
    }
    failing = sorted(scores, key=lambda id: -scores[id])[:MOST_DIAGNOSED]
    idle = None
    if failing and not (Roles.of(task) and task.measure == "success"):
        idle = untrained_rollout(IDLE, IDLE_EPISODES, task, resources)
    found = {}
    for id in failing:
        job, result, rollouts = trained[id]
        code = result.combination.code if result.combination else job.reward
        with suppress(RewardFault), open_reward(code, task, job.limits) as reward:
            found[id] = tuple(findings(trial(rollouts), result, reward, task, trial(idle) if idle else None))
    return found, idle.env_steps if idle else 0
