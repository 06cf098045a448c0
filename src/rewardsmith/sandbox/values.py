"""What an expression in a reward may refer to, for `sandbox.state_writes`. Runs in the child.

A *persistent* object is one that outlives a call of the reward: whatever the loaded module can reach through its
globals, closures, default arguments and attributes. These are the real objects. Whatever a call makes for itself is
described by one of the small classes here, or not tracked at all.
"""

import ast
import hashlib
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

CONTAINERS = (list, tuple, set, frozenset, deque, dict, bytearray)
_IMMUTABLE = (bool, int, float, complex, str, bytes, range, np.generic, ModuleType)
_MAX_ELEMENTS = 1000
_MAX_DEPTH = 6


class Marker:
    """Stands for an object that cannot be looked at."""


UNSET = Marker()
"""A persistent object that is not there yet, such as a global that starts as None."""
MEMOISED = Marker()
"""A result of a function under `functools.cache`, which is the same object on every call."""
ARGUMENT = Marker()
"""`state`, `next_state` or IsaacLabEureka's `self`."""


@dataclass(frozen=True)
class Value:
    objects: dict[int, Any] = field(default_factory=dict)
    """The objects that it may be, by their ids."""
    contents: dict[int, Any] = field(default_factory=dict)
    """If it is a new container: the objects that it may hold."""
    varies: bool = False
    """Whether it depends on the transition. Shapes and dtypes do not."""

    def __or__(self, other: "Value") -> "Value":
        return Value(self.objects | other.objects, self.contents | other.contents, self.varies or other.varies)

    def key(self) -> tuple[frozenset[int], frozenset[int], bool]:
        return frozenset(self.objects), frozenset(self.contents), self.varies


@dataclass(eq=False)
class Scope:
    """The local variables of one call."""

    function: FunctionType
    """The real function around it, whose closure and globals hold all other names."""
    parent: "Scope | None" = None
    variables: dict[str, Value] = field(default_factory=dict)
    outer_names: set[str] = field(default_factory=set)
    """Those declared `global` or `nonlocal`."""
    conditional: bool = False
    """Whether the transition decides if the current statement runs."""
    returned: Value = field(default_factory=Value)


@dataclass(frozen=True, eq=False)
class LocalFunction:
    """A function that is defined during the call."""

    node: ast.FunctionDef | ast.Lambda
    scope: Scope


@dataclass(frozen=True, eq=False)
class LocalInstance:
    """An instance of one of the program's classes that is made during the call."""

    cls: type
    attributes: dict[str, Value] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Method:
    """A method of a persistent array or container."""

    owner: Any
    name: str


def of(*objects: Any) -> Value:
    """The value that may be any of `objects`. Numbers, text and modules are left out, since nothing changes them."""
    tracked = {}
    for each in objects:
        if each is None:
            each = UNSET
        elif isinstance(each, BuiltinMethodType) and (is_array(each.__self__) or isinstance(each.__self__, CONTAINERS)):
            each = Method(each.__self__, each.__name__)
        if not isinstance(each, _IMMUTABLE):
            tracked[id(each)] = each
    return Value(tracked)


def union(values: Iterable[Value]) -> Value:
    result = Value()
    for value in values:
        result |= value
    return result


def container_of(value: Value) -> Value:
    """A new container that holds `value`. Arrays are left out: its other items would be mistaken for them."""
    held = value.objects | value.contents
    return Value(contents={key: each for key, each in held.items() if not is_array(each)}, varies=value.varies)


def literal_of(items: list[Value]) -> Value:
    """A new tuple, list or dict with these items. If some are local, a persistent list among them is left out too."""
    container = container_of(union(items))
    if all(item.objects or item.contents for item in items):
        return container
    kept = {key: each for key, each in container.contents.items() if not isinstance(each, list | dict | set | deque)}
    return Value(contents=kept, varies=container.varies)


def unpacked(value: Value, position: int) -> Value:
    """What the name at `position` gets in `a, b = value`."""
    sequences = {key: each for key, each in value.objects.items() if isinstance(each, tuple | list) and each}
    others = Value({key: each for key, each in value.objects.items() if key not in sequences}, value.contents)
    items = (each[min(position, len(each) - 1)] for each in sequences.values())
    return of(*items) | elements(others) | Value(varies=value.varies)


def elements(value: Value) -> Value:
    """Any item that indexing or iterating over `value` may give."""
    result = Value(value.contents, value.contents, value.varies)
    for each in value.objects.values():
        if each is UNSET or each is MEMOISED:
            result |= of(each)
        elif isinstance(each, CONTAINERS):
            items = list(each.values() if isinstance(each, dict) else each)[:_MAX_ELEMENTS]
            result |= of(*items) if items and not isinstance(each, defaultdict) else of(*items, UNSET)
    return result


def holds_iterator(value: Any) -> bool:
    return isinstance(value, Iterator) or (isinstance(value, partial) and any(map(holds_iterator, value.args)))


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def is_tensor(value: Any) -> bool:
    return any(cls.__name__ == "Tensor" and cls.__module__ == "torch" for cls in type(value).__mro__)


def is_persistent(value: Any) -> bool:
    return value is not ARGUMENT and not isinstance(value, LocalFunction | LocalInstance | Method | MethodType)


def fingerprint(value: Any, depth: int = 0) -> str:
    """A digest that changes when `value`, or anything that it holds, changes."""
    if is_array(value):
        text = repr(value.tolist())
    elif isinstance(value, _IMMUTABLE) or value is None:
        text = repr(value)
    elif depth == _MAX_DEPTH:
        text = ""
    elif isinstance(value, CONTAINERS):
        text = " ".join(fingerprint(item, depth + 1) for item in (value.items() if isinstance(value, dict) else value))
    else:
        slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
        text = fingerprint({**getattr(value, "__dict__", {}), **slots}, depth)
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
