"""Checks the settings against the task, and writes each stage's plan: the settings and digests that it depends on.

It also loads the winner of the search that `search.after` names, as a starting point.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rewardsmith.config.files import read_text
from rewardsmith.config.model_settings import RequestSettings
from rewardsmith.config.rules import idle_choices, shortcomings
from rewardsmith.config.settings import RUNTIME, Settings
from rewardsmith.errors import InputError
from rewardsmith.models.connect import gather_replies
from rewardsmith.models.model import with_address
from rewardsmith.policies.actor import learned
from rewardsmith.records import plans
from rewardsmith.records.base import Stored
from rewardsmith.records.policy import Policy
from rewardsmith.records.state import Selection
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import REFERENCE, SPARSE, Limits, TrainJob
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.setup.earlier_formats import earlier_beginning, kept_stages, with_earlier_defaults
from rewardsmith.search.setup.preflight import estimate, fitted, preflight, refuse_unfit, try_untrained
from rewardsmith.search.setup.resume import code_digests, earlier_files, earlier_search, parts_inputs, user_files
from rewardsmith.store.cache import Store, read_arrays
from rewardsmith.store.files import DamagedFile, holds, refuse_edited, write_record
from rewardsmith.store.layout import STAGES
from rewardsmith.store.previous import keep_previous
from rewardsmith.store.workspace import Workspace, consistent_summary, winner_policy
from rewardsmith.tasks.loading.catalog import inputs_of, task_sources
from rewardsmith.tasks.loading.stored import inputs_record_id, save_inputs, save_sources
from rewardsmith.tasks.sim.coverage import sample, with_coverage_ranges
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.train.keys import options_of
from rewardsmith.verify.check import verify_reply

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Earlier:
    """The winner of the search that `search.after` names."""

    code: str
    policy: str
    """A blob's name."""


def earlier_winner(settings: Settings, task: TaskInfo, store: Store) -> Earlier | None:
    """Raises InputError unless both the reward and the policy can be used on this task, by this learner."""
    if not (folder := settings.search.after):
        return None
    reward_file, files = earlier_files(settings)[0], earlier_search(folder)
    try:
        summary, state = consistent_summary(files)
        assert summary.winner
        won = state.members[summary.winner.id]
        policy_file = winner_policy(files, summary.winner, won)
    except DamagedFile as error:
        raise InputError(f"search.after: {error}") from None
    code, plan, policy = read_text(reward_file), files.report_plan(), Policy(*read_arrays(policy_file))
    if not code.endswith(won.reward):  # A steered winner begins with a note.
        log.warning("%s has been edited, so the policy and the scores beside it are another reward's.", reward_file)

    def refuse(problem: str) -> InputError:
        return InputError(f"search.after: the winner of {folder} {problem}")

    if not learned(policy):
        raise refuse("was solved by planning, so it has no policy. Start from a search that learns one.")
    learner, profile = plan.settings.train.learner, plan.settings.confirming_profile
    if learner != settings.train.learner:
        raise refuse(f"was trained with train.learner={learner}. Set the same here.")
    if {settings.train.profile, settings.confirming_profile} != {profile}:
        raise refuse(f"was trained under `{profile}`. Set train.profile={profile} and report.profile=same.")
    if policy.about["own_observation"]:
        raise refuse("has an observation of its own design. Start from a search without generate.observation.")
    if _spaces(plan.task) != _spaces(task):
        raise refuse(
            f"acts on {_spaces(plan.task)}, but {task.ref.name} has {_spaces(task)}. "
            "Choose two tasks with the same observations and actions."
        )
    limits = Limits.of(settings.verify)
    verdict = verify_reply(code, task, sample(task.ref.name, store), limits)
    if not verdict.ok:
        raise refuse(f"has a reward that {task.ref.name} cannot use ({verdict.cause}): {verdict.message}")
    return Earlier(code, store.put(policy_file.read_bytes(), policy_file.suffix))


