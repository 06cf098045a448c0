"""Each command as a typed function. Failures raise `rewardsmith.RewardsmithError`.

`settings` are the keys of `params.yaml`, nested or dotted, and override the working folder's `params.yaml` if
there is one. A `reward` is the path of a file (code, or a model's whole reply), `"reference"` or `"sparse"`.
Progress goes to the `rewardsmith` logger.
"""

# Imports lie inside the functions: every DVC stage and every `--help` pays for those at the top.
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rewardsmith.config.files import read_text
from rewardsmith.config.methods import load_preset, preset_names
from rewardsmith.config.resolve import combine, resolve
from rewardsmith.config.settings import Settings
from rewardsmith.config.values import PARAMS_FILE, Given, flatten, project_values
from rewardsmith.errors import InputError, RewardFault, SetupError
from rewardsmith.records.audit import Audit
from rewardsmith.records.candidates import Verdict
from rewardsmith.records.summary import Summary
from rewardsmith.records.training import REFERENCE, SPARSE, Limits, TrainJob
from rewardsmith.tasks.loading.pinning import pin_task_sources

if TYPE_CHECKING:
    from rewardsmith.project.draft import Draft
    from rewardsmith.rate.agreement import Results
    from rewardsmith.records.task import SuccessAt, TaskInfo
    from rewardsmith.search.execution.resources import Resources
    from rewardsmith.search.finish.confirm import Compared
    from rewardsmith.search.setup.preflight import Preflight
    from rewardsmith.studies.results import AblateResult, ClimbResult, CompareResult

__all__ = [
    "ablate",
    "audit",
    "check",
    "climb",
    "compare",
    "confirm",
    "distance",
    "export",
    "init",
    "method_diff",
    "methods",
    "new",
    "rate",
    "ratings",
    "run",
    "tasks",
    "train",
    "tune",
    "ui",
    "verify",
    "watch",
]

log = logging.getLogger(__name__)
Values = Mapping[str, Any]
_LEARNER_SETTINGS = (
    "train.learner",
    "train.options.",
    "evaluate.success_at",
    "verify.timeout_s",
    "verify.memory_mb",
    "workers",
    "cluster",
    "suite_python",
)
"""What `train`, `confirm` and `audit` take from `params.yaml`. Their budget, seed and task are their arguments."""
_TUNING_SETTINGS = (*_LEARNER_SETTINGS, "seed", "train.steps", "train.max_steps", "train.profile", "caps.", "report.")
"""What `tune` takes from it. The rest chooses a method, and `tune` is one."""


def run(out: Path | str, settings: Values | None = None, *, report: bool = True, track: bool = True) -> Summary:
    """One search in the folder `out`. The same call resumes it.

    Without `report` no page is made, and without `track` nothing is mirrored to MLflow.
    """
    from rewardsmith.search.loop import run

    return run(out, _with_params(settings), report=report, track=track)


def tune(
    reward: Path | str,
    task: str,
    out: Path | str,
    settings: Values | None = None,
    *,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    report: bool = True,
    track: bool = True,
) -> Summary:
    """A search that changes only the weights of the reward's components. The other arguments are those of `run`.

    `ranges` bounds the factor on a component's weight, as in `{"slip": (0.5, 10)}`. The summary's `terms` hold the
    factors, and `winner/tuned.py` in `out` is the reward's file with the new numbers.
    """
    from rewardsmith.search.loop import run

    arguments: dict[str, Any] = {"task": task, "search.start_from": [str(reward)]}
    if ranges:
        arguments["generate.ranges"] = dict(ranges)
    given = _with_params(settings, only=_TUNING_SETTINGS)
    for key in arguments.keys() & given.keys():
        raise InputError(f"tune sets {key} from its own arguments. Leave that setting out.")
    return run(out, {"method": "tune", **given, **flatten(arguments, "tune")}, report=report, track=track)


def new(
    env: str,
    goal: str,
    out: Path | str = "task.py",
    *,
    env_kwargs: Values | None = None,
    settings: Values | None = None,
) -> "Draft":
    """Drafts a task file from an MJCF file or, with any model, a Gymnasium id, `package:id` or `module:factory`."""
    from rewardsmith.project.draft import draft
    from rewardsmith.search.execution.resources import Resources

    s = resolve(_with_params(settings, only=("model.", "requests.")), "new")
    resources = Resources.for_settings(s)
    model = resources.model(s.model) if s.model.name else None
    return draft(env, goal, Path(out), env_kwargs or {}, model, resources.store)


