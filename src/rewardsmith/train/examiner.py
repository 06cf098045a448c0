"""Tries a training's checkpoints on separate episodes, without the noise and the mixed policies of its own."""

from contextlib import ExitStack, closing
from statistics import fmean

from rewardsmith import plugins
from rewardsmith.policies.actor import ActorContext
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.rewards.source import RewardSource
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.scoring import Scorer
from rewardsmith.tasks.sim.rollout import rollout
from rewardsmith.tasks.sim.start import make_simulator
from rewardsmith.train.environments import EVALUATION_SEEDS

CHECKPOINTS = 20
EPISODES = 3


class CheckpointEvaluator:
    def __init__(self, job: TrainJob, info: TaskInfo, reward: RewardSource, stack: ExitStack) -> None:
        self._job, self._info, self._reward = job, info, reward
        self._sim = stack.enter_context(closing(make_simulator(load_task(job.task.name))))

    def own_return(self, policy: Policy) -> tuple[float, int]:
        """Under the reward being trained on, and the steps that it took to learn. The starts are always the same."""
        job, reward = self._job, self._reward
        first = EVALUATION_SEEDS + 3 * 2**28 + job.seed % 2**27  # Apart from those of selection and confirmation.
        with ExitStack() as stack:
            setting = ActorContext(self._info, job.limits, stack, reward.program if job.own_observation else None)
            actor, played = plugins.load("policies", policy.kind)(policy, setting), []
            for seed in range(first, first + EPISODES):
                actor.begin(seed)
                played.append(
                    rollout(self._sim, actor, seed, action_repeat=policy.action_repeat, scorer=Scorer.of(self._info))
                )
        steps = sum(len(each.episode) for each in played) + actor.planning_steps
        return fmean(reward.total(each).sum() for each in played), steps