def _spaces(task: TaskInfo) -> str:
    action = task.action
    choices = "" if action.kind == "box" else f" from {action.low} to {action.high}"
    history = "".join(f", {name}" for name in task.observed)
    return f"{task.observation_size} observed values{history} and a {action.kind} action of size {action.size}{choices}"


def configure(
    settings: Settings, files: Workspace, rounds_held: int = 0, finished: Callable[[str, int], bool] = lambda *_: False
) -> None:
    """Writes the plans that have changed. `finished(stage, round)` says whether a stage's output is up to date.

    `rounds_held` is the number of rounds in dvc.yaml, and 0 without DVC. Those past `search.rounds` are skipped.
    """
    rounds = settings.search.rounds
    if rounds > rounds_held > 0:
        raise InputError(
            f"search.rounds is {rounds}, but dvc.yaml holds {rounds_held}. "
            f"Lengthen it with `rewardsmith init . --rounds {rounds}`."
        )
    _refuse_own_output(settings, files)
    refuse_edited(files.winner_folder)
    used = {"model": settings.reads_prompts, "judge": settings.judged}
    settings = settings.model_copy(update={key: with_address(getattr(settings, key)) for key in used if used[key]})
    resources = Resources.for_settings(settings)
    given = {path: _reward_text(path) for path in settings.search.start_from}
    began = earlier_beginning(settings, files)
    # Until format 3, touching the goal once was success, unless the task said otherwise.
    task = describe(settings.task, resources.store, settings.success_at, unless_stated="any" if began else None)
    settings, picked = fitted(with_earlier_defaults(settings, began), task, resources.store)
    refuse_unfit(settings, task)
    try_untrained(settings, task, resources)
    if settings.reads_prompts and not began:  # An older search's prompts must match its saved replies.
        task = with_coverage_ranges(task, resources.store)
    start_policy = None
    if earlier := earlier_winner(settings, task, resources.store):
        given, start_policy = {str(settings.search.after): earlier.code} | given, earlier.policy

    shares = {round: _plans(settings, task, round, given, start_policy) for round in range(1, rounds + 1)}
    kept, code = set(kept_stages(files, settings, shares, task, _plans, finished)), code_digests(settings)
    inputs = {task.ref.name: inputs_of(task.ref.name), **parts_inputs(settings)}
    if record_id := inputs_record_id(files, inputs) if rounds_held else "":
        code = {stage: f"{digest}-{record_id}" for stage, digest in code.items()}
    records: dict[Path, Stored] = {files.caps_file: plans.CapsPlan(caps=settings.caps)}
    if not kept:
        records[files.record_file("select", 0)] = Selection()
    for round in range(1, max(rounds, rounds_held) + 1):
        for stage in (stage for stage in STAGES if (stage, round) not in kept):
            plan = shares[round][stage].model_copy(update={"code": code[stage]}) if round in shares else plans.Skipped()
            records[files.plan_file(stage, round)] = plan
    neutral = dict.fromkeys(RUNTIME) | {"task": task.ref.name, "requests": RequestSettings()}
    records[files.report_plan_file] = plans.ReportPlan(
        task=task, settings=settings.model_copy(update=neutral), start_policy=start_policy, code=code["report"]
    )
    changed = {path: record for path, record in records.items() if not holds(path, record)}

    if changed or not files.summary_file.exists():
        _announce(settings, task, picked)
        if settings.reads_prompts or settings.judged:
            preflight(settings, task, resources, before_search=True)
    if changed:
        keep_previous(files)
    write_record(files.runtime_file, plans.Runtime.of(settings))
    gather_replies(files, settings)
    save_inputs(files, inputs, record_id)
    save_sources(files, task.ref.name, task_sources(task.ref.name))
    for path, record in changed.items():
        write_record(path, record)


def _announce(settings: Settings, task: TaskInfo, picked: str | None) -> None:
    log.info(
        "Searching for a reward for %s, with the method %s. %s",
        task.ref.name,
        settings.method,
        estimate(settings, task),
    )
    if task.alone:
        log.info(
            "Each training steps one environment, because %s. If it is one to a machine, set workers=1.", task.alone
        )
    for note in filter(None, (picked, *shortcomings(settings), *idle_choices(settings))):
        log.info(note)