@pin_task_sources()
def check(task: str | None = None, settings: Values | None = None) -> "Preflight":
    """Tries the task, learner, rendering and model servers, and estimates a search. It costs no model call."""
    from rewardsmith.search.execution.resources import Resources
    from rewardsmith.search.setup.preflight import fitted, preflight, refuse_unsupported

    values = _with_params(settings)
    resolved = resolve(values if task is None else {**values, "task": task})
    resources = Resources.for_settings(resolved.model_copy(update={"workers": 1}))
    info = _describe(resolved.task, resolved.success_at)
    resolved, picked = fitted(resolved, info, resources.store)
    if picked:
        log.info(picked)
    refuse_unsupported(resolved, info)
    return preflight(resolved, info, resources)


@pin_task_sources()
def verify(files: Iterable[Path | str], task: str) -> list[Verdict]:
    """Checks each reward file, or saved model reply, in the sandbox, and returns one verdict per file."""
    from rewardsmith.store.cache import Store
    from rewardsmith.tasks.sim.coverage import sample
    from rewardsmith.verify.check import verify_reply
    from rewardsmith.verify.consent import require_consent_for_file

    files = list(files)
    texts = [read_text(Path(file)) for file in files]
    for file, text in zip(files, texts, strict=True):
        require_consent_for_file(Path(file), text)
    info = _describe(task)
    transitions = sample(task, Store.default())
    verdicts = [verify_reply(t, info, transitions, Limits(), own_observation="def observation(" in t) for t in texts]
    for file, verdict in zip(files, verdicts, strict=True):
        for warning in verdict.warnings:
            log.warning("%s: %s", file, warning)
    return verdicts


@dataclass(frozen=True)
class Trained:
    """The result of `train`."""

    score: float | None
    """On fresh episodes. None if the task has no measure."""
    env_steps: int
    train_seconds: float
    """From the first step to the last update, when the training was first run."""
    final_step: float | None
    """The success rate at the episodes' last step."""
    policy_file: Path
    diagnosis: tuple[dict[str, str], ...] = ()
    """Why it fails: each finding's `kind` and `message`."""
    requirements: dict[str, dict[str, float]] = field(default_factory=dict)
    """By name: the mean `value` over the episodes, and the share of them that `met` the limit."""
    weights: dict[str, float] = field(default_factory=dict)
    """With `train.steer`: the factor that each component had reached when the policy was kept."""


@pin_task_sources()
def train(
    reward: Path | str,
    task: str,
    *,
    steps: int = 50_000,
    seed: int = 0,
    profile: str = "quick",
    episodes: int = 20,
    settings: Values | None = None,
) -> Trained:
    """Trains one policy, and scores it on fresh episodes of the unmodified environment.

    The reward is trained on as it is written, unless `settings` turn `train.steer` on.
    """
    from rewardsmith.records.requirements import requirement_results
    from rewardsmith.search.execution.jobs import rollout_job, score_all, train_all
    from rewardsmith.search.setup.preflight import try_untrained
    from rewardsmith.search.stages.findings import check_policies

    asked = {"train.steps": steps, "train.profile": profile, "seed": seed, "report.episodes": episodes}
    s, info, resources = _training_setup(task, asked, settings, "train")
    job = _job(reward, info, s)
    try_untrained(s, info, resources)
    [timed] = train_all({str(reward): job}, info, resources).values()
    result = timed.result
    if result.policy is None:
        raise RewardFault(str(result.cause), result.message, result.line)
    scoring = rollout_job(job, result.policy, s.seed, s.report.episodes, "confirm")
    [rollouts] = score_all({str(reward): scoring}, info, resources).values()
    if isinstance(rollouts, RewardFault):
        raise rollouts
    scored = rollouts.benchmark
    found, _ = check_policies({"": (job, result, rollouts)}, info, resources)
    measured = requirement_results([scored], info.requirements) if scored else {}
    return Trained(
        score=scored.score if scored else None,
        env_steps=result.env_steps,
        train_seconds=timed.train_seconds,
        final_step=sum(scored.final) / len(scored.final) if scored and scored.final else None,
        policy_file=resources.store.path(result.policy),
        diagnosis=tuple(finding.model_dump(include={"kind", "message"}) for finding in found.get("", ())),
        requirements={name: each.model_dump() for name, each in measured.items()},
        weights=result.weights,
    )


@pin_task_sources()
def confirm(
    rewards: Iterable[Path | str], task: str, *, steps: int = 50_000, seeds: int = 6, settings: Values | None = None
) -> list["Compared"]:
    """Retrains each reward on the same fresh seeds, and says of each whether it is better than the first."""
    from rewardsmith.search.finish.confirm import compare_rewards
    from rewardsmith.search.setup.preflight import try_untrained

    s, info, resources = _training_setup(
        task, {"train.steps": steps, "report.confirm_seeds": seeds}, settings, "confirm"
    )
    jobs = [(str(reward), _job(reward, info, s)) for reward in rewards]
    try_untrained(s, info, resources)
    return compare_rewards(jobs, s, info, resources)


