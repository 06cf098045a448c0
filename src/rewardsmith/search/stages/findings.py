"""Gathers what a diagnosis needs: the scoring episodes, the reward, and where roles are missing an idle policy."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from rewardsmith.errors import RewardFault
from rewardsmith.evaluate.diagnose.behaviour import Trial, findings, is_healthy
from rewardsmith.records.evaluation import Finding, Rollouts
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import REFERENCE, TrainJob, TrainResult
from rewardsmith.rewards.source import open_reward
from rewardsmith.search.execution.jobs import rollout_job, score_all
from rewardsmith.search.execution.resources import Resources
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
    idle = _idle(task, resources) if failing and not (Roles.of(task) and task.measure == "success") else None
    found = {}
    for id in failing:
        job, result, rollouts = trained[id]
        code = result.combination.code if result.combination else job.reward
        with suppress(RewardFault), open_reward(code, task, job.limits) as reward:
            found[id] = tuple(findings(trial(rollouts), result, reward, task, trial(idle) if idle else None))
    return found, idle.env_steps if idle else 0


def _idle(task: TaskInfo, resources: Resources) -> Rollouts | None:
    """A network of zeros: the action nearest to 0 or, among choices, the first."""
    action, size = task.action, task.observation_size
    low = np.array([-np.inf if bound is None else bound for bound in action.low])
    high = np.array([np.inf if bound is None else bound for bound in action.high])
    outputs = action.size if action.kind == "box" else int((high - low + 1).sum())
    arrays = {
        "actor.0.weight": np.zeros((size, outputs)),
        "actor.0.bias": np.zeros(outputs),
        "action_low": low,
        "action_high": high,
    }
    arrays |= {
        "obs_mean": np.zeros(size),
        "obs_std": np.ones(size),
        "action_shift": np.zeros(1),
        "action_scale": np.ones(1),
    }
    about = {"hold": 8, "layers": 1, "obs_clip": 1.0, "action_kind": action.kind}
    job = TrainJob(task=task.ref, reward=REFERENCE, steps=1, seed=0)
    scoring = rollout_job(job, resources.store.put_arrays(arrays, about), 0, IDLE_EPISODES, "probe")
    [outcome] = score_all({"idle": scoring}, task, resources).values()
    return outcome if isinstance(outcome, Rollouts) else None
