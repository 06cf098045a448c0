"""Writes and checks a draft task file for `rewardsmith new`.

It imports the environment by name, and surveys what its observation and `info` hold in a few random episodes.
A model answers with an `Outline`, which is data, so none of its code enters the file.
"""

import inspect
import keyword
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, redirect_stdout, suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from jinja2 import Template
from pydantic import BaseModel, FiniteFloat, NonNegativeInt, StringConstraints

from rewardsmith.errors import InputError, RewardsmithError, SetupError
from rewardsmith.models.model import Model
from rewardsmith.project.origin import Origin, as_batched, locate, refuse_batched
from rewardsmith.records.arrays import Array
from rewardsmith.records.calls import Message, Request
from rewardsmith.records.task import SuccessAt
from rewardsmith.store.cache import Store
from rewardsmith.store.files import write_bytes
from rewardsmith.tasks import probe
from rewardsmith.tasks.faults import TaskFault, error_line, explain
from rewardsmith.tasks.field_source import field_source
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.opengl import drop_broken_backend
from rewardsmith.tasks.reading import on_newest_frame
from rewardsmith.tasks.sim.coverage import coverage_set
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.rollout import random_actor
from rewardsmith.tasks.stepping import EnvDriver, native_action
from rewardsmith.tasks.task import MAX_EPISODE_STEPS, Task
from rewardsmith.tasks.vector import SingleCopy
from rewardsmith.tasks.wrappers import space_parts, stacked_frames

EPISODES, FEWEST_STEPS, MOST_STEPS, MOST_DOC_CHARS = 4, 50, 2000, 8000


@dataclass(frozen=True)
class Reading:
    """An array of the observation, or a number or array in `info`."""

    field: Field
    values: Array
    """At every step that reported it."""
    always: bool

    @property
    def key(self) -> str:
        return self.field.info or "_".join(map(str, self.field.obs))


@dataclass(frozen=True)
class Survey:
    """What the random episodes showed of an environment."""

    readings: dict[str, Reading]
    """By the expression that reads it, such as `obs['goal']`."""
    actions: str
    doc: str
    limit: int | None
    """The time limit that it declares."""
    longest: int | None
    """Where it declares none: the step at which it cut an episode short."""


def survey(origin: Origin, arguments: Mapping[str, Any]) -> Survey:
    stub = Task(**{origin.argument: origin.env}, env_kwargs=arguments, goal="?", fields={"obs": Field(obs=...)})
    with closing(probe.build_env(stub, render=False)[0]) as env:
        refuse_batched(env)
        space, limit, longest = env.action_space, probe.declared_time_limit(env), None
        random_policy: Any = random_actor(probe.describe_actions(space, ""), np.random.default_rng(0))
        driver = EnvDriver(env, {}, reads_obs=False, reads_info=False)
        probe.first_step(driver)
        noise = _unseeded(driver.first_step(), driver.first_step())
        parts = {field_source(field): field for field in _parts(env.observation_space)}
        newest = on_newest_frame(parts, env.observation_space, stacked_frames(env))
        seen, fields = defaultdict(list), {}
        rewards: list[Any] = []
        for seed in range(EPISODES):
            driver.reset(seed)
            for step in range(1, max(MOST_STEPS - len(rewards), FEWEST_STEPS) + 1):
                action = native_action(random_policy(None, None), space.shape, space.dtype)
                try:
                    obs, reward, ended, cut, info = driver.step(
                        int(action) if isinstance(space, spaces.Discrete) else action
                    )
                except TaskFault:
                    if not rewards:
                        raise
                    break  # Such as a batch that loses its last states. The draft is of use, and its check says so.
                rewards.append(reward)
                for field in (*parts.values(), *(Field(info=k) for k in info if isinstance(k, str))):
                    with suppress(TypeError, ValueError):  # `info` may hold anything.
                        source = field_source(field)
                        seen[source].append(newest.get(source, field).read(obs, info, env))
                        fields[source] = field
                longest = step if cut else longest
                if ended or cut:
                    break
        readings = {
            source: Reading(field, np.array(seen[source]), len(seen[source]) == len(rewards))
            for source, field in fields.items()
            if _is_usable(seen[source]) and field.info not in noise and not _is_reward(field, seen[source], rewards)
        }
        doc = _without_reward(type(_documented(env.unwrapped)).__doc__ or "")
    return Survey(readings, str(space)[:500], doc, limit if limit and limit <= MAX_EPISODE_STEPS else None, longest)


