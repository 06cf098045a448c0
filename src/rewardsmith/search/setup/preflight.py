"""What is settled before anything is paid for: the learner that suits the task, an estimate of the cost, and a trial
of all that a search needs.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from statistics import fmean

from rewardsmith import plugins
from rewardsmith.config.resolve import possible_learners
from rewardsmith.config.rules import shortcomings, why_no_steering
from rewardsmith.config.settings import AUTO, PARTS, Settings
from rewardsmith.errors import InputError, SetupError, Unsupported
from rewardsmith.models.connect import probe
from rewardsmith.policies.actor import IDLE, RANDOM
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import REFERENCE, Limits, TrainJob
from rewardsmith.search.execution.jobs import rollout_job, score_all, train_all
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.stages.findings import untrained_rollouts
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.tasks.sim.describe import describe, description
from rewardsmith.tasks.sim.history_env import history_of
from rewardsmith.tasks.sim.limits import contradictions
from rewardsmith.tasks.video.render import rendering_problem
from rewardsmith.train.checkpoints import CHECKPOINTS, EPISODES
from rewardsmith.train.controller import MEASURING_EPISODES
from rewardsmith.train.keys import options_of
from rewardsmith.train.schedulers.scheduler import CostEstimate
from rewardsmith.train.steering import measurements_in
from rewardsmith.verify.check import verify_reply
from rewardsmith.verify.consent import require_consent, sandbox_layers

QUICK_SIMULATOR, MANY_STEPS = 10_000, 200_000
"""At that many steps a second SAC's updates take nine tenths of the time, and this many steps are enough for PPO."""


def fitted(settings: Settings, task: TaskInfo, store: Store) -> tuple[Settings, str]:
    """The settings with a named learner and the steps that one policy may take, and a sentence on what was picked."""
    said = ""
    if settings.train.learner == AUTO:
        settings, why = _pick(settings, task, store)
        said = f"train.learner=auto picks {settings.train.learner}: {why}."
    steer = settings.train.steer and bool(task.requirements)
    if steer and (why := why_no_steering(settings)):
        steer, said = False, f"{said} The reward's weights are not steered, because {why}.".lstrip()
    learner, limit = settings.traits("train.learner"), settings.train.max_steps
    if task.requirements:
        limit = settings.train.max_steps_with_requirements or limit
    settings = settings.with_train(steer=steer, max_steps_with_requirements=None)
    if limit and task.measure == "success" and settings.supervised and learner.has_network and learner.pausable:
        return settings.with_train(steps=limit, max_steps=limit), said
    return settings.with_train(max_steps=None), said


def _pick(settings: Settings, task: TaskInfo, store: Store) -> tuple[Settings, str]:
    frugal, *others = possible_learners(settings)
    if not others:
        return frugal, "train.options or another setting allows no other"
    try:
        plugins.load("learners", frugal.train.learner).check(frugal, task)
    except InputError:
        if task.action.kind != "box":
            return others[0], "the actions are discrete"
        if None in (*task.action.low, *task.action.high):
            return others[0], "the actions are unbounded"
        return others[0], "the budget ends before SAC's first update"
    speed = description(task.ref.name, store).steps_per_s
    steps = settings.train.max_steps or settings.train.steps
    if speed > QUICK_SIMULATOR and steps >= MANY_STEPS and not task.having("object") and not task.requirements:
        why = f"the simulator takes {speed:,.0f} steps a second, so many steps are cheaper than many updates"
        return others[0], why
    why = f"the actions are continuous, and it needs the fewest steps. The simulator runs {speed:,.0f} steps a second"
    return frugal, why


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
        cost = f"{self.total_steps:,} simulator steps, {calls}, {ceil(self.minutes)} min"
        if easy := self.if_easy:
            return (
                f"Estimate: about {easy.total_steps:,} simulator steps and {ceil(easy.minutes)} min if the task is "
                f"easy, since training stops once it is solved. If it is never solved, the limit is {cost}. "
                "Lower train.max_steps to spend less."
            )
        return f"Estimate: {cost}."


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
    retrainings += sum(count(s, task) for count in plugins.hook_functions(s.hooks, "retrainings"))
    episodes = sum(trained) * s.train.seeds * s.evaluate.episodes + retrainings * s.report.episodes
    if s.train.checkpoint == "peak_evaluation":
        trainings = sum(effort.trainings for effort in efforts) * s.train.seeds + retrainings
        episodes += round(trainings * CHECKPOINTS * EPISODES)
    if task.requirements:
        trainings = sum(effort.trainings for effort in efforts) * s.train.seeds + retrainings
        episodes += round(trainings * measurements_in(s.train.steps) * MEASURING_EPISODES)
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


log = logging.getLogger(__name__)

TRIAL_STEPS = 2048
EASY = 0.5
"""A success rate that no untrained policy should reach."""


@dataclass(frozen=True)
class Preflight:
    findings: dict[str, str]
    """What was seen of the environment, fields, sandbox, learner, rendering, model and judge."""
    estimate: Estimate


def refuse_unsupported(settings: Settings, task: TaskInfo) -> None:
    """Lets each chosen part that has a `check(settings, task)` refuse the task, before any work."""
    parts = [plugins.load(group, settings.part(key)) for key, group in reversed(PARTS.items())]
    parts += [plugins.load("hooks", name) for name in settings.hooks]
    try:
        for check in (part.check for part in parts if hasattr(part, "check")):
            check(settings, task)
    except Unsupported as refusal:
        raise InputError(f"These settings cannot run on {task.ref.name}: {refusal}") from None


