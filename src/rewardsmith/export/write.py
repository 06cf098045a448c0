"""Exports a finished search's best rewards."""

import io
import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from rewardsmith.errors import InputError, NoWinner
from rewardsmith.export.header import PLANNED, header
from rewardsmith.export.reward_part import reward_part
from rewardsmith.export.source_text import Part, carried, import_block
from rewardsmith.export.task_part import task_parts
from rewardsmith.policies.actor import standalone
from rewardsmith.records.policy import Policy
from rewardsmith.records.state import EvaluatedCandidate, SearchState, ranked
from rewardsmith.records.task import TaskInfo
from rewardsmith.store.cache import read_arrays
from rewardsmith.store.files import DamagedFile, write_bytes
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.catalog import has_changed, load_task
from rewardsmith.tasks.suite_python import recall_interpreter

POLICY_FORMAT = 1
_LEARNING_ARRAYS = ("critic", "log_", "obs_var")
"""Kept for warm starts, and of no use for acting."""

log = logging.getLogger(__name__)


def export(workspace: Workspace, out: Path, top: int = 1) -> list[Path]:
    """Writes the winner and the next `top - 1`, and gives each one's .py and any .npz file, best first.

    They go into the folder `out` as `reward_1.py`, `reward_2.py`..., unless `out` is itself the winner's
    .py file. Nothing is written if a different file is in the way. No reward code is run.
    """
    if top < 1:
        raise InputError(f"Cannot export the top {top}. Ask for 1 or more.")
    summary, info = workspace.summary(), workspace.report_plan().task
    if summary.winner is None:
        raise NoWinner("No candidate of this search reached a trained policy, so there is nothing to export.")
    members = _best_first(workspace.state(len(summary.rounds)), summary.winner.id)[:top]
    if len(members) < top:
        log.warning("Only %d candidates were trained, so only those are exported.", len(members))
    recall_interpreter(workspace.suite_python())
    task = task_parts(_find_task(workspace, info))
    files = {}
    for rank, member in enumerate(members, 1):
        policy, path = _policy(workspace, member), _path(out, rank)
        planned = standalone(policy) is None
        trained = workspace.trainings(member.round).results[member.id]
        opening = header(summary, member, info.goal, planned, trained.policy_env_steps)
        files[path] = f"{opening}\n\n{_code(member, policy, info, task)}".encode()
        if planned:
            log.warning("%s: %s", member.id, PLANNED)
        else:
            files[path.with_suffix(".npz")] = _npz(policy)
    for path, data in files.items():
        if path.exists() and not (path.is_file() and path.read_bytes() == data):
            raise InputError(f"{path} already exists and is different. Move it, or export to another place.")
    for path, data in files.items():
        write_bytes(path, data)
    return list(files)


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


def _policy(workspace: Workspace, member: EvaluatedCandidate) -> Policy:
    path = workspace.folder("train", member.round) / Path(member.policy or "policy").name
    try:
        return Policy(*read_arrays(path))
    except (OSError, SafetensorError):
        raise DamagedFile(f"{path} is missing or damaged. Run the search again to rebuild it.") from None


def _npz(policy: Policy) -> bytes:
    arrays: dict[str, Any] = {k: v for k, v in sorted(policy.arrays.items()) if not k.startswith(_LEARNING_ARRAYS)}
    about = json.dumps(dict(policy.about))
    buffer = io.BytesIO()
    np.savez(buffer, format=POLICY_FORMAT, about=about, **arrays)
    return buffer.getvalue()


def _code(member: EvaluatedCandidate, policy: Policy, info: TaskInfo, task: list[Part]) -> str:
    shapes = "".join(f"    {field.name!r}: {field.shape},\n" for field in info.fields)
    constants = (
        f"FIELD_SHAPES = {{\n{shapes}}}\n"
        "# Set if the policy sees what the reward's own `observation` returns.\n"
        f"OBSERVATION_SIZE = {member.observation_size if policy.about['own_observation'] else None}\n"
        f"POLICY_FORMAT = {POLICY_FORMAT}"
    )
    acting = standalone(policy) or Policy.__module__
    library = [carried(module) for module in ("rewardsmith.tasks.fields", acting, "rewardsmith.export.runtime")]
    rest = _joined([_title("The wrapper and the policy"), Part(constants), *library, _title("The task"), *task])
    whole = _joined([_title("The reward"), reward_part(member.reward, rest), rest])
    return f"{import_block(whole.imports)}\n\n{whole.code}\n"


def _title(text: str) -> Part:
    return Part(f"# {f' {text} ':-^100}")


def _joined(parts: list[Part]) -> Part:
    imports = tuple(line for part in parts for line in part.imports)
    return Part("\n\n\n".join(part.code for part in parts), imports)
