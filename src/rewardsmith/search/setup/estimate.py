"""What a search will cost, before it starts."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

from rewardsmith import plugins
from rewardsmith.config.settings import Settings
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import REFERENCE, TrainJob
from rewardsmith.search.setup.fit import fitted
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.describe import describe, description
from rewardsmith.train.checkpoints import CHECKPOINTS, EPISODES
from rewardsmith.train.keys import options_of
from rewardsmith.train.schedulers.scheduler import CostEstimate

START_S, JOB_S = 8.0, 0.5
"""For starting, the report and MLflow; and for each policy, beside its steps."""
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
    if_easy: "Estimate | None" = None
    """Where the budget follows the task, the figures above are its limit, and these an easy task's."""

    def __str__(self) -> str:
        calls = f"{self.model_calls:,} model calls, {self.tokens:,} tokens" if self.model_calls else "no model calls"
        if easy := self.if_easy:
            least = f"an easy task about {easy.total_steps:,} and {ceil(easy.minutes)} min"
            return f"Estimate: up to {self.total_steps:,} simulator steps, {calls}, {ceil(self.minutes)} min; {least}."
        return f"Estimate: {self.total_steps:,} simulator steps, {calls}, {ceil(self.minutes)} min."


def estimate(s: Settings, task: TaskInfo | None = None, steps_per_s: float | None = None) -> Estimate:
    """`steps_per_s` is one worker's rate of training, if that was measured."""
    task = task or describe(s.task, Store.default())
    s, _ = fitted(s, task, Store.default())
    whole = _estimate(s, task, steps_per_s)
    if not s.train.max_steps:
        return whole
    # An easy task is solved by a race's first cut, a sixth of the way, and every later training stops there too.
    rounds = 1 if s.search.stop_when_solved else s.search.rounds
    easy = s.with_train(steps=ceil(s.train.steps / 6), max_steps=None, planner="single")
    easy = easy.model_copy(update={"search": s.search.model_copy(update={"rounds": rounds})})
    return replace(whole, if_easy=_estimate(easy, task, steps_per_s))


def _estimate(s: Settings, task: TaskInfo, steps_per_s: float | None) -> Estimate:
    sizes = [s.candidates_in(round) for round in range(1, s.search.rounds + 1)]
    trained = sizes
    if s.verify.screen == "alignment":
        trained = [min(size, max(2, ceil(size * s.verify.keep_share))) for size in sizes]
    costing = getattr(
        plugins.load("planners", s.train.planner), "estimate", lambda train, size, inherits: CostEstimate(size)
    )
    efforts = [costing(s.train, size, bool(done or s.search.after)) for done, size in enumerate(trained)]
    env_steps = round(sum(effort.trainings for effort in efforts) * round(s.train.steps * s.train.probe_share))
    env_steps *= s.train.seeds
    env_steps += sum(effort.episodes for effort in efforts) * task.episode_steps
    retrainings = s.report.confirm_seeds * (3 if s.report.baselines else 1) if task.measure else 1
    episodes = sum(trained) * s.train.seeds * s.evaluate.episodes + retrainings * s.report.episodes
    if s.train.checkpoint == "peak_evaluation":
        trainings = sum(effort.trainings for effort in efforts) * s.train.seeds + retrainings
        episodes += round(trainings * CHECKPOINTS * EPISODES)
    if s.report.randomisations:
        retrainings += s.report.randomisations
        episodes += plugins.load("hooks", "report.randomisations").scoring_episodes(s)
    options = options_of(TrainJob.of(s.train, task.ref, REFERENCE, 0), task)
    episodes *= options.steps_per_step
    full_trainings = retrainings + 1 if s.report.audit else retrainings
    total = env_steps + full_trainings * (s.report.steps or s.train.steps) + episodes * task.episode_steps + SETUP_STEPS

    bills = [*_model_bills(s, sizes), *_judge_bills(s, sizes, trained)]
    # A table is stepped far faster than a simulator, and in lockstep the candidates cost little but their scoring.
    together = "tabular" in s.traits("train.planner").learner_needs
    slow = (total - env_steps if together else total) / (6 if s.traits("train.learner").tabular else 1)
    simulating = 1 / description(task.ref.name, Store.default()).steps_per_s
    learning = 1 / steps_per_s - simulating if steps_per_s else options.seconds_per_step
    seconds = slow * simulating + max(0, slow - episodes * task.episode_steps) * learning
    seconds += JOB_S * (retrainings if together else retrainings + sum(trained))
    return Estimate(
        env_steps=env_steps,
        total_steps=total,
        model_calls=sum(calls for calls, _ in bills),
        tokens=sum(calls * tokens for calls, tokens in bills),
        minutes=(START_S + seconds / min(s.workers or os.cpu_count() or 1, max(*trained, retrainings))) / 60,
    )


def _model_bills(s: Settings, sizes: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The calls that writing rewards takes, as (calls, tokens of each). `sizes` holds each round's candidates."""
    if not s.reads_prompts:
        return
    strategy = s.traits("select.strategy")
    calls_per_reward = 2 if s.generate.reward_api else 1
    for done, size in enumerate(sizes):
        since_restart = done % (s.search.restart_every or len(sizes))
        turns = min(since_restart, s.generate.history) if strategy.has_parents else 0
        if done:
            ready = round(size * s.generate.splice_share) + int(size * strategy.kept_share)
        else:
            ready = len(s.search.start_from) + (1 if s.search.after else 0)
        yield (size - ready) * calls_per_reward, PROMPT_TOKENS + turns * TURN_TOKENS + REPLY_TOKENS
        if not turns:
            continue
        parents = 1 if strategy.single_chain else size
        if s.feedback.summarise:
            yield parents, TURN_TOKENS + REPLY_TOKENS
        if s.generate.redescribe:
            yield parents, TURN_TOKENS + REPLY_TOKENS
        if s.feedback.review:
            yield parents, _episode_tokens(s)
    yield s.report.randomisations, PROMPT_TOKENS + REPLY_TOKENS
    if s.verify.refit and len(sizes) > 1:
        yield plugins.load("hooks", "verify.refit").CRITICS, PROMPT_TOKENS + REPLY_TOKENS


def _judge_bills(s: Settings, sizes: Sequence[int], trained: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The calls that rating policies takes, as (calls, tokens of each). `trained` counts each round's policies."""
    evaluator = s.traits("evaluate.fitness")
    if evaluator.scores_subtasks or (s.feedback.subtasks and s.reads_prompts):
        repeats = 1 if s.judge.is_person else s.judge.repeats
        yield sum(trained) * s.judge.rollouts * repeats, _episode_tokens(s)
        yield 1 + len(sizes), PROMPT_TOKENS + REPLY_TOKENS
    if evaluator.compares_pairs:
        yield sum(size * (size + 1) for size in trained), 2 * _episode_tokens(s)


def _episode_tokens(s: Settings) -> int:
    """The tokens of one question to the judge about one episode."""
    return s.judge.frames * FRAME_TOKENS + PROMPT_TOKENS + REPLY_TOKENS