@pin_task_sources()
def audit(
    reward: Path | str,
    task: str,
    *,
    steps: int = 50_000,
    seed: int = 0,
    profile: str = "quick",
    budget: float = 3,
    plot: Path | str | None = None,
    settings: Values | None = None,
) -> Audit:
    """Looks for ways to game a reward, within the steps of `budget` trainings. `plot` gets reward against success."""
    from rewardsmith.search.finish.audit import audit_reward

    if not 3 <= budget <= 1000:
        raise InputError(f"The budget cannot be {budget}. Give 3 to 1000 trainings; for less, lower the steps.")
    if plot is not None:
        from rewardsmith.report.plots import check_plot_path, write_audit_plot

        check_plot_path(Path(plot))
        if Path(plot).exists():
            raise InputError(f"{plot} already exists, and would be overwritten. Move it, or choose another --plot.")
    s, info, resources = _training_setup(
        task, {"train.steps": steps, "train.profile": profile, "seed": seed}, settings, "audit"
    )
    result = audit_reward(_job(reward, info, s), info, resources, budget)
    if plot is not None:
        write_audit_plot(result, Path(plot))
    return result


@pin_task_sources()
def distance(first: Path | str, second: Path | str, task: str, *, discount: float | None = None) -> float | None:
    """The EPIC distance of two rewards, from 0 (equivalent) to 1 (opposed). None if it is undefined.

    `discount` is per simulator step, and defaults to the learner's. Unless the task has a scripted expert, a policy is
    trained briefly on each reward first, so that they are compared on competent behaviour.
    """
    from rewardsmith.search.finish.distances import reward_distances

    if discount is not None and not 0 <= discount <= 1:
        raise InputError(f"The discount cannot be {discount}. Give a number from 0 to 1.")
    rewards = {"first": first, "second": second}
    codes = {name: _reward(reward, task, tolerate="constant").code for name, reward in rewards.items()}
    s, info, resources = _training_setup(task, {}, None, "distance")
    distances = reward_distances(codes, s, info, resources, train_on=list(codes.values()), discount=discount)
    return distances.between("first", "second")


def climb(
    out: Path | str, study: Path | str | None = None, settings: Values | None = None, *, track: bool = True
) -> "ClimbResult":
    """Hill-climbs over design choices. `study` is a study file, and `settings` change it. The same call resumes."""
    from rewardsmith.studies.climb import climb

    return climb(out, study, settings, track=track)


def compare(
    out: Path | str, study: Path | str | None = None, settings: Values | None = None, *, track: bool = True
) -> "CompareResult":
    """Compares methods on the same tasks, seeds and budget. The arguments are those of `climb`."""
    from rewardsmith.studies.compare import compare

    return compare(out, study, settings, track=track)


def ablate(
    out: Path | str, study: Path | str | None = None, settings: Values | None = None, *, track: bool = True
) -> "AblateResult":
    """Measures what each design choice is worth. The arguments are those of `climb`."""
    from rewardsmith.studies.ablate import ablate

    return ablate(out, study, settings, track=track)


def tasks() -> list[dict[str, Any]]:
    """Every built-in and installed task: `name`, `goal`, `measure` and `fields` with their descriptions."""
    from rewardsmith.tasks.loading.catalog import load_task, task_names

    rows = []
    for name in task_names():
        try:
            task = load_task(name)
        except (InputError, SetupError) as error:
            log.warning("%s", error)
            continue
        fields = {key: each.doc for key, each in task.fields.items()}
        rows.append({"name": name, "goal": task.goal, "measure": task.measure, "fields": fields})
    return rows


def methods() -> list[dict[str, Any]]:
    """Every preset: `name`, `summary`, `paper`, `departures`, `supervised`, `needs_judge` and `choices`."""
    rows = []
    for name in preset_names():
        preset, settings = load_preset(name), combine({"method": name})
        values = settings.flat()
        rows.append(
            {
                "name": name,
                "summary": preset.summary,
                "paper": preset.paper,
                "departures": list(preset.departures),
                "supervised": settings.supervised,
                "needs_judge": settings.judged,
                "choices": {key: values[key] for key in preset.choices if key in values},
            }
        )
    return rows


def method_diff(first: str, second: str) -> dict[str, tuple[Any, Any]]:
    """The choices in which two presets differ, with each one's value."""
    a, b = (combine({"method": method}).flat() for method in (first, second))
    return {key: (a.get(key), b.get(key)) for key in a | b if a.get(key) != b.get(key) and key != "method"}


