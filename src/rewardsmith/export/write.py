"""Exports a finished search's best rewards, or a reward that no search made.

Reward code runs only in the sandbox, and only to check a format that rewrites it.
"""

import io
import json
import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rewardsmith.errors import InputError, NoWinner
from rewardsmith.export import header
from rewardsmith.export.for_tensors import Conditions, torch_file
from rewardsmith.export.manager_terms import ISAAC_LAB, MJLAB, manager_file
from rewardsmith.export.source_text import Part, carried, import_block, joined, reward_part, title
from rewardsmith.export.task_part import FoundTask, task_by_name, task_of_search, task_part
from rewardsmith.export.torch_reward import Verified
from rewardsmith.policies.actor import standalone
from rewardsmith.records.arrays import Transitions
from rewardsmith.records.candidates import Verdict
from rewardsmith.records.policy import Policy
from rewardsmith.records.state import EvaluatedCandidate, SearchState, ranked
from rewardsmith.records.summary import Summary, Winner
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import Limits, TrainJob, TrainResult
from rewardsmith.rewards.source import observed_for
from rewardsmith.store.cache import Store, read_arrays, read_episodes
from rewardsmith.store.files import write_bytes
from rewardsmith.store.workspace import WINNER, Workspace, consistent_summary, trained_policy, winner_policy
from rewardsmith.tasks.loading.catalog import load_stored_task, load_task
from rewardsmith.tasks.loading.stored import stored_task
from rewardsmith.tasks.scoring import Scorer
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.tasks.suite_python import restore_suite_python
from rewardsmith.train.steering import can_fall, limits_of, measurements_in
from rewardsmith.verify.consent import require_consent

GYMNASIUM = "gymnasium"
_FOR_TENSORS: dict[str, Callable[[Verified, list[str], Conditions], str]] = {
    "torch": torch_file,
    "mjlab": partial(manager_file, MJLAB),
    "isaaclab": partial(manager_file, ISAAC_LAB),
}
"""What writes the file of each other format."""
CHECKED_TRANSITIONS = 4096
POLICY_FORMAT = 1
_LEARNING_ARRAYS = ("critic", "log_", "obs_var")
"""Kept for warm starts, and of no use for acting."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _TrainingSettings:
    """The conditions under which a reward was trained on."""

    action_repeat: int
    episode_steps: int | None = None
    """Where training episodes were truncated, in simulator steps."""
    discount: float = 0.99
    """Per agent step."""
    steered: TrainJob | None = None
    """Its training's job, if that steered the weights."""


@dataclass(frozen=True)
class _Reward:
    """All that differs between the files of one export."""

    code: str
    about: list[str]
    """The header's paragraphs."""
    training: _TrainingSettings
    observation_size: int | None
    """Set if the policy sees what the code's `observation` returns."""
    observed: tuple[str, ...]
    """What the policy sees after the environment's observation."""
    policy_module: str | None = None
    """The module that acts on its policy. None if no policy is exported."""


def check_export_arguments(source: Path, task: str | None, top: int, format: str) -> None:
    """Raises InputError unless the arguments are a search without a task, or one reward's file with its task."""
    if format not in (formats := [GYMNASIUM, *_FOR_TENSORS]):
        raise InputError(f"There is no format {format!r:.80}. The formats are {', '.join(formats)}.")
    if task is None and source.is_file():
        raise InputError(f"{source} is a file. To export a reward that no search made, name its task with --task.")
    if task is not None and not source.is_file():
        raise InputError(f"{source} is not a reward's file. With --task give one; for a search, leave --task out.")
    if task is not None and top != 1:
        raise InputError(f"{source} is one reward. Leave --top out.")


def export(workspace: Workspace, out: Path, top: int = 1, format: str = GYMNASIUM) -> list[Path]:
    """Writes the winner and the next `top - 1`. Returns each one's .py and any .npz, best first, then the data files.

    They go into the folder `out` as `reward_1.py`, `reward_2.py`..., unless `out` is itself the winner's .py file.
    Nothing is written if a different file is in the way.
    """
    if top < 1:
        raise InputError(f"Cannot export the top {top}. Ask for 1 or more.")
    (summary, state), info = consistent_summary(workspace), workspace.report_plan().task
    if summary.winner is None:
        raise NoWinner("No candidate of this search reached a trained policy, so there is nothing to export.")
    members = _best_first(state, summary.winner.id)[:top]
    if len(members) < top:
        log.warning("Only %d candidates were trained, so only those are exported.", len(members))
    restore_suite_python(workspace.suite_python())
    if format != GYMNASIUM:
        texts = _for_tensors(workspace, summary, members, format)
        return _write({_path(out, rank): text.encode() for rank, text in enumerate(texts, 1)})
    task = task_of_search(workspace, info)
    files: dict[Path, bytes | None] = {}
    for rank, member in enumerate(members, 1):
        path = _path(out, rank)
        policy = Policy(*read_arrays(trained_policy(workspace, member.round, str(member.policy))))
        searched = workspace.trainings(member.round).results[member.id]
        job, result, final_policy = _last_training(workspace, summary.winner, member, policy)
        # A tuned reward may have been steered only when it was confirmed. The search's policy then misses the limits.
        retrained = bool(result.weights and not searched.weights)
        policy, steps = (final_policy, result.policy_env_steps) if retrained else (policy, searched.policy_env_steps)
        policy_module = standalone(policy)
        about = header.about_member(summary, member, info.goal, policy_module is None, steps, task.notes, retrained)
        reward = _Reward(
            code=member.reward,
            about=[*about, *header.about_steering(result)],
            training=_TrainingSettings(
                final_policy.action_repeat,
                result.options.get("episode_steps"),
                result.options.get("gamma", _TrainingSettings.discount),
                job if result.weights else None,
            ),
            observation_size=member.observation_size if policy.about["own_observation"] else None,
            observed=policy.observed,
            policy_module=policy_module,
        )
        files[path] = _text(path, reward, task, info).encode()
        files[path.with_suffix(".npz")] = _npz(policy) if policy_module else None
        if policy_module is None:
            log.warning("%s: %s", member.id, header.PLANNED)
    return _write(files | _data_files(task, _path(out, 1).parent))


