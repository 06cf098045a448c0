"""The fingerprints of a task, a trainer file and a plug-in: digests of their code and of all that they read."""

import ast
import sys
import warnings
from collections import Counter
from contextlib import redirect_stdout, suppress
from functools import lru_cache
from importlib import metadata
from pathlib import Path

import gymnasium

from rewardsmith import plugins
from rewardsmith.records.base import digest
from rewardsmith.tasks.bridge.interpreter import inventory
from rewardsmith.tasks.loading import pinning
from rewardsmith.tasks.loading.inputs import Tracked, fingerprinted, package_inputs, track_file, track_package
from rewardsmith.tasks.loading.inputs import package_version as package_version
from rewardsmith.tasks.loading.pinning import Inputs
from rewardsmith.tasks.sources import TaskSources, of_file
from rewardsmith.tasks.task import Task

_WORDING = {"Task": ("goal", "action_doc"), "Field": ("doc", "kind", "role"), "Requirement": ("doc", "unit")}
_NOT_SIMULATORS = {"numpy", "rewardsmith", *sys.stdlib_module_names}
# Gymnasium's own environments import these only when they are built.
_ENGINES = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "Box2D"}


def source_digest(task: Task, identity: str | TaskSources) -> str:
    """Covers the task's code without its wording, and its packages' versions. A built-in's `identity` is its name.

    Searches of every stored format hold this digest, and are compared by it, so its recipe must not change.
    """
    python = task.interpreter()
    versions = (
        {"there": digest(inventory(python))} if python else {name: package_version(name) for name in task.packages}
    )
    if isinstance(identity, str):
        return digest(identity, 1, versions)
    versions |= {name: found for name in _imported(task, identity) if (found := package_version(name))}
    code = {
        "" if name == identity.main else name: _without_wording(source.text, name == identity.main)
        for name, source in identity.modules.items()
    }
    return digest(code, identity.attribute, 1, versions)


def task_inputs(name: str, task: Task, identity: str | TaskSources, tracked: Tracked | None) -> Inputs:
    """What the loaded task depends on now. It builds one environment of a user's task, and takes no step."""
    packages, early = {"numpy", "gymnasium"}, {}
    if not task.interpreter():
        packages |= {*task.packages, *_imported(task, identity)}
    if tracked and not isinstance(identity, str):
        if name not in tracked.early:
            if not task.interpreter():
                _build_once(task)
            # A module whose import was recorded counts file by file, so its whole package need not.
            unseen = packages - tracked.imported_packages()
            tracked.early[name] = sorted(tracked.recorder.direct | {f"package:{package}" for package in unseen})
            tracked.search_path = list(sys.path)
        reads = tracked.reads()
        early = {each: reads[each] for each in tracked.early[name] if each in reads}
        packages = {each.removeprefix("package:") for each in tracked.early[name] if each.startswith("package:")}
    return fingerprinted(source_digest(task, identity), early | package_inputs(packages), tracked)


def _build_once(task: Task) -> None:
    # Whatever goes on to use a broken environment names the fault.
    with suppress(Exception, SystemExit), warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
        task.make_env().close()


def part_inputs(group: plugins.Group, name: str) -> Inputs | None:
    """What a trainer file or an installed part depends on. None for a built-in part, which is our own code."""
    if (tracked := track_part(group, name)) is None:
        return None

    def find() -> Inputs:
        if found := tracked.sources:
            code, packages = digest([text for _, text in found.files()]), set()
        else:
            code, packages = name, {tracked.recorder.package}
        return fingerprinted(code, package_inputs(packages), tracked).model_copy(update={"part": (group, name)})

    return pinning.once(pinning.INPUTS, f"{group}:{name}", find)


def track_part(group: plugins.Group, name: str) -> Tracked | None:
    """Records the part's reads from now on."""
    if group == "learners" and name.lower().endswith(".py"):
        return track_file(trainer_sources(name))
    package = plugins.package(group, name)
    return track_package(package) if package else None


def trainer_sources(name: str) -> TaskSources:
    """Read once in a command, so that an edit during a search cannot be filed under the old text."""
    return pinning.once(pinning.SOURCES, f"trainer {name}", lambda: of_file(Path(name).expanduser(), "_trainer"))


def track_plugins() -> None:
    """Call it before the settings are read: that imports the chosen plug-ins, which may read files as they load."""
    for distribution in metadata.distributions():
        for entry in distribution.entry_points:
            if entry.group.startswith("rewardsmith."):
                track_package(entry.module.partition(".")[0])


def _imported(task: Task, identity: str | TaskSources) -> set[str]:
    if isinstance(identity, str) or task.interpreter():
        return set()
    return {*identity.external, *_engines(task)} - _NOT_SIMULATORS - {*identity.modules}


def _engines(task: Task) -> set[str]:
    """Modules behind the Gymnasium id that the task names."""
    spec = gymnasium.registry.get(task.env.rpartition(":")[2]) if isinstance(task.env, str) else None
    if spec is None:
        return set()
    home = spec.entry_point if isinstance(spec.entry_point, str) else spec.entry_point.__module__
    engines = {engine for prefix, engine in _ENGINES.items() if home.startswith(prefix)}
    return engines | {home.partition(":")[0].partition(".")[0]}


@lru_cache(256)
def _without_wording(text: str, is_main: bool) -> str:
    """The module as code, without comments, docstrings, layout or wording."""
    tree = ast.parse(text)
    before = _mentions(tree)
    ours = _our_names(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            first, *rest = ast.unparse(node.func).split(".")
            wording = _WORDING.get([ours[first], *rest][-1], ()) if first in ours else ()
            node.keywords = [keyword for keyword in node.keywords if keyword.arg not in wording]
        elif isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_idle(statement)]
    if is_main:
        # `GOAL = "..."` is wording too if only wording used it. In another module, an importer might use it.
        spent = {name for name, count in _mentions(tree).items() if count == 1 and before[name] > 1}
        tree.body = [statement for statement in tree.body if _text_constant(statement) not in spent]
    return ast.unparse(tree)


def _our_names(tree: ast.AST) -> dict[str, str]:
    """What the module calls the names that it imports from rewardsmith. The user may have a `Task` too."""
    ours: dict[str, str] = {}
    others = set()
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names) | ast.ImportFrom(names=names):
                for alias in names:
                    if (getattr(node, "module", None) or alias.name).partition(".")[0] != "rewardsmith":
                        others.add(alias.asname or alias.name)
                    elif alias.name == "*":
                        ours |= {name: name for name in _WORDING}
                    else:
                        ours[alias.asname or alias.name.partition(".")[0]] = alias.name
            case ast.ClassDef(name=name) | ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                others.add(name)
    return {name: meant for name, meant in ours.items() if name not in others}


def _mentions(tree: ast.AST) -> Counter[str]:
    return Counter(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))


def _is_idle(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Expr(value=ast.Constant()):
            return True
    return False


def _text_constant(statement: ast.stmt) -> str | None:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=str())):
            return name
    return None
