"""Finds the environment that `rewardsmith new` is given, and whether it is a batched one."""

import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from gymnasium.vector import VectorEnv

from rewardsmith.errors import InputError, nearest

_COUNT_NAMES = ("num_envs", "n_envs")


@dataclass(frozen=True)
class Origin:
    """An environment's id or factory, and how a task file refers to it."""

    env: Any
    imports: tuple[str, ...]
    expression: str
    """How a task file writes `env`."""
    argument: str = "env"
    """The argument of `Task` that takes it: `env` or `vector_env`."""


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


def as_batched(origin: Origin, arguments: Mapping[str, Any]) -> Origin:
    """The origin as a `vector_env` if its factory builds one, and otherwise unchanged. It builds one to see."""
    if isinstance(origin.env, str):
        return origin
    try:
        parameters = inspect.signature(origin.env).parameters
    except ValueError:  # It is written in C.
        return origin
    first = next((p for p in parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)), None)
    count = next((name for name in _COUNT_NAMES if name in parameters), None)
    if count is None and first and first.name not in arguments and first.default is first.empty:
        count = first.name
    if count is None:
        built = _built(origin.env, **arguments)
        if not (isinstance(built, VectorEnv) and first and first.name not in arguments):
            refuse_batched(built)
            return origin
        count = first.name

    batched = replace(origin, argument="vector_env")
    if first is None or count != first.name:
        expression = f"lambda n, **options: {origin.expression}({count}=n, **options)"
        batched = replace(batched, env=lambda n, **options: origin.env(**{count: n}, **options), expression=expression)
    try:
        built = _built(batched.env, 1, **{name: value for name, value in arguments.items() if name != count})
    except Exception:
        if count in _COUNT_NAMES or (inspect.isclass(origin.env) and issubclass(origin.env, VectorEnv)):
            raise
        return origin  # Its first argument is something else, which the user has left out.
    if not isinstance(built, VectorEnv):
        refuse_batched(built)
        return origin
    if count in arguments:
        raise InputError(f"A search sets {count} itself, from train.options.num_envs. Leave that --arg out.")
    return batched


def _built(factory: Any, /, *values: Any, **arguments: Any) -> Any:
    """What the factory builds, closed again."""
    env = factory(*values, **arguments)
    with suppress(AttributeError):
        env.close()
    return env


def refuse_batched(env: Any) -> None:
    """Raises InputError for a batched environment that cannot serve as a `vector_env`."""
    base = getattr(env, "unwrapped", env)
    if isinstance(env, VectorEnv):
        raise InputError(
            f"The factory builds a {type(env).__name__} of a fixed size. Let it take the number of copies as its first "
            "argument, as in def make(num_envs)."
        )
    is_batched = hasattr(base, "single_action_space") or hasattr(base, "num_actions")
    if is_batched and hasattr(base, "num_envs"):
        raise InputError(
            f"{type(base).__name__} steps many copies, as Isaac Lab's environments do, but is no "
            "gymnasium.vector.VectorEnv. Wrap it in one, and name a factory that takes num_envs. If its step resets "
            "the copies that end, the wrapper must return their last observations in info['final_obs']."
        )