def _for_tensors(workspace: Workspace, summary: Summary, members: list[EvaluatedCandidate], format: str) -> list[str]:
    """Each member's file. It is checked on the episodes of all the search's policies, good and bad."""
    plan, stored = workspace.report_plan(), stored_task(workspace)
    require_consent(plan.settings)
    load = partial(load_stored_task, plan.task.ref.name, stored.sources if stored else None)
    paths = [
        workspace.folder("evaluate", round) / Path(blob).name
        for round in range(1, len(summary.rounds) + 1)
        for blob in workspace.measurements(round).blobs()
        if blob
    ]
    recorded = Transitions.join([episode.transitions() for path in paths for episode in read_episodes(path)])
    recorded = recorded[np.random.default_rng(0).permutation(len(recorded))[:CHECKED_TRANSITIONS]]
    texts = []
    for member in members:
        assert summary.winner
        policy = Policy(*read_arrays(trained_policy(workspace, member.round, str(member.policy))))
        job, result, policy = _last_training(workspace, summary.winner, member, policy)
        about = header.about_member(summary, member, plan.task.goal, False, 0, {}, retrained=True)
        conditions = Conditions(policy.action_repeat, policy.observed, job.own_observation, result)
        texts.append(
            _FOR_TENSORS[format](Verified(member.reward, plan.task, recorded, job.limits, load), about, conditions)
        )
    return texts


def export_reward(source: Path, verdict: Verdict, info: TaskInfo, out: Path, format: str = GYMNASIUM) -> list[Path]:
    """Writes the accepted code of the file `source` as `out`, or under its own name in the folder `out`."""
    path = out if out.suffix == ".py" else out / source.with_suffix(".py").name
    training = _TrainingSettings(load_task(info.ref.name).action_repeat or 1)
    observed = () if verdict.observation_size else observed_for(verdict.code, info)
    if format != GYMNASIUM:
        recorded, load = sample(info.ref.name, Store.default()), partial(load_task, info.ref.name)
        verified = Verified(verdict.code, info, recorded, Limits(), load)
        conditions = Conditions(training.action_repeat, observed, bool(verdict.observation_size))
        return _write(
            {path: _FOR_TENSORS[format](verified, header.about_file(source.name, info, {}), conditions).encode()}
        )
    task = task_by_name(info.ref.name)
    about = header.about_file(source.name, info, task.notes)
    reward = _Reward(verdict.code, about, training, verdict.observation_size, observed)
    files = {path: _text(path, reward, task, info).encode(), path.with_suffix(".npz"): None}
    return _write(files | _data_files(task, path.parent))


def _last_training(
    workspace: Workspace, winner: Winner, member: EvaluatedCandidate, policy: Policy
) -> tuple[TrainJob, TrainResult, Policy]:
    """The winner's conditions are those of its confirmation, which may use another profile than the search."""
    confirmations = workspace.confirmation().rewards.get(WINNER, ())
    if member.id == winner.id and confirmations and (first := confirmations[0]).result.policy:
        return first.job, first.result, Policy(*read_arrays(winner_policy(workspace, winner, member)))
    trainings = workspace.trainings(member.round)
    return trainings.jobs[member.id], trainings.results[member.id], policy


def _data_files(task: FoundTask, folder: Path) -> dict[Path, bytes | None]:
    return {folder / name: path.read_bytes() for name, path in task.data.items()}


def _write(files: dict[Path, bytes | None]) -> list[Path]:
    """A path that maps to None must not exist: `load_policy` would take another reward's policy for this one's."""
    for path, data in files.items():
        if path.exists() and not (path.is_file() and path.read_bytes() == data):
            raise InputError(f"{path} already exists and is different. Move it, or export to another place.")
    written = {path: data for path, data in files.items() if data is not None}
    for path, data in written.items():
        if not path.exists():
            write_bytes(path, data)
    return list(written)


