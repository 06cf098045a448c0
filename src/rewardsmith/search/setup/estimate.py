"""What a search will cost, before it starts."""

import os
from dataclasses import dataclass
from math import ceil

from rewardsmith.config.settings import Settings
from rewardsmith.evaluate.sweep import GRIDS
from rewardsmith.generate.writer import CRITICS
from rewardsmith.records.task import TaskInfo
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.describe import describe
from rewardsmith.train.learners.mpc import steps_per_step
from rewardsmith.train.schedulers.race import race_cost, race_episodes

USUAL_STEPS_PER_S = 4000.0
"""Of one worker. `check` measures the task's own."""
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


def _trainings(s: Settings, size: int, first: bool) -> float:
    """What a round of `size` candidates costs, in whole trainings."""
    by_planner = {"race": race_cost(size), "blend": size * (1 / 6 if first else 0.9) + 5 / 6, "shared_replay": 1.0}
    return by_planner.get(s.train.planner, size)


def estimate(s: Settings, task: TaskInfo | None = None, steps_per_s: float = USUAL_STEPS_PER_S) -> Estimate:
    task = task or describe(s.task, Store.default())
    sizes = [s.candidates_in(round) for round in range(1, s.search.rounds + 1)]
    trained = sizes
    if s.verify.screen == "alignment":
        trained = [min(size, max(2, ceil(size * s.verify.keep_share))) for size in sizes]
    shares = [_trainings(s, size, first=not done and not s.search.after) for done, size in enumerate(trained)]
    env_steps = round(sum(shares) * round(s.train.steps * s.train.probe_share))
    if s.train.planner == "race":
        env_steps += sum(map(race_episodes, trained)) * task.episode_steps
    retrainings = s.report.confirm_seeds * (3 if s.report.baselines else 1) if task.measure else 1
    episodes = sum(trained) * s.evaluate.episodes + retrainings * s.report.episodes
    if extra := s.report.randomisations:
        retrainings += extra
        episodes += sum(map(len, GRIDS.values())) * s.evaluate.episodes
        episodes += (2 * extra + s.report.confirm_seeds) * s.report.episodes
    episodes *= steps_per_step(s.train.profile) if s.train.learner == "mpc" else 1
    total = (
        env_steps + (retrainings + s.report.audit) * (s.report.steps or s.train.steps) + episodes * task.episode_steps
    )

    bills: list[tuple[int, int]] = []  # (calls, tokens of each)
    frames = s.judge.frames * FRAME_TOKENS + PROMPT_TOKENS + REPLY_TOKENS
    if s.reads_prompts:
        for done, size in enumerate(sizes):
            turns = 0 if s.select.strategy == "independent" else min(done, s.generate.history)
            asked = size - (
                round(size * s.generate.splice_share) if done else len(s.search.start_from) + bool(s.search.after)
            )
            asked -= size * 3 // 5 if done and s.select.strategy == "elites" else 0
            asked *= 1 + s.generate.reward_api
            bills.append((asked, PROMPT_TOKENS + turns * TURN_TOKENS + REPLY_TOKENS))
            parents = min(turns, 1) * (1 if s.select.strategy == "greedy" else size)
            bills.append((parents * s.feedback.summarise, TURN_TOKENS + REPLY_TOKENS))
            bills.append((parents * s.feedback.review, frames))
        bills.append((s.report.randomisations, PROMPT_TOKENS + REPLY_TOKENS))
        bills.append((CRITICS * (s.verify.refit and len(sizes) > 1), PROMPT_TOKENS + REPLY_TOKENS))
    if s.evaluate.fitness == "subtasks" or (s.feedback.subtasks and s.reads_prompts):
        bills.append((sum(trained) * s.judge.rollouts * (1 if s.judge.is_person else s.judge.repeats), frames))
        bills.append((1 + len(sizes), PROMPT_TOKENS + REPLY_TOKENS))
    if s.evaluate.fitness == "preferences":
        bills.append((sum(size * (size + 1) for size in trained), 2 * frames))
    # A table is stepped far faster than a simulator, and in lockstep the candidates cost little but their scoring.
    slow = total if s.train.learner != "q-learning" else (total - env_steps * (s.train.planner == "lockstep")) / 6
    return Estimate(
        env_steps=env_steps,
        total_steps=total,
        model_calls=sum(calls for calls, _ in bills),
        tokens=sum(calls * tokens for calls, tokens in bills),
        minutes=slow / steps_per_s / min(s.workers or os.cpu_count() or 1, max(*trained, retrainings)) / 60,
    )
