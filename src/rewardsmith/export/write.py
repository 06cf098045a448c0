"""Exports a finished search's best rewards, or one that no search made."""

import io
import json
import logging
from pathlib import Path
from typing import Any

import numpy as np

from rewardsmith.errors import InputError, NoWinner
from rewardsmith.export.header import PLANNED, about_file, about_member, header, hindsight_usage, usage
from rewardsmith.export.hindsight import is_goal_conditioned, why_no_hindsight
from rewardsmith.export.reward_part import reward_part
from rewardsmith.export.source_text import Part, carried, import_block, joined
from rewardsmith.export.task_part import task_parts
from rewardsmith.policies.actor import standalone
from rewardsmith.records.candidates import Verdict
from rewardsmith.records.policy import Policy
from rewardsmith.records.state import EvaluatedCandidate, SearchState, ranked
from rewardsmith.records.task import TaskInfo
from rewardsmith.store.cache import read_arrays
from rewardsmith.store.earned import earned_summary, trained_policy
from rewardsmith.store.files import write_bytes
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.catalog import has_changed, load_task
from rewardsmith.tasks.suite_python import recall_interpreter

POLICY_FORMAT = 1
_LEARNING_ARRAYS = ("critic", "log_", "obs_var")
"""Kept for warm starts, and of no use for acting."""

log = logging.getLogger(__name__)


def refuse_misfit(source: Path, task: str | None, top: int) -> None:
    """A search knows its task, and a reward's file does not."""
    if task is None and source.is_file():
        raise InputError(f"{source} is a file. To export a reward that no search made, name its task with --task.")
    if task is not None and not source.is_file():
        raise InputError(f"{source} is not a reward's file. With --task give one; for a search, leave --task out.")
    if task is not None and top != 1:
        raise InputError(f"{source} is one reward. Leave --top out.")


def export(workspace: Workspace, out: Path, top: int = 1) -> list[Path]:
    """Writes the winner and the next `top - 1`, and gives each one's .py and any .npz file, best first.

    They go into the folder `out` as `reward_1.py`, `reward_2.py`..., unless `out` is itself the winner's
    .py file. Nothing is written if a different file is in the way. No reward code is run.
    """
    if top < 1:
        raise InputError(f"Cannot export the top {top}. Ask for 1 or more.")
    (summary, state), info = earned_summary(workspace), workspace.report_plan().task
    if summary.winner is None:
        raise NoWinner("No candidate of this search reached a trained policy, so there is nothing to export.")
    members = _best_first(state, summary.winner.id)[:top]
    if len(members) < top:
        log.warning("Only %d candidates were trained, so only those are exported.", len(members))
    recall_interpreter(workspace.suite_python())
    name = _find_task(workspace, info)
    files: dict[Path, bytes | None] = {}
    for rank, member in enumerate(members, 1):
        policy, path = (
            Policy(*read_arrays(trained_policy(workspace, member.round, str(member.policy)))),
            _path(out, rank),
        )
        acting = standalone(policy)
        trained = workspace.trainings(member.round).results[member.id]
        about = about_member(summary, member, info.goal, acting is None, trained.policy_env_steps)
        observed = member.observation_size if policy.about["own_observation"] else None
        files[path] = _text(path, about, member.reward, observed, acting, name, info).encode()
        files[path.with_suffix(".npz")] = _npz(policy) if acting else None
        if acting is None:
            log.warning("%s: %s", member.id, PLANNED)
    return _write(files)


def export_reward(source: Path, verdict: Verdict, info: TaskInfo, out: Path) -> list[Path]:
    """Writes the accepted code of the file `source` as `out`, or under its own name in the folder `out`."""
    path = out if out.suffix == ".py" else out / source.with_suffix(".py").name
    about = about_file(source.name, info)
    text = _text(path, about, verdict.code, verdict.observation_size, None, info.ref.name, info)
    return _write({path: text.encode(), path.with_suffix(".npz"): None})


def _write(files: dict[Path, bytes | None]) -> list[Path]:
    """None must be absent: `load_policy` would take another reward's policy for this one's."""
    for path, data in files.items():
        if path.exists() and not (path.is_file() and path.read_bytes() == data):
            raise InputError(f"{path} already exists and is different. Move it, or export to another place.")
    written = {path: data for path, data in files.items() if data}
    for path, data in written.items():
        write_bytes(path, data)
    return list(written)


def _best_first(state: SearchState, winner: str) -> list[EvaluatedCandidate]:
    trained = [m for m in state.members.values() if m.status == "trained" and m.policy]
    order = [state.members[winner], *ranked(trained), *reversed(trained)]
    return list({member.id: member for member in order}.values())


def _path(out: Path, rank: int) -> Path:
    if out.suffix != ".py":
        return out / f"reward_{rank}.py"
    return out if rank == 1 else out.with_stem(f"{out.stem}_{rank}")


def _find_task(workspace: Workspace, info: TaskInfo) -> str:
    """The task's name. A file's path is relative to where the search ran, which is usually above it."""
    name = info.ref.name
    if name.lower().endswith(".py"):
        places = [folder / name for folder in (Path(), *workspace.root.resolve().parents[:2])]
        name = str(next((place for place in places if place.is_file()), name))
    if has_changed(info.ref.model_copy(update={"name": name})):
        if {*load_task(name).fields} != {field.name for field in info.fields}:
            raise InputError(f"The fields of {name} have changed since the search. Restore them, or search again.")
        log.warning("%s or its simulator has changed since the search, so the scores may no longer hold.", name)
    return name


def _npz(policy: Policy) -> bytes:
    arrays: dict[str, Any] = {k: v for k, v in sorted(policy.arrays.items()) if not k.startswith(_LEARNING_ARRAYS)}
    about = json.dumps(dict(policy.about))
    buffer = io.BytesIO()
    np.savez(buffer, format=POLICY_FORMAT, about=about, **arrays)
    return buffer.getvalue()


def _text(
    path: Path, about: list[str], code: str, observed: int | None, acting: str | None, name: str, info: TaskInfo
) -> str:
    """A whole file. `observed` is the size of a designed observation, and `acting` the module of its policy."""
    task = load_task(name)
    why_not = why_no_hindsight(code, task, info, bool(observed))
    uses = [usage(path, bool(acting))]
    if is_goal_conditioned(task):
        uses.append(hindsight_usage(info, why_not))
        if why_not:
            log.warning("%s cannot be used with hindsight replay (HER): %s.", path, why_not)
    shapes = "".join(f"    {field.name!r}: {field.shape},\n" for field in info.fields)
    constants = (
        f"FIELD_SHAPES = {{\n{shapes}}}\n"
        "# Set if the policy sees what the reward's own `observation` returns.\n"
        f"OBSERVATION_SIZE = {observed}\n"
        f"POLICY_FORMAT = {POLICY_FORMAT}\n"
        f"SUCCESS_AT = {info.ref.success_at!r}\n"
        f"NO_HINDSIGHT = {why_not!r}"
    )
    library = map(carried, ("rewardsmith.tasks.fields", acting or Policy.__module__, "rewardsmith.export.runtime"))
    rest = joined(
        [_title("The wrapper and the policy"), Part(constants), *library, _title("The task"), *task_parts(name)]
    )
    whole = joined([_title("The reward"), reward_part(code, rest), rest])
    return f"{header(about, code, uses)}\n\n{import_block(whole.imports)}\n\n{whole.code}\n"


def _title(text: str) -> Part:
    return Part(f"# {f' {text} ':-^100}")
