"""Tries everything that a search needs, before anything is paid for."""

import logging
from dataclasses import dataclass
from statistics import fmean

from rewardsmith import plugins
from rewardsmith.config.settings import PARTS, Settings
from rewardsmith.config.trainers import shortcomings
from rewardsmith.errors import InputError, SetupError, Unsupported
from rewardsmith.models.connect import probe
from rewardsmith.policies.actor import IDLE, RANDOM
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import REFERENCE, Limits, TrainJob
from rewardsmith.search.execution.jobs import rollout_job, score_all, train_all
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.setup.estimate import Estimate, estimate
from rewardsmith.search.stages.findings import untrained_rollouts
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.tasks.video.render import rendering_problem
from rewardsmith.verify.checks import verify_reply
from rewardsmith.verify.consent import require_consent, sandbox_layers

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


def try_untrained(settings: Settings, task: TaskInfo, resources: Resources) -> str:
    """A sentence on how an idle and a random policy score. Empty if the task has no score.

    Raises InputError if the success test passes a policy that does nothing, and would so pass any reward.
    """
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
    fix = "Make `success` stricter"
    if task.ref.success_at == "any":
        fix += ', or set success_at="last" if it must still hold when the episode ends'
    if idle.score == 1 and settings.supervised:
        raise InputError(f"The success test of {task.ref.name} cannot tell a reward from doing nothing. {said} {fix}.")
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