def _documented(env: Any) -> Any:
    """The simulator itself, beneath what shows one copy of it or runs several side by side."""
    if not isinstance(env, SingleCopy):
        return env
    batch = env.driver.env.unwrapped
    return batch.envs[0].unwrapped if isinstance(batch, SyncVectorEnv) else batch


def _parts(space: Any) -> list[Field]:
    return [Field(obs=path) for path, _ in space_parts(space)]


def _unseeded(first: Any, second: Any) -> set[str]:
    """The keys of `info` that differ between two equal starts, as a clock does. Results would not repeat with them."""
    if repr(first[1][0]) != repr(second[1][0]):
        return set()
    infos = [(one[-1], other[-1]) for one, other in zip(first, second, strict=True)]
    return {key for one, other in infos for key in one if repr(one[key]) != repr(other.get(key))}


def _is_usable(values: list[Array]) -> bool:
    return len({value.shape for value in values}) == 1 and values[0].size > 0 and bool(np.isfinite(values).all())


def _is_reward(field: Field, values: list[Array], rewards: list[Any]) -> bool:
    """Whether a key of `info` is the reward, by its name or its values. A flag may equal a sparse reward."""
    same = np.array_equal(values, rewards) and len(np.unique(values)) > 2
    return field.info is not None and bool(same or re.search(r"(?i)(?<![a-z])(rew|rwd)|reward", field.info))


def _without_reward(doc: str) -> str:
    """The environment's own reward stays out of the draft, in words as in `info`, since proposers read the draft."""
    sections = re.split(r"(?m)^(?=#+ )", inspect.cleandoc(doc))
    return "".join(s for s in sections if not re.match(r"#+ .*(reward|version)", s, re.IGNORECASE))[:MOST_DOC_CHARS]


MOST_SPLIT = 24
"""A flat observation of at most this many values gets a field for each."""
MOST_FIELD_SIZE = 1000
Words = Annotated[str, StringConstraints(max_length=2000)]


class Named(BaseModel):
    name: Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,79}$")]
    source: str
    """A key of the survey's readings."""
    indices: list[NonNegativeInt] | None = None
    doc: Words = ""
    kind: Literal["position", "angle", "velocity", "flag", "other"] | None = None
    role: Literal["effector", "object", "goal"] | None = None


class Condition(BaseModel):
    """A bound on a field, or on its distance from the field `minus`. For a vector, the bound is on its length."""

    field: str
    minus: str | None = None
    above: FiniteFloat | None = None
    below: FiniteFloat | None = None


class Outline(BaseModel):
    fields: list[Named]
    action_doc: Words = ""
    success_key: str | None = None
    success: list[Condition] = []
    """All must hold."""
    success_at: SuccessAt = "last"


def default_outline(found: Survey) -> Outline:
    """An outline without a model, from the keys' names and the table of observations in Gymnasium's docstrings."""
    success_keys = [r.key for r in found.readings.values() if _is_success_flag(r)]
    fields: dict[str, Named] = {}
    for source, reading in found.readings.items():
        if reading.always and reading.key not in success_keys and reading.values[0].size <= MOST_FIELD_SIZE:
            for field in _fields(source, reading, found.doc):
                while field.name in fields or keyword.iskeyword(field.name):
                    field.name += "_"
                fields[field.name] = field
    at_goal = [Condition(field="achieved_goal", minus="desired_goal", below=0.05)]
    return Outline(
        fields=list(fields.values()),
        success_key=success_keys[0] if success_keys else None,
        success=at_goal if not success_keys and {"achieved_goal", "desired_goal"} <= fields.keys() else [],
    )


def _is_success_flag(reading: Reading) -> bool:
    named = re.fullmatch(r"(is_?)?(success|successful|solved|goal_(reached|achieved|met))", reading.key, re.IGNORECASE)
    return bool(named and reading.field.info and reading.values[0].size == 1 and np.isin(reading.values, (0, 1)).all())