def _best_first(state: SearchState, winner: str) -> list[EvaluatedCandidate]:
    """The winner, then the other trained candidates by fitness, then those without one, latest first."""
    trained = [m for m in state.members.values() if m.status == "trained" and m.policy]
    order = [state.members[winner], *ranked(trained), *reversed(trained)]
    return list({member.id: member for member in order}.values())


def _path(out: Path, rank: int) -> Path:
    if out.suffix != ".py":
        return out / f"reward_{rank}.py"
    return out if rank == 1 else out.with_stem(f"{out.stem}_{rank}")


def _npz(policy: Policy) -> bytes:
    """The policy's file, without the arrays that only training needs."""
    arrays: dict[str, Any] = {k: v for k, v in sorted(policy.arrays.items()) if not k.startswith(_LEARNING_ARRAYS)}
    about = json.dumps(dict(policy.about))
    buffer = io.BytesIO()
    np.savez(buffer, format=POLICY_FORMAT, about=about, **arrays)
    return buffer.getvalue()


def _text(path: Path, reward: _Reward, task: FoundTask, info: TaskInfo) -> str:
    """The whole exported file."""
    if info.mjlab:
        raise InputError(
            f"{info.ref.name} is an mjlab task, and no Gymnasium environment. Add --format mjlab or torch."
        )
    why_not = header.why_no_hindsight(reward.code, info, bool(reward.observation_size))
    if reward.observed:
        why_not = f"the observation is flat, with {' and '.join(reward.observed)} appended, and has no goal to swap"
    examples = [header.usage(path, bool(reward.policy_module), reward.training.action_repeat)]
    if reward.training.steered:
        why_not = "its weights are steered, and a swapped goal would be rewarded without them"
        examples.append(header.STEERED_USAGE)
    if header.is_goal_conditioned(info):
        examples.append(header.hindsight_usage(info, why_not))
        if why_not:
            log.warning("%s cannot be used with hindsight replay (HER): %s.", path, why_not)
    runtime = carried("rewardsmith.export.runtime")
    if reward.training.steered:
        runtime = joined([runtime, _steering(reward.training.steered, reward.training.action_repeat, info)])
    rest = joined(
        [
            title("The settings that it was trained and scored with"),
            Part(_constants(reward, info, why_not)),
            title("The environment and the policy"),
            runtime,
            task_part(task.code, runtime.our_imports, reward.policy_module or Policy.__module__),
        ]
    )
    whole = joined([title("The reward"), reward_part(reward.code, rest), rest])
    return f"{header.header(reward.about, reward.code, examples)}\n\n{import_block(whole.imports)}\n\n{whole.code}\n"


def _steering(job: TrainJob, action_repeat: int, info: TaskInfo) -> Part:
    """The section that puts the controller into `make_training_env`."""
    every = max(1, job.steps // measurements_in(job.steps) // action_repeat)
    lines = [
        "LIMITS = {  # Each requirement's min, max and scale, and whether it states the goal.",
        *(f"    {name!r}: {tuple(limit)}," for name, limit in limits_of(info).items()),
        "}",
        f"CAN_FALL = {can_fall(info)}  # Whether an episode can end early by failing.",
        f"WEIGHT_RANGES = {job.weight_ranges}",
        f"STEER_EVERY = {every}  # Steps of `make_training_env` between two calls of `adjust_weights`.",
        "make_unsteered_env = make_training_env",
    ]
    return joined([title("Steering"), Part("\n".join(lines)), carried("rewardsmith.export.steered_runtime")])


def _constants(reward: _Reward, info: TaskInfo, why_no_hindsight: str | None) -> str:
    training = reward.training
    lines = [
        f"ACTION_REPEAT = {training.action_repeat}  # Simulator steps for each step of `make_training_env`.",
        f"TRAINING_EPISODE_STEPS = {training.episode_steps}  # Simulator steps. None means whole episodes.",
        f"DISCOUNT = {training.discount}  # For each step of `make_training_env`.",
        "SCORING = {",
        *(f"    {name!r}: {value!r}," for name, value in asdict(Scorer.of(info)).items()),
        "}",
        "FIELD_SHAPES = {",
        *(f"    {field.name!r}: {field.shape}," for field in info.fields),
        "}",
        f"OBSERVATION_SIZE = {reward.observation_size}  # Set if the policy sees what `observation` above returns.",
        f"OBSERVED = {reward.observed}  # What the policy sees after the environment's own flat observation.",
        f"USUAL_FIELDS = {info.usual_fields}  # Every step's `info` must report these.",
        f"ADAPTED = {info.adapted}  # Whether normalising wrappers, text and images are taken off the environment.",
        f"POLICY_FORMAT = {POLICY_FORMAT}",
        f"NO_HINDSIGHT = {why_no_hindsight!r}",
    ]
    return "\n".join(lines)
