"""Keeps model-written code from running on a machine that cannot confine it, unless the user opts in.

The sandbox closes files and the network with seccomp. The other layers leave gaps without it: Landlock allows
`chmod` and UDP, and resource limits allow deleting and renaming. Code from the grammar or the grid, and the user's
own files, run in whatever sandbox the machine has.
"""

import os
from pathlib import Path

from rewardsmith.config.settings import Settings
from rewardsmith.errors import RewardFault, SetupError
from rewardsmith.sandbox import process
from rewardsmith.sandbox.source import parse
from rewardsmith.store.workspace import Workspace
from rewardsmith.verify.extract import fenced

OPT_IN = "REWARDSMITH_ALLOW_UNCONFINED"
_LAYER_NAMES = {"rlimits": "resource limits", "landlock": "Landlock", "seccomp": "seccomp"}


def sandbox_layers() -> str:
    """The layers that hold on this machine, in words, for `check` and the report. Keep it out of stored records."""
    held = process.protections()
    text = ", ".join(["static rules", *(name for key, name in _LAYER_NAMES.items() if key in held)])
    if missing := [name for key, name in _LAYER_NAMES.items() if key not in held]:
        text += f"; no {' or '.join(missing)}"
    if _is_confined():
        return text
    if _opted_in():
        return f"{text}. Model-written code runs unconfined, because {OPT_IN}=1"
    return f"{text}. Model-written code would be unconfined, so it runs only if you set {OPT_IN}=1"


def require_consent(settings: Settings) -> None:
    """Raises SetupError if a search with these settings holds model-written code that may not run here."""
    if not _may_run() and has_model_code(settings):
        raise _refusal("This search has rewards that a model writes")


def require_consent_for_file(path: Path, text: str) -> None:
    """Raises SetupError if the file is a model's whole reply or a model-written winner, and may not run here."""
    if not _may_run() and _is_model_file(path, text, set()):
        raise _refusal(f"{path} was written by a model")


def require_consent_on_node() -> None:
    """For a cluster's node that is sent model-written code. Its own kernel and its own environment decide."""
    if not _may_run():
        raise _refusal("A node of the cluster was sent rewards that a model wrote")


def has_model_code(settings: Settings) -> bool:
    """Whether the search's proposer answers prompts, or the search starts from a model's reward."""
    return _has_model_code(settings, set())


def _has_model_code(settings: Settings, visited: set[Path]) -> bool:
    if settings.reads_prompts:
        return True
    if settings.search.after and _holds_model_code(Path(settings.search.after).expanduser(), visited):
        return True
    for path in (Path(name).expanduser() for name in settings.search.start_from):
        if _is_model_file(path, path.read_text("utf-8", "replace") if path.is_file() else "", visited):
            return True
    return False


def _is_model_file(path: Path, text: str, visited: set[Path]) -> bool:
    try:
        parse(text)
    except RewardFault:
        if fenced(text):
            return True
    folder = path.resolve().parent
    in_search = folder.name == "winner" and (folder.parent / "summary.json").exists()
    return in_search and _holds_model_code(folder.parent, visited)


def _holds_model_code(folder: Path, visited: set[Path]) -> bool:
    """A search whose settings can no longer be read counts as a model's."""
    if (folder := folder.resolve()) in visited:
        return False
    visited.add(folder)
    for search in (Workspace.of_run(folder), Workspace.of_project(folder), Workspace.of_project(folder.parent)):
        if plan := search.stored_plan():
            return _has_model_code(plan.settings, visited)
    return True


def _is_confined() -> bool:
    return "seccomp" in process.protections()


def _opted_in() -> bool:
    return os.environ.get(OPT_IN) == "1"


def _may_run() -> bool:
    return _opted_in() or _is_confined()


def _refusal(subject: str) -> SetupError:
    return SetupError(
        f"{subject}, and this machine cannot confine such code: without Linux's seccomp, it could change your files "
        "or reach the network. Run rewardsmith on Linux (x86-64 or ARM64), for example in a container. Or, if you "
        f"trust the model, set the environment variable {OPT_IN}=1."
    )