def _refuse_own_output(settings: Settings, files: Workspace) -> None:
    def is_output(path: Path) -> bool:
        return any(path.resolve().is_relative_to(each.winner_folder.resolve()) for each in (files, files.previous))

    if any(map(is_output, earlier_files(settings))):
        raise InputError(
            "search.after names this search's own folder, whose winner would be overwritten. "
            "Choose another --out, or raise search.rounds to carry on."
        )
    for path in filter(is_output, user_files(settings)):
        raise InputError(f"{path} lies where this search writes its winner, and would be overwritten. Move it.")


def _reward_text(path: str) -> str:
    if path.lower() in (REFERENCE, SPARSE) and not Path(path).exists():
        raise InputError(
            f"search.start_from takes files, and `{path}` has no code for a proposer to build on. Leave it out: "
            "the report compares the winner with it."
        )
    return read_text(Path(path).expanduser())


def _plans(
    s: Settings, task: TaskInfo, round: int, given: dict[str, str], start_policy: str | None
) -> dict[str, Stored]:
    limits = Limits.of(s.verify)
    # The grammar reads no words, so no model call is spent on writing them.
    reads_prompts = s.reads_prompts
    feedback = s.feedback.model_copy(
        update={"review": False, "summarise": False, "audit": s.feedback.audit and reads_prompts}
    )
    if not reads_prompts and not s.traits("evaluate.fitness").scores_subtasks:
        feedback = feedback.model_copy(update={"subtasks": False})
    judged = feedback.subtasks or s.traits("evaluate.fitness").needs_judge
    options = options_of(job := TrainJob.of(s.train, task.ref, REFERENCE, 0), task)
    discount = options.step_discount
    opaque = s.traits("train.learner").opaque
    learning = plans.Learning(
        learner="the user's own trainer" if opaque else job.learner.upper(),
        learns=s.traits("train.learner").learns,
        env_steps=max(1, int(job.steps * s.train.probe_share + 0.5)),
        gamma=None if opaque and "gamma" not in job.options else options.gamma,
        action_repeat=options.action_repeat,
        episode_steps=min(options.episode_steps or task.episode_steps, task.episode_steps),
    )
    return {
        "generate": plans.GeneratePlan(
            round=round,
            seed=s.seed,
            task=task,
            count=s.candidates_in(round),
            proposer=s.proposer,
            generate=s.generate,
            model=s.model,
            select=s.select,
            summarise=s.feedback.summarise and reads_prompts and bool(s.model.name),
            reviewer=s.judge if s.feedback.review and reads_prompts else None,
            guidance=tuple(text for since, text in sorted(s.search.guidance.items()) if since <= round),
            given=given if round == 1 else {},
            findings=s.feedback.findings and s.supervised,
            steered=s.train.steer,
            learning=learning if reads_prompts else None,
        ),
        "verify": plans.VerifyPlan(
            round=round,
            seed=s.seed,
            task=task,
            verify=s.verify,
            model=s.model if reads_prompts and s.model.name else None,
            own_observation=s.generate.observation,
            discount=discount if s.verify.screen == "audit" else 1.0,
        ),
        "train": plans.TrainPlan(
            round=round,
            seed=s.seed,
            task=task.ref,
            train=s.train if task.measure == "success" else s.train.model_copy(update={"gate_share": 1.0}),
            limits=limits,
            supervised=s.supervised,
            start_policy=start_policy,
        ),
        "evaluate": plans.EvaluatePlan(
            round=round,
            seed=s.seed,
            task=task,
            evaluate=s.evaluate,
            feedback=feedback,
            judge=s.judge if judged else None,
            limits=limits,
            supervised=s.supervised,
            across_rounds=s.select.final == "best" or s.select.keep_incumbent,
            discount=discount if feedback.audit else 1.0,
        ),
        "select": plans.SelectPlan(
            round=round,
            seed=s.seed,
            select=s.select,
            stop_when_solved=s.search.stop_when_solved,
            restarts=bool(s.search.restart_every and round % s.search.restart_every == 0),
        ),
    }
