"""The files that decide a search besides its settings: the user's, and our own code and prompts."""

from pathlib import Path

import rewardsmith
from rewardsmith import plugins
from rewardsmith.config.methods import load_preset
from rewardsmith.config.settings import PARTS, Settings
from rewardsmith.errors import InputError
from rewardsmith.store.files import digest_files
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.catalog import task_files
from rewardsmith.tasks.loading.edits import edited_files

PACKAGE = Path(rewardsmith.__file__).parent
_PLAYING = ("rewards", "sandbox", "policies", "tasks/sim")
CODE = {
    "generate": ("generate", "select", "evaluate/judge*", "evaluate/prompts"),
    "verify": ("verify", "generate", "audit", *_PLAYING, "search/stages/forms.py", "search/stages/probing.py"),
    "train": ("train", *_PLAYING),
    "evaluate": ("evaluate", "audit", *_PLAYING, "search/stages/distances.py", "search/stages/probing.py"),
    "select": ("select",),
    "report": ("report", "search/finish", "generate/prompts/ranges.md", "train", "evaluate", "audit", *_PLAYING),
}
"""What each stage runs, besides its own file."""


def code_files(stage: str, settings: Settings) -> list[Path]:
    """Ours, and what can be edited of the parts that others wrote."""
    places = [place for name in (f"search/stages/{stage}.py", *CODE[stage]) for place in PACKAGE.glob(name)]
    paths = sorted(path for place in places for path in (place, *place.glob("**/[!.]*")))
    ours = [path for path in paths if path.suffix != ".pyc" and path.is_file()]
    keys = [key for key in PARTS if key.partition(".")[0] in CODE[stage]]
    return [*ours, *(path for key in keys for path in part_files(key, settings))]


def part_files(key: str, settings: Settings) -> list[Path]:
    if (name := settings.part(key)).lower().endswith(".py"):
        return list(plugins.load(PARTS[key], name).files(name))
    package = plugins.package(PARTS[key], name)
    return edited_files(package) if package else []


def code_digests(settings: Settings) -> dict[str, str]:
    return {stage: digest_files(code_files(stage, settings)) for stage in CODE}


def own_files(settings: Settings) -> list[Path]:
    """The user's files that the settings name."""
    rewards = [Path(path).expanduser() for path in settings.search.start_from]
    return [*task_files(settings.task), *load_preset(settings.method).files, *rewards, *earlier_files(settings)]


def earlier_search(folder: str) -> Workspace:
    try:
        return Workspace.finished(Path(folder).expanduser())
    except InputError as error:
        raise InputError(f"search.after: {error}") from None


def earlier_files(settings: Settings) -> list[Path]:
    """The winning reward and policy of `search.after`, if it is set."""
    if not settings.search.after:
        return []
    files = earlier_search(settings.search.after)
    if not (winner := files.summary().winner):
        raise InputError(f"search.after: the search in {settings.search.after} has no winner to start from.")
    return [files.reports / winner.reward_file, files.reports / winner.policy_file]
