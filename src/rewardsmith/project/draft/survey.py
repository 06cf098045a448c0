"""Imports an environment by name, and records what its observation and `info` hold in a few random episodes."""

import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rewardsmith.errors import InputError, nearest
from rewardsmith.records.arrays import Array
from rewardsmith.tasks import probe
from rewardsmith.tasks.field_source import field_source
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.reading import on_newest_frame
from rewardsmith.tasks.sim.rollout import random_actor
from rewardsmith.tasks.stepping import EnvDriver, native_action
from rewardsmith.tasks.task import MAX_EPISODE_STEPS, Task
from rewardsmith.tasks.wrappers import space_parts, stacked_frames

EPISODES, FEWEST_STEPS, MOST_STEPS, MOST_DOC_CHARS = 4, 50, 2000, 8000


@dataclass(frozen=True)
class Origin:
    """An environment's id or factory, and how a task file refers to it."""

    env: Any
    imports: tuple[str, ...]
    expression: str
    """How a task file writes `env`."""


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


def locate(name: str, folder: Path) -> Origin:
    """From `Id-v0`, `module:Id-v0` or `module:factory`, for a task file in `folder`."""
    module, _, attribute = name.strip().rpartition(":")
    if not module:
        return Origin(attribute, (), repr(attribute))
    path = Path(module) if module.endswith(".py") else None
    home, module = (path.parent, path.stem) if path else (Path(), module)
    if not all(part.isidentifier() for part in module.split(".")):
        raise InputError(f"{module!r} cannot be imported. Give a Gymnasium id, package:Id-v0 or module:factory.")
    before = list(sys.path)
    sys.path += [str(folder.resolve()), str(home.resolve())]
    try:
        found = import_module(module)
    finally:
        sys.path[:] = before
    top, file = home.resolve() / module.partition(".")[0], Path(found.__file__ or "/")
    if home.resolve() != folder.resolve() and (file == top.with_suffix(".py") or file.is_relative_to(top)):
        raise InputError(f"{file} must lie beside the task file, so that edits are noticed. Give an --out in {home}/.")
    if not attribute.isidentifier():
        return Origin(attribute, (), repr(f"{module}:{attribute}"))
    if not callable(getattr(found, attribute, None)):
        raise InputError(f"{module} has no function or class {attribute!r}. {nearest(attribute, dir(found))}")
    return Origin(getattr(found, attribute), (f"from {module} import {attribute}",), attribute)


def survey(origin: Origin, arguments: Mapping[str, Any]) -> Survey:
    stub = Task(env=origin.env, env_kwargs=arguments, goal="?", fields={"obs": Field(obs=...)})
    with closing(probe.build_env(stub, render=False)[0]) as env:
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
                obs, reward, ended, cut, info = driver.step(
                    int(action) if isinstance(space, spaces.Discrete) else action
                )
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
        doc = _without_reward(type(env.unwrapped).__doc__ or "")
    return Survey(readings, str(space)[:500], doc, limit if limit and limit <= MAX_EPISODE_STEPS else None, longest)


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
