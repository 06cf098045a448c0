"""Writes a draft task file for `rewardsmith new`, checks it as a search would, and lists what is left to do."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Template

from rewardsmith.errors import InputError, RewardsmithError, SetupError
from rewardsmith.models.model import Model
from rewardsmith.project.draft.outline import MOST_SPLIT, Condition, Named, Outline, unaided
from rewardsmith.project.draft.survey import Origin, Reading, Survey, locate, survey
from rewardsmith.records.calls import Message, Request
from rewardsmith.store.cache import Store
from rewardsmith.store.files import write_bytes
from rewardsmith.tasks.faults import TaskFault, brief, explain
from rewardsmith.tasks.loading.describe import describe
from rewardsmith.tasks.sim.coverage import coverage_set

GUESSED_LIMIT = 500
_GUESS = "  # GUESS"


@dataclass(frozen=True)
class Draft:
    file: Path
    ok: bool
    """Whether it passed the check that precedes a search."""
    guesses: int
    """Lines marked GUESS."""
    todo: tuple[str, ...]


def draft(env: str, goal: str, out: Path, arguments: Mapping[str, Any], model: Model | None, store: Store) -> Draft:
    if out.suffix != ".py" or out.exists():
        raise InputError(f"{out} {'already exists' if out.exists() else 'does not end in .py'}. Choose another --out.")
    if not goal.strip():
        raise InputError("The goal is empty. Say in a sentence what the agent should do.")
    try:
        with redirect_stdout(sys.stderr):
            origin = locate(env, out.parent)
            found = survey(origin, arguments)
    except (Exception, SystemExit) as error:
        if isinstance(error, RewardsmithError) and not isinstance(error, TaskFault):
            raise
        raise SetupError(explain(error, env, [])) from error

    def written(outline: Outline, by_model: bool) -> str | None:
        """Writes the file, and returns the error from checking it, if there is one."""
        write_bytes(out, _text(origin, arguments, goal, found, outline, by_model).encode())
        try:
            describe(str(out), store)
        except RewardsmithError as error:
            return str(error)
        return None

    outline, todo, problem = None, [], None
    if model:
        [call] = model.ask([_request(env, goal, found)])
        reply = call.reply.rpartition("</think>")[2]
        try:
            outline = Outline.model_validate_json(reply[reply.find("{") : reply.rfind("}") + 1])
            problem = written(outline, by_model=True)
        except (ValueError, LookupError) as error:
            problem = brief(error)
        if problem:
            todo.append(f"The model's answer could not be used, so the draft was made without it. {problem}")
    if problem or not outline:
        problem = written(outline := unaided(found), by_model=False)
    todo += [f"Fix this first: {problem}"] if problem else _todo(outline, coverage_set(str(out), store).step_score)
    return Draft(out, not problem, out.read_text("utf-8").count(_GUESS), tuple(todo))


def _todo(outline: Outline, step_scores: Any) -> list[str]:
    scored = bool(outline.success or outline.success_key)
    bare = [field.name for field in outline.fields if not field.doc]
    steps = [
        (not scored, 'Replace score="return" with a `success` test, unless that return is what you want raised.'),
        (scored and np.mean(step_scores) > 0.5, "Tighten `success`: random actions pass it at most steps."),
        (bare, f"Name and describe what a reward may need, and delete the rest: {', '.join(bare[:30])}."),
        (not any(f.role for f in outline.fields), "If something must get somewhere, give its position a `role`."),
        (not outline.action_doc, "Say in `action_doc` what the actions do."),
    ]
    return [sentence for applies, sentence in steps if applies]


def _request(env: str, goal: str, found: Survey) -> Request:
    sources = [
        f"{source}: shape {r.values.shape[1:]}, {_ranges(r)}" + ("" if r.always else "; missing at some steps")
        for source, r in found.readings.items()
    ]
    prompt = Template((files(__package__) / "prompt.md").read_text("utf-8"), trim_blocks=True)
    text = prompt.render(env=env, goal=goal, actions=found.actions, doc=found.doc, sources=sources[:200])
    return Request(purpose="draft", messages=(Message(role="user", text=text),), seed=0)


def _ranges(reading: Reading) -> str:
    if reading.values.ndim != 2 or reading.values.shape[1] > 4 * MOST_SPLIT:
        return _range(reading.values)
    return ", ".join(f"[{at}] {_range(column)}" for at, column in enumerate(reading.values.T))


def _range(values: Any) -> str:
    return f"{values.min():.3g} to {values.max():.3g}"


def _text(origin: Origin, arguments: Mapping[str, Any], goal: str, found: Survey, o: Outline, by_model: bool) -> str:
    """The task file. Text from the user, the environment or the model enters only through `repr`."""
    lines = [f"env={origin.expression},"]
    if arguments:
        lines.append(f"env_kwargs={dict(arguments)!r},")
    lines += [f"goal={goal.strip()!r},", "fields={"]
    dimensions = {}
    for named in o.fields:
        place, values = _place(named, found.readings[named.source])
        dimensions[named.name] = values.ndim - 1
        words = "".join(f", {key}={value!r}" for key in ("doc", "kind", "role") if (value := getattr(named, key)))
        mark = f"{_GUESS}; seen" if by_model or words else "  # seen"
        lines.append(f"    {named.name!r}: Field({place}{words}),{mark} {_range(values)}")
    lines.append("},")
    if o.success_key:
        lines.append(f"success={o.success_key!r},{_GUESS}")
    elif o.success:
        tests = " & ".join(test for condition in o.success for test in _tests(condition, dimensions))
        lines.append(f"success=lambda state: {tests},{_GUESS}")
    else:
        lines.append(f"score='return',{_GUESS}: or a test, as in success=lambda state: state.height > 1")
    if o.success_key or o.success:
        lines.append(f"success_at={o.success_at!r},{_GUESS}: at 'any' step, at the 'last', or the 'share' of steps")
    if o.action_doc:
        lines.append(f"action_doc={o.action_doc!r},{_GUESS}")
    if not found.limit:
        lines.append(f"max_steps={found.longest or GUESSED_LIMIT},{_GUESS}: the environment declares no time limit")
    body = "".join(f"    {line}\n" for line in lines)
    imports = [*origin.imports, "from rewardsmith import Field, Task"]
    if "np." in body:
        imports.insert(0, "import numpy as np")
    author = ", with a model's help" if by_model else ""
    opening = f'"""Drafted by `rewardsmith new`{author}. Check each guess. Ranges were seen under random actions."""'
    return "\n".join([opening, "", *imports, "", "task = Task(", f"{body})\n"])


def _place(named: Named, reading: Reading) -> tuple[str, Any]:
    """The argument that reads the field, and its values."""
    field, at = reading.field, named.indices
    if field.info:
        if at and at != list(range(reading.values[0].size)):
            raise ValueError(f"{named.name} takes a part of {named.source}, which can only be read whole")
        default = "" if reading.always else f", default={np.zeros(reading.values.shape[1:]).tolist()!r}"
        return f"info={field.info!r}{default}", reading.values
    parts, values = [repr(key) for key in field.obs], reading.values
    if at and values.ndim > 1:
        index = at[0] if len(at) == 1 else at
        values = values[:, index]
        parts.append(f"slice({at[0]}, {at[-1] + 1})" if at[1:] and set(np.diff(at)) == {1} else repr(index))
    return "obs=" + (f"({', '.join(parts)})" if parts[1:] else "".join(parts) or "..."), values


def _tests(condition: Condition, dimensions: Mapping[str, int]) -> list[str]:
    names = [name for name in (condition.field, condition.minus) if name is not None]
    value = " - ".join(f"state.{name}" for name in names)
    if max(dimensions[name] for name in names):
        value = f"np.linalg.norm({value}, axis=1)"
    elif condition.minus:
        value = f"np.abs({value})"
    bounds = {">": condition.above, "<": condition.below}
    return [f"({value} {sign} {bound!r})" for sign, bound in bounds.items() if bound is not None]