def refuse_unfit(settings: Settings, task: TaskInfo) -> None:
    require_consent(settings)
    refuse_unsupported(settings, task)
    if task.measure is None and settings.supervised:
        raise InputError(
            f"{task.ref.name} has neither a success test nor a score, and {settings.method} needs one for "
            f"{', '.join(settings.task_score_readers)}. Give the Task `success=` or `score=`, or use a judged "
            "method (era-u, rda or gran-turismo) with judge.name set."
        )


def _refuse_contradictions(task: TaskInfo, store: Store) -> None:
    if len(task.requirements) < 2:
        return
    for sentence, is_certain in contradictions(task, history_of(task), sample(task.ref.name, store)):
        if is_certain:
            raise InputError(f"{task.ref.name}: {sentence} No episode can meet both. Loosen or remove one.")
        log.warning("%s If they always do, no episode can meet both. Loosen or remove one.", sentence)


def try_untrained(settings: Settings, task: TaskInfo, resources: Resources) -> str:
    """A sentence on how an idle and a random policy score. Empty if the task has no score.

    Raises InputError if the success test passes a policy that does nothing, and would so pass any reward.
    The same holds for requirements, and for two of them that contradict each other.
    """
    _refuse_contradictions(task, resources.store)
    scores = {name: each.benchmark for name, each in untrained_rollouts(task, resources).items() if each.benchmark}
    if not scores:
        return ""
    idle, random = scores[IDLE], scores[RANDOM]
    said = f"An idle policy scores {idle.score:.3g}, and a random one {random.score:.3g}."
    if task.measure != "success":
        return said
    if fmean(idle.first) >= EASY:
        said += f" Success already holds at the start of {fmean(idle.first):.0%} of the episodes, just after reset."
    if max(idle.score, random.score) < EASY:
        return said
    fix, test = "Make `success` stricter", "success test"
    if task.requirements:
        who = "An idle" if idle.score >= EASY else "A random"
        said += f" {who} policy meets every requirement: {', '.join(each.name for each in task.requirements)}."
        fix, test = "Add a requirement that states the goal, such as a least speed, or tighten one", "score"
    if task.ref.success_at == "any":
        fix += ', or set success_at="last" if it must still hold when the episode ends'
    if idle.score == 1 and settings.supervised:
        raise InputError(f"The {test} of {task.ref.name} cannot tell a reward from doing nothing. {said} {fix}.")
    said += f" That leaves a reward little to teach. {fix}."
    log.warning(said)
    return said


def preflight(settings: Settings, task: TaskInfo, resources: Resources, before_search: bool = False) -> Preflight:
    """Raises SetupError at the first fault. It makes no paid call.

    Before a search the servers are left alone, so that a search whose replies are cached replays offline.
    """
    require_consent(settings)
    name = task.ref.name
    measure = task.measure_doc or task.measure or "neither a success test nor a score, so only judged methods apply"
    findings = {
        "environment": f"{task.action.kind} actions, {task.observation_size} observed values, "
        f"up to {task.episode_steps} steps an episode",
        "fields": ", ".join(f"{field.name} ({field.kind})" for field in task.fields),
        "measure": measure,
    }
    if task.requirements:
        findings["requirements"] = "; ".join(f"{each.name}: {each.over} {each.limit}" for each in task.requirements)
    if task.observed:
        findings["environment"] += f"; policies also see {', '.join(task.observed)}"
    if not before_search and (untrained := try_untrained(settings, task, resources)):
        findings["untrained"] = untrained
    verdict = verify_reply(
        "def reward(state, action, next_state):\n    return action.reshape(len(action), -1).sum(axis=1) * 1.0\n",
        task,
        sample(name, resources.store),
        Limits.of(settings.verify),
    )
    if not verdict.ok:
        raise SetupError(f"The sandbox refused a reward that is known to be sound: {verdict.message}")
    findings["sandbox"] = sandbox_layers()

    train = settings.train
    job = TrainJob.of(train, task.ref, REFERENCE, 0, steps=TRIAL_STEPS, until_solved=False)
    trial = train_all({"trial training": job}, task, resources)["trial training"]
    score_all({"trial": rollout_job(job, str(trial.result.policy), 0, 1, "confirm")}, task, resources)
    speed = trial.result.env_steps / trial.train_seconds
    findings["learner"] = f"{train.learner} trains at {speed:,.0f} steps a second in one worker"
    if limits := shortcomings(settings):
        findings["trainer"] = " ".join(limits)

    problem = rendering_problem(name) if settings.judged or settings.report.video or not before_search else None
    if problem and settings.judged:
        raise SetupError(f"The judge needs frames. {problem}")
    findings["rendering"] = f"none, so the report will have no video. {problem}" if problem else "works"
    if not before_search:
        findings["model"] = (
            settings.proposer if settings.reads_prompts else f"none, so the {settings.proposer} proposes"
        )
        if settings.traits("generate.proposer").needs_model:
            findings["model"] = probe(settings.model, settings.requests)
        if settings.judged:
            findings["judge"] = probe(settings.judge, settings.requests)
    return Preflight(findings, estimate(settings, task, speed))
