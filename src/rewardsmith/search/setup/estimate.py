"""What a search will cost, before it starts."""

import os
from dataclasses import dataclass
from math import ceil

from rewardsmith import plugins
from rewardsmith.config.settings import Settings
from rewardsmith.evaluate.sweep import GRIDS
from rewardsmith.generate.writer import CRITICS
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import REFERENCE, TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.describe import describe
from rewardsmith.train.keys import options_of
from rewardsmith.train.schedulers.scheduler import Effort

USUAL_STEPS_PER_S = 4000.0
"""Of one worker. `check` measures the task's own."""
SETUP_STEPS = 3500
"""To describe a task and collect its coverage set."""
PROMPT_TOKENS, TURN_TOKENS, REPLY_TOKENS, FRAME_TOKENS = 700, 800, 600, 260


@dataclass(frozen=True)
class Estimate:
    """As if nothing were cached, every episode ran to its end and no reply had to be asked for again."""

    env_steps: int
    """Spent training candidates."""
    total_steps: int
    """With scoring and confirmation."""
    model_calls: int
    tokens: int
    minutes: float
    """Of simulation. Waiting for a model comes on top."""

    def __str__(self) -> str:
        calls = f"{self.model_calls:,} model calls, {self.tokens:,} tokens" if self.model_calls else "no model calls"
        return f"Estimate: {self.total_steps:,} simulator steps, {calls}, {ceil(self.minutes)} min."


def estimate(s: Settings, task: TaskInfo | None = None, steps_per_s: float = USUAL_STEPS_PER_S) -> Estimate:
    task = task or describe(s.task, Store.default())
    sizes = [s.candidates_in(round) for round in range(1, s.search.rounds + 1)]
    trained = sizes
    if s.verify.screen == "alignment":
        trained = [min(size, max(2, ceil(size * s.verify.keep_share))) for size in sizes]
    strategy, evaluator = s.traits("select.strategy"), s.traits("evaluate.fitness")
    costing = getattr(plugins.load("planners", s.train.planner), "estimate", lambda size, inherits: Effort(size))
    efforts = [costing(size, bool(done or s.search.after)) for done, size in enumerate(trained)]
    env_steps = round(sum(effort.trainings for effort in efforts) * round(s.train.steps * s.train.probe_share))
    env_steps += sum(effort.episodes for effort in efforts) * task.episode_steps
    retrainings = s.report.confirm_seeds * (3 if s.report.baselines else 1) if task.measure else 1
    episodes = sum(trained) * s.evaluate.episodes + retrainings * s.report.episodes
    if extra := s.report.randomisations:
        retrainings += extra
        episodes += sum(map(len, GRIDS.values())) * s.evaluate.episodes
        episodes += (2 * extra + s.report.confirm_seeds) * s.report.episodes
    episodes *= options_of(TrainJob.of(s.train, task.ref, REFERENCE, 0), task).steps_per_step
    total = (
        env_steps
        + (retrainings + s.report.audit) * (s.report.steps or s.train.steps)
        + episodes * task.episode_steps
        + SETUP_STEPS
    )

    bills: list[tuple[int, int]] = []  # (calls, tokens of each)
    frames = s.judge.frames * FRAME_TOKENS + PROMPT_TOKENS + REPLY_TOKENS
    if s.reads_prompts:
        for done, size in enumerate(sizes):
            turns = min(done, s.generate.history) * strategy.has_parents
            asked = size - (
                round(size * s.generate.splice_share) if done else len(s.search.start_from) + bool(s.search.after)
            )
            asked -= int(size * strategy.kept_share) if done else 0
            asked *= 1 + s.generate.reward_api
            bills.append((asked, PROMPT_TOKENS + turns * TURN_TOKENS + REPLY_TOKENS))
            parents = min(turns, 1) * (1 if strategy.single_chain else size)
            bills.append((parents * s.feedback.summarise, TURN_TOKENS + REPLY_TOKENS))
            bills.append((parents * s.feedback.review, frames))
        bills.append((s.report.randomisations, PROMPT_TOKENS + REPLY_TOKENS))
        bills.append((CRITICS * (s.verify.refit and len(sizes) > 1), PROMPT_TOKENS + REPLY_TOKENS))
    if evaluator.scores_subtasks or (s.feedback.subtasks and s.reads_prompts):
        bills.append((sum(trained) * s.judge.rollouts * (1 if s.judge.is_person else s.judge.repeats), frames))
        bills.append((1 + len(sizes), PROMPT_TOKENS + REPLY_TOKENS))
    if evaluator.compares_pairs:
        bills.append((sum(size * (size + 1) for size in trained), 2 * frames))
    # A table is stepped far faster than a simulator, and in lockstep the candidates cost little but their scoring.
    together = "tabular" in s.traits("train.planner").learner_needs
    slow = (total - env_steps * together) / (6 if s.traits("train.learner").tabular else 1)
    return Estimate(
        env_steps=env_steps,
        total_steps=total,
        model_calls=sum(calls for calls, _ in bills),
        tokens=sum(calls * tokens for calls, tokens in bills),
        minutes=slow / steps_per_s / min(s.workers or os.cpu_count() or 1, max(*trained, retrainings)) / 60,
    )
