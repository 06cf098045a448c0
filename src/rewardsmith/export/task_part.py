"""Writes the code that defines `task` in an export."""

import ast
import dataclasses
from functools import partial
from pathlib import Path

from rewardsmith.errors import InputError
from rewardsmith.export.source_text import Part, carried, quoted
from rewardsmith.sandbox.source import replaced
from rewardsmith.tasks.field_source import field_source
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.importer import Source
from rewardsmith.tasks.loading.catalog import BUILT_IN, load_task, task_files, task_sources
from rewardsmith.tasks.task import Task

_API = "_task_api"


def task_parts(name: str) -> list[Part]:
    task = load_task(name)
    if name in BUILT_IN:
        return _built_in(task)
    sources = task_sources(name)
    if sources is None:
        raise InputError(f"{name} was installed without its source, which an export needs. Reinstall it.")
    package = None if task_files(name) else sources.main.partition(".")[0]
    entries = []
    for module, source in sources.modules.items():
        text = _without_rewardsmith(source)
        # An installed package supplies the modules that need no change.
        if not package or module == sources.main or text != source.text:
            path = "/".join(Path(source.path).parts[-1 - module.count(".") - source.is_package :])
            entries.append(f"    {module!r}: ({path!r}, {quoted(text)}),\n")
    code = f"_TASK_FILES = {{\n{''.join(entries)}}}\n"
    code += f"task = _run_task(_TASK_FILES, {sources.attribute!r}, {package!r})"
    return [carried("rewardsmith.tasks.importer"), carried("rewardsmith.export.embedded"), Part(code)]


def _built_in(task: Task) -> list[Part]:
    parts, env = [], repr(task.env)
    if isinstance(task.env, partial):
        builder = task.env.func
        parts.append(carried(builder.__module__))
        env = f"partial({', '.join([builder.__name__, *map(repr, task.env.args)])})"
    fields = "".join(f"        {name!r}: {_field(field)},\n" for name, field in task.fields.items())
    apart = ("env", "goal", "fields", "python")
    options = {f.name: getattr(task, f.name) for f in dataclasses.fields(Task) if f.init and f.name not in apart}
    rest = "".join(f"    {name}={value!r},\n" for name, value in options.items() if value)
    code = f"task = Task(\n    env={env},\n    goal={task.goal!r},\n    fields={{\n{fields}    }},\n{rest})"
    return [*parts, Part(code, ("from functools import partial",) if parts else ())]


def _field(field: Field) -> str:
    if field.get:
        source = f"get={field_source(field)}"
    else:
        source = f"info={field.info!r}" if field.info else f"obs={field.obs!r}".replace(", None)", ")")
    return f"Field({source}, doc={field.doc!r})"


def _without_rewardsmith(source: Source) -> str:
    """The source, importing `Task` and `Field` from the export instead."""
    tree = ast.parse(source.text)
    edits: list[tuple[ast.stmt | ast.expr, str]] = []
    bound = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and _is_ours(node.module) and not node.level:
            if node in tree.body:
                _refuse_others(source, node.lineno, [alias.name for alias in node.names])
            edits.append((node, ast.unparse(ast.ImportFrom(_API, node.names, 0))))
        elif isinstance(node, ast.Import) and any(_is_ours(alias.name) for alias in node.names):
            names = [ast.alias(_API, a.asname or "rewardsmith") if _is_ours(a.name) else a for a in node.names]
            bound |= {alias.asname for alias in names if alias.name == _API}
            edits.append((node, ast.unparse(ast.Import(names))))
    for statement in tree.body:
        for node in ast.walk(statement) if isinstance(statement, ast.Assign) else ():
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in bound:
                _refuse_others(source, node.lineno, [node.attr])
    return replaced(source.text, edits)


def _is_ours(module: str | None) -> bool:
    return (module or "").partition(".")[0] == "rewardsmith"


def _refuse_others(source: Source, line: int, names: list[str]) -> None:
    if others := [name for name in names if name not in ("Task", "Field", "*")]:
        raise InputError(
            f"{source.path}, line {line}: the task uses rewardsmith's {others[0]}, and an export carries only "
            "Task and Field. Define the task with those two alone."
        )
