"""Scores an idle and a random policy, to show how much of a score takes no learning, and runs the checks of
`evaluate.findings` on failing policies.
"""

from collections.abc import Mapping
from contextlib import suppress

from rewardsmith.errors import RewardFault
from rewardsmith.evaluate.benchmark import RolloutJob
from rewardsmith.evaluate.findings import PolicyRun, ScoredEpisodes, check_policy, is_healthy
from rewardsmith.policies.actor import IDLE, UNTRAINED
from rewardsmith.records.audit import Finding
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob, TrainResult
from rewardsmith.rewards.source import open_reward
from rewardsmith.search.execution.jobs import score_all
from rewardsmith.search.execution.resources import Resources
from rewardsmith.tasks.manipulation import Roles
from rewardsmith.train.environments import EVALUATION_SEEDS

UNTRAINED_STEPS = 5000
"""Each untrained policy gets as many whole episodes as fit in these steps, but from 5 to 20."""


def untrained_rollouts(task: TaskInfo, resources: Resources) -> dict[str, Rollouts]:
    """The episodes of `idle` and `random`. They depend on the task alone. Empty if the task has no score."""
    if task.measure is None:
        return {}
    episodes = min(max(UNTRAINED_STEPS // task.episode_steps, 5), 20)
    return {name: untrained_rollout(name, episodes, task, resources) for name in UNTRAINED}


def untrained_rollout(name: str, episodes: int, task: TaskInfo, resources: Resources) -> Rollouts:
    job = RolloutJob(task=task.ref, policy=name, first_seed=EVALUATION_SEEDS, episodes=episodes)
    outcome = score_all({name: job}, task, resources)[name]
    assert isinstance(outcome, Rollouts), "No reward's code runs, so none can break."
    return outcome


MOST_DIAGNOSED = 50
"""Of more failing policies than this, only the best are checked."""
IDLE_EPISODES = 3


def check_policies(
    trained: Mapping[str, tuple[TrainJob, TrainResult, Rollouts]], task: TaskInfo, resources: Resources
) -> tuple[dict[str, tuple[Finding, ...]], int]:
    """The findings on each failing policy, by id, and the simulator steps that an idle policy took for comparison."""
    failing = {
        id: rollouts.benchmark
        for id, (_, _, rollouts) in trained.items()
        if rollouts.benchmark and not is_healthy(rollouts.benchmark, task)
    }
    idle, idle_steps = None, 0
    compares_with_idle = not task.requirements or any(benchmark.success for benchmark in failing.values())
    if failing and compares_with_idle and not (Roles.of(task) and task.measure == "success"):
        idled = untrained_rollout(IDLE, IDLE_EPISODES, task, resources)
        assert idled.benchmark
        idle = ScoredEpisodes(resources.store.get_episodes(idled.episodes), idled.benchmark)
        idle_steps = idled.env_steps
    findings = {}
    for id in sorted(failing, key=lambda id: -failing[id].score)[:MOST_DIAGNOSED]:
        job, result, rollouts = trained[id]
        episodes = resources.store.get_episodes(rollouts.episodes)
        with suppress(RewardFault), open_reward(result.final_code(job.reward), task, job.limits) as reward:
            findings[id] = tuple(check_policy(PolicyRun(task, episodes, failing[id], result, reward, idle)))
    return findings, idle_steps