def _fields(source: str, reading: Reading, doc: str) -> Iterator[Named]:
    shape = reading.values.shape[1:]
    if source == "obs" and len(shape) == 1:
        table = "".join(re.findall(r"(?msi)^#+ observation.*?(?=^#+ |\Z)", doc))
        rows = re.findall(r"(?m)^\| *(\d+) *\|([^|]+)\|", table)[: shape[0]]
        meanings = [text.strip() for at, (index, text) in enumerate(rows) if int(index) == at]
        if len(meanings) == shape[0]:
            yield from (Named(name=_name(m), source=source, indices=[at], doc=m) for at, m in enumerate(meanings))
            return
        if shape[0] <= MOST_SPLIT:
            yield from (Named(name=f"obs_{at}", source=source, indices=[at]) for at in range(shape[0]))
            return
    roles = {"achieved_goal": "effector", "desired_goal": "goal"}
    yield Named.model_validate({"name": _name(reading.key), "source": source, "role": roles.get(reading.key)})


def _name(text: str) -> str:
    words = [word for word in re.findall("[a-z0-9]+", text.lower()) if word not in ("the", "of", "a", "along")]
    name = "_".join(words[:6])[:60]
    return name if name[:1].isalpha() else f"obs_{name}".rstrip("_")


GUESSED_LIMIT = 500
MODEL_SUFFIXES = (".xml", ".mjcf", ".urdf", ".xacro", ".sdf", ".mjb", ".usd", ".usda")
"""Of robots' files. All but MJCF are refused by name, and not taken for a misspelt Gymnasium id."""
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
    drop_broken_backend()
    if env.strip().lower().endswith(MODEL_SUFFIXES):
        return _draft_robot(Path(env.strip()).expanduser(), goal, out, arguments, store)
    try:
        with redirect_stdout(sys.stderr):
            origin = as_batched(locate(env, out.parent), arguments)
            found = survey(origin, arguments)
    except (Exception, SystemExit) as error:
        if isinstance(error, RewardsmithError) and not isinstance(error, TaskFault):
            raise
        raise SetupError(explain(error, env, [])) from error

    def written(outline: Outline, by_model: bool) -> str | None:
        return _write_and_check(out, _text(origin, arguments, goal, found, outline, by_model), store)

    outline, todo, problem = None, [], None
    if model:
        [call] = model.ask([_request(env, goal, found)])
        reply = call.reply.rpartition("</think>")[2]
        try:
            outline = Outline.model_validate_json(reply[reply.find("{") : reply.rfind("}") + 1])
            problem = written(outline, by_model=True)
        except (ValueError, LookupError) as error:
            problem = error_line(error)
        if problem:
            todo.append(f"The model's answer could not be used, so the draft was made without it. {problem}")
    if problem or not outline:
        problem = written(outline := default_outline(found), by_model=False)
    todo += [f"Fix this first: {problem}"] if problem else _todo(outline, coverage_set(str(out), store).step_score)
    return Draft(out, not problem, out.read_text("utf-8").count(_GUESS), tuple(todo))


def _draft_robot(xml: Path, goal: str, out: Path, arguments: Mapping[str, Any], store: Store) -> Draft:
    from rewardsmith.project.robot_draft import robot_draft  # It loads MuJoCo.

    if arguments:
        raise InputError("An MJCF file takes no --arg. Leave it out, and edit `Robot(...)` in the draft.")
    try:
        text, todo = robot_draft(xml, goal, out)
    except TaskFault as error:
        raise InputError(str(error)) from error
    problem = _write_and_check(out, text, store)
    return Draft(out, not problem, text.count(_GUESS), (f"Fix this first: {problem}",) if problem else tuple(todo))


def _write_and_check(out: Path, text: str, store: Store) -> str | None:
    """Writes the file, and returns the error from checking it, if there is one."""
    write_bytes(out, text.encode())
    try:
        describe(str(out), store)
    except RewardsmithError as error:
        return str(error)
    return None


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
    prompt = Template((files(__package__) / "draft_prompt.md").read_text("utf-8"), trim_blocks=True)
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
    lines = [f"{origin.argument}={origin.expression},"]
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
