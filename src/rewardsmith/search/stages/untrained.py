"""Scores an idle and a random policy on the task, to show how much of a score takes no learning."""

from rewardsmith.evaluate.benchmark import RolloutJob
from rewardsmith.policies.actor import UNTRAINED
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.task import TaskInfo
from rewardsmith.search.execution.jobs import score_all
from rewardsmith.search.execution.resources import Resources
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