@pin_task_sources()
def export(
    search: Path | str = ".",
    out: Path | str = "export",
    *,
    top: int = 1,
    task: str | None = None,
    format: str = "gymnasium",
) -> list[Path]:
    """Writes the `top` best rewards of a finished search as files that work without rewardsmith.

    With `task`, `search` is a reward's file instead. `format` is `gymnasium`, `torch`, `mjlab` or `isaaclab`.
    """
    from rewardsmith.export import write
    from rewardsmith.store.workspace import Workspace

    write.check_export_arguments(Path(search), task, top, format)
    if task is None:
        return write.export(Workspace.finished(Path(search)), Path(out), top, format)
    return write.export_reward(Path(search), _reward(Path(search), task), _describe(task), Path(out), format)


def init(folder: Path | str, *, rounds: int | None = None) -> list[Path]:
    """Makes a DVC project, and gives the files written. In an existing one it only sets the most `rounds`."""
    from rewardsmith.project.scaffold import scaffold

    return scaffold(Path(folder), rounds)


def rate(search: Path | str = ".", *, port: int = 5001, clips: int = 20) -> None:
    """Serves the blind rating page of a finished or waiting search on loopback, until interrupted."""
    from rewardsmith.rate.server import serve

    serve(Path(search), port, clips)


def watch(search: Path | str = ".", *, port: int = 5002) -> None:
    """Serves any candidate's video, rendered on request, beside its diagnosis: on loopback, until interrupted."""
    from rewardsmith.rate.server import watch

    watch(Path(search), port)


def ratings(search: Path | str = ".") -> "Results":
    """Each candidate's ratings, and the agreement between raters, judge and benchmark score."""
    from rewardsmith.rate.agreement import results

    return results(Path(search))


def ui(port: int = 5000) -> None:
    """Mirrors every known search to MLflow, then serves it on loopback until interrupted."""
    from rewardsmith.tracking.ui import serve

    serve(port)


def _with_params(settings: Values | None, only: tuple[str, ...] = ("",)) -> dict[str, Given]:
    """`settings` on top of those keys of the project's `params.yaml` that begin with one of `only`."""
    own = flatten(settings or {}, "settings")
    values = {key: given for key, given in project_values(settings).items() if key in own or key.startswith(only)}
    if values.keys() - own.keys():
        log.info("Using the settings in %s.", PARAMS_FILE)
    return values


def _describe(task: str, success_at: "SuccessAt | None" = None) -> "TaskInfo":
    from rewardsmith.store.cache import Store
    from rewardsmith.tasks.sim.describe import describe

    return describe(task, Store.default(), success_at)


def _training_setup(
    task: str, arguments: Values, settings: Values | None, command: str
) -> tuple[Settings, "TaskInfo", "Resources"]:
    """The settings, task and resources of a training outside a search. `settings` override the `arguments`."""
    from rewardsmith.search.execution.resources import Resources
    from rewardsmith.search.setup.preflight import fitted, refuse_unsupported

    given = _with_params(settings, only=_LEARNER_SETTINGS)
    s = resolve({"train.planner": "single", "train.steer": False, **arguments, **given, "task": task}, command)
    resources, info = Resources.for_settings(s), _describe(task, s.success_at)
    s, picked = fitted(s, info, resources.store)
    if picked:
        log.info(picked)
    refuse_unsupported(s, info)
    return s, info, resources


def _job(reward: Path | str, info: "TaskInfo", s: Settings) -> TrainJob:
    verdict = _reward(reward, info.ref.name)
    own_observation = verdict.observation_size is not None
    return TrainJob.of(
        s.train, info.ref, verdict.code, s.seed, own_observation=own_observation, limits=Limits.of(s.verify)
    )


def _reward(reward: Path | str, task: str, tolerate: str | None = None) -> Verdict:
    """The verified reward. Raises RewardFault if it is refused for any cause but `tolerate`."""
    name = reward.lower() if isinstance(reward, str) else None
    if name == SPARSE and _describe(task).measure is None:
        raise InputError(f"{task} has neither a success test nor a score, so it has no sparse reward.")
    if name in (REFERENCE, SPARSE):
        return Verdict(ok=True, code=name)
    if not Path(reward).exists():
        raise InputError(f"There is no file {reward}. A reward is a file, `reference` or `sparse`.")
    [verdict] = verify([reward], task)
    if not verdict.ok and verdict.cause != tolerate:
        raise RewardFault(str(verdict.cause), f"{verdict.message} (in {reward})", verdict.line)
    return verdict
