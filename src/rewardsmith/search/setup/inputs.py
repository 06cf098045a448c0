"""What decides a search besides its settings and its task: our code, plug-ins, and the files that the settings name."""

from pathlib import Path

from rewardsmith import plugins
from rewardsmith.config.methods import load_preset
from rewardsmith.config.settings import PARTS, Settings
from rewardsmith.errors import InputError
from rewardsmith.models.command import command_files, file_digest
from rewardsmith.records.base import digest
from rewardsmith.store.cache import Store
from rewardsmith.store.keys import code_digest, simulation_code
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.catalog import task_files
from rewardsmith.tasks.loading.fingerprint import part_inputs
from rewardsmith.tasks.loading.pinning import Inputs

_ALWAYS_IN_USE: tuple[plugins.Group, ...] = ("checks", "policies")


def code_digests(settings: Settings) -> dict[str, str]:
    """For each stage, a digest of the code that it runs: ours, the chosen parts' and that of `model.command`."""
    programs = {
        section: [file_digest(path) for path in command_files(getattr(settings, section), Store.default())]
        for section in ("model", "judge")
    }
    asks_a_model = ("generate", "verify", "evaluate", "report")
    return {
        stage: f"{code}-{digest(programs)}" if stage in asks_a_model and any(programs.values()) else code
        for stage, code in stage_code(settings).items()
    }


def stage_code(settings: Settings) -> dict[str, str]:
    """The same without the model's program, whose list of files shrinks when its log is recognised."""
    search, parts = code_digest("search"), parts_inputs(settings)

    def with_parts(code: str, *groups: str) -> str:
        return digest(code, [part.fingerprint for key, part in parts.items() if key.partition(":")[0] in groups])

    return {
        "generate": with_parts(search, "proposers", "strategies"),
        "verify": with_parts(search, "proposers", "checks"),
        "train": with_parts(simulation_code(), "learners", "planners", "policies"),
        "evaluate": with_parts(search, "evaluators", "policies"),
        "select": with_parts(search, "strategies"),
        "report": with_parts(code_digest("report"), "learners", "policies"),
    }


def parts_inputs(settings: Settings) -> dict[str, Inputs]:
    """Of each part that is not ours, by `group:name`. Every installed check and kind of policy may be used."""
    chosen = [(group, settings.part(key)) for key, group in PARTS.items()]
    chosen += [(group, name) for group in _ALWAYS_IN_USE for name in plugins.names(group)]
    return {f"{group}:{name}": inputs for group, name in chosen if (inputs := part_inputs(group, name))}


def user_files(settings: Settings) -> list[Path]:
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
