"""Finds every line at which a reward may change something that outlives the call. Runs in the child.

It reads all branches of the code that the reward can reach, so it also finds a one-time bonus that no sample earns.
Names are resolved against the loaded module, which tells `total += x` on a float from the same on a shared array.
A write that depends on the transition keeps state. Any other may just fill a cache, so it is reported with a
fingerprint of its target, and `verify.purity` sees whether that changes from one call to the next.
"""

import ast
import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from rewardsmith.sandbox import values
from rewardsmith.sandbox.allowed import ADAPTERS
from rewardsmith.sandbox.values import ARGUMENT, MEMOISED, UNSET, LocalFunction, LocalInstance, Method, Scope, Value
from rewardsmith.sandbox.wire import FILE_NAME, MODULE_NAME

_ARRAY_MUTATORS = {"fill", "put", "resize", "sort", "partition", "itemset", "setfield"}
_CONTAINER_MUTATORS = {"append", "appendleft", "extend", "extendleft", "insert", "add", "setdefault", "subtract"}
_CONTAINER_MUTATORS |= {"pop", "popleft", "popitem", "remove", "discard", "clear", "sort", "reverse", "rotate"}
_CONTAINER_MUTATORS |= {"update", "difference_update", "intersection_update", "move_to_end"}
_WRITES_FIRST_ARGUMENT = {"copyto", "put", "place", "putmask", "put_along_axis", "fill_diagonal", "at"}
_GIVES_VIEW = {"asarray", "asanyarray", "atleast_1d", "atleast_2d", "as_tensor", "from_numpy", "reshape", "ravel"}
_GIVES_VIEW |= {"view", "squeeze", "unsqueeze", "transpose", "detach", "to", "numpy"}
_VIEW_ATTRIBUTES = {"T", "mT", "real", "flat", "data"}
_GIVES_ELEMENT = {"get", "setdefault", "pop", "popleft"}
_GIVES_ELEMENTS = {"items", "values", "copy", "list", "tuple", "dict", "zip", "enumerate", "sorted", "reversed"}
_GIVES_SHAPE = {"len", "shape", "size", "ndim", "dim", "dtype", "device", "num_envs", "hasattr"}
_GIVES_SHAPE |= {"zeros_like", "ones_like"}
_VARYING = Value(varies=True)

Function = ast.FunctionDef | ast.Lambda


def find_writes(code: str, function: Any, fields: Collection[str]) -> list[tuple[int, str, str | None]]:
    """For each write that `function` can reach: its line, the name of what it changes, and a fingerprint of that.

    The fingerprint is None if the write depends on the transition.
    """
    reader = _Reader(ast.parse(code), fields)
    reader.call_with_anything(values.of(function), Value({id(ARGUMENT): ARGUMENT}, varies=True), False)
    writes = sorted(reader.writes.items())
    return [(line, name, None if targets is None else values.fingerprint(targets)) for (line, name), targets in writes]


class _Reader:
    """Follows the code as an interpreter would, but takes every branch, and computes `Value`s in place of numbers."""

    def __init__(self, tree: ast.Module, fields: Collection[str]) -> None:
        self.writes: dict[tuple[int, str], list[Any] | None] = {}
        self._fields = {*fields, "actions", "action"}
        self._functions = [node for node in ast.walk(tree) if isinstance(node, Function)]
        declarations = [node for node in ast.walk(tree) if isinstance(node, ast.Global | ast.Nonlocal)]
        self._rebound = {name for node in declarations for name in node.names}
        self._varying_expressions = 0
        self._results: dict[Any, Value] = {}
        self._active: set[Function] = set()
        self._argument_attributes = {"start": values.of(ARGUMENT)}
        self._instances: dict[type, LocalInstance] = {}

    def _record(self, node: ast.expr, target: Any, depends_on_transition: bool) -> None:
        root = node
        while isinstance(root, ast.Subscript):
            root = root.value
        place = (node.lineno, ast.unparse(root)[:80])
        if depends_on_transition or target is MEMOISED:
            self.writes[place] = None
        elif (targets := self.writes.setdefault(place, [])) is not None:
            targets.append(target)

    # Statements

    def _run(self, statements: Sequence[ast.AST], scope: Scope) -> None:
        for node in statements:
            match node:
                case ast.Global(names) | ast.Nonlocal(names):
                    scope.outer_names.update(names)
                case ast.FunctionDef(name):
                    scope.variables[name] = values.of(LocalFunction(node, scope))
                case ast.Return(ast.expr() as result):
                    scope.returned |= self._evaluate(result, scope) | Value(varies=scope.conditional)
                case ast.Assign(targets, result):
                    value = self._evaluate(result, scope)
                    for target in targets:
                        self._assign(target, value, scope)
                case ast.AnnAssign(target, _, ast.expr() as result):
                    self._assign(target, self._evaluate(result, scope), scope)
                case ast.AugAssign(target, _, operand):
                    self._update(target, self._evaluate(operand, scope), scope)
                case ast.Delete(targets):
                    for target in targets:
                        self._assign(target, Value(), scope)
                case ast.If(test, body, orelse):
                    self._branch(node, self._evaluate(test, scope), [body, orelse], scope)
                case ast.While(test, body, orelse):  # Twice, so that the second pass sees what the first assigned.
                    self._branch(node, self._evaluate(test, scope), [[*body, *body], orelse], scope)
                case ast.For(target, source, body, orelse):
                    items = values.elements(self._evaluate(source, scope))
                    self._assign(target, items, scope)
                    self._branch(node, items, [[*body, *body], orelse], scope)
                case ast.Match(subject, cases):
                    self._branch(node, self._evaluate(subject, scope), [[], *(case.body for case in cases)], scope)
                case ast.Try(body, handlers, orelse, finalbody):
                    before = self._varying_expressions
                    self._run([*body, *orelse], scope)
                    raises = Value(varies=self._varying_expressions > before)
                    self._branch(node, raises, [[], *(handler.body for handler in handlers)], scope)
                    self._run(finalbody, scope)
                case ast.expr():
                    self._evaluate(node, scope)
                case _:
                    self._run(list(ast.iter_child_nodes(node)), scope)

    def _branch(self, node: ast.stmt, test: Value, bodies: Sequence[Sequence[ast.stmt]], scope: Scope) -> None:
        """Runs each body from the same start, and merges the variables that they leave."""
        before, was_conditional, merged = scope.variables, scope.conditional, dict[str, Value]()
        decided_by_transition = False
        for body in bodies:
            scope.variables, scope.conditional = dict(before), was_conditional or test.varies
            self._run(body, scope)
            decided_by_transition |= scope.conditional
            for name, value in scope.variables.items():
                merged[name] = merged.get(name, Value()) | value
        leaves_early = any(isinstance(inner, ast.Return | ast.Break | ast.Continue) for inner in ast.walk(node))
        scope.variables, scope.conditional = merged, was_conditional or (decided_by_transition and leaves_early)

    def _assign(self, target: ast.expr, value: Value, scope: Scope) -> None:
        value |= Value(varies=scope.conditional)
        match target:
            case ast.Tuple(parts) | ast.List(parts):
                for position, part in enumerate(parts):
                    self._assign(part, values.unpacked(value, position), scope)
            case ast.Name(name) if name not in scope.outer_names:
                scope.variables[name] = value
            case ast.Name(name) if owner := _scope_with(name, scope.parent):
                owner.variables[name] |= value
            case ast.Name(name):
                self._record(target, _look_up(name, scope.function), value.varies)
            case ast.Attribute(base, name):
                for each in self._evaluate(base, scope).objects.values():
                    if isinstance(each, LocalInstance):
                        each.attributes[name] = each.attributes.get(name, Value()) | value
                    elif values.is_persistent(each):
                        self._record(target, each, value.varies)
                    elif each is ARGUMENT and name not in self._fields:  # It is lost, but was meant to be kept.
                        self._record(target, each, value.varies)
                        self._argument_attributes[name] = values.of(UNSET)
            case ast.Subscript(base, index):
                self._change(base, value | Value(varies=self._evaluate(index, scope).varies), scope)

    def _update(self, target: ast.expr, operand: Value, scope: Scope) -> None:
        """`target += operand` changes an array or a list in place, and replaces a number."""
        old = self._evaluate(target, scope)
        for each in old.objects.values():
            if values.is_array(each) or (isinstance(each, values.CONTAINERS) and not isinstance(each, tuple)):
                self._record(target, each, operand.varies or scope.conditional)
        self._assign(target, old | Value(varies=operand.varies), scope)

    def _change(self, base: ast.expr, new: Value, scope: Scope) -> None:
        """Notes that the object `base` gets `new` contents."""
        for each in filter(values.is_persistent, self._evaluate(base, scope).objects.values()):
            self._record(base, each, new.varies or scope.conditional)
        while isinstance(base, ast.Subscript):  # `table[i][j] = x` writes through a view of `table`.
            base = base.value
            for each in filter(values.is_array, self._evaluate(base, scope).objects.values()):
                self._record(base, each, new.varies or scope.conditional)
        _note_contents(base, new, scope)

    # Expressions

    def _evaluate(self, node: ast.AST, scope: Scope) -> Value:
        value = self._value_of(node, scope)
        self._varying_expressions += value.varies
        # Any use of a persistent iterator advances it.
        if isinstance(node, ast.expr) and any(map(values.holds_iterator, value.objects.values())):
            self._record(node, UNSET, True)
            return Value(varies=value.varies)
        return value

    def _value_of(self, node: ast.AST, scope: Scope) -> Value:
        match node:
            case ast.Name(name):
                if owner := _scope_with(name, scope):
                    return owner.variables[name]
                found = _look_up(name, scope.function)
                return Value() if found is None and name not in self._rebound else values.of(found)
            case ast.Attribute(ast.Call(ast.Name("super")), name):
                return _inherited(next(iter(scope.variables.values()), Value()), name)
            case ast.Attribute(base, name):
                return self._attribute(self._evaluate(base, scope), name, scope)
            case ast.Subscript(base, index):
                return _item(self._evaluate(base, scope), index, self._evaluate(index, scope))
            case ast.Call():
                return self._call_expression(node, scope)
            case ast.Lambda():
                return values.of(LocalFunction(node, scope))
            case ast.NamedExpr(target, result):
                self._assign(target, value := self._evaluate(result, scope), scope)
                return value
            case ast.BoolOp(_, options):
                return self._first_of(options, scope)
            case ast.IfExp(test, body, orelse):
                return self._first_of([ast.UnaryOp(ast.Not(), test), body, orelse], scope)
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                return self._comprehension(node, scope)
            case ast.Starred(source):
                return values.elements(self._evaluate(source, scope))
            case ast.Tuple(items) | ast.List(items) | ast.Set(items):
                return values.literal_of([self._evaluate(item, scope) for item in items])
            case ast.Dict(keys, items):
                spread = [
                    item if key else ast.Starred(item, lineno=item.lineno)
                    for key, item in zip(keys, items, strict=True)
                ]
                return values.literal_of([self._evaluate(item, scope) for item in spread])
        parts = [self._evaluate(child, scope) for child in ast.iter_child_nodes(node)]
        return Value(varies=values.union(parts).varies)

    def _first_of(self, options: Sequence[ast.expr], scope: Scope) -> Value:
        """Any of `options`, where the earlier ones decide whether the later ones are evaluated."""
        result, was_conditional = Value(), scope.conditional
        for option in options:
            result |= self._evaluate(option, scope)
            scope.conditional = was_conditional or result.varies
        scope.conditional = was_conditional
        return result

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp, scope: Scope) -> Value:
        inner = Scope(scope.function, scope, conditional=scope.conditional)
        for loop in node.generators:
            items = values.elements(self._evaluate(loop.iter, inner))
            self._assign(loop.target, items, inner)
            inner.conditional |= items.varies or self._first_of(loop.ifs, inner).varies
        parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        return values.container_of(values.union(self._evaluate(part, inner) for part in parts))

    def _attribute(self, base: Value, name: str, scope: Scope) -> Value:
        if name in _GIVES_SHAPE and name not in self._fields:
            return Value()
        result = Value(varies=base.varies)
        for each in base.objects.values():
            if each is ARGUMENT:
                result |= self._argument_attributes.get(name, Value())
            elif values.is_array(each) and name in _VIEW_ATTRIBUTES:
                result |= values.of(each)
            elif isinstance(each, LocalInstance) and name in each.attributes:
                result |= each.attributes[name]
            elif isinstance(each, values.Marker):
                result |= values.of(Method(each, name))
            else:
                result |= self._member(each, name, scope)
        return result

    def _member(self, owner: Any, name: str, scope: Scope) -> Value:
        holder = owner.cls if isinstance(owner, LocalInstance) else owner
        found = inspect.getattr_static(holder, name, None)
        if isinstance(found, property):
            return self._call(values.of(found.fget), [values.of(owner)], {}, scope.conditional)
        if isinstance(owner, LocalInstance) and isinstance(found, FunctionType):
            return values.of(MethodType(found, owner))
        with suppress(Exception):
            return values.of(getattr(holder, name))
        return Value() if isinstance(owner, LocalInstance) else values.of(UNSET)

    # Calls

    def _call_expression(self, node: ast.Call, scope: Scope) -> Value:
        called = self._evaluate(node.func, scope)
        args = [self._evaluate(argument, scope) for argument in node.args]
        keywords = {keyword.arg or "": self._evaluate(keyword.value, scope) for keyword in node.keywords}
        given = values.union([*args, *keywords.values()])
        result = Value(varies=called.varies or given.varies)
        if any(map(_is_program_code, called.objects.values())):
            if "" in keywords or any(isinstance(argument, ast.Starred) for argument in node.args):
                return result | self.call_with_anything(called, Value(varies=given.varies), scope.conditional)
            return result | self._call(called, args, keywords, scope.conditional)
        for method in (each for each in called.objects.values() if isinstance(each, Method)):
            if _mutates(method):
                changed = node.func.value if isinstance(node.func, ast.Attribute) else node.func
                self._record(changed, method.owner, result.varies or scope.conditional)
            result |= _returned_by(method.name, values.of(method.owner))
        # The library may call a function that it is given, as `map` does.
        self.call_with_anything(given, _VARYING, scope.conditional)
        return self._library_call(node, args, result, scope)

    def _library_call(self, node: ast.Call, args: list[Value], result: Value, scope: Scope) -> Value:
        """Notes what a function of Python, NumPy or torch writes to, and adds to `result` what it may give back."""
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        outputs = [keyword.value for keyword in node.keywords if keyword.arg == "out"]
        if isinstance(ufunc := vars(np).get(name), np.ufunc) and ast.unparse(node.func) == f"np.{name}":
            outputs += node.args[ufunc.nin :]
        through_type = ast.unparse(node.func) in (f"list.{name}", f"dict.{name}", f"set.{name}")
        if name in _WRITES_FIRST_ARGUMENT or (through_type and name in _CONTAINER_MUTATORS):
            outputs += node.args[:1]
        for output in outputs:
            self._change(output, Value(varies=result.varies), scope)
        match node:
            case _ if name in _GIVES_SHAPE:
                return Value()
            case ast.Call(ast.Name("getattr"), [_, ast.Constant(str(attribute)), *_]):
                return values.union([self._attribute(args[0], attribute, scope), *args[2:]])
            case ast.Call(ast.Name("type"), [_]):
                instances = args[0].objects.values()
                return values.of(*(each.cls if isinstance(each, LocalInstance) else type(each) for each in instances))
            case ast.Call(ast.Attribute(ast.Name(variable) as base)) if owner := _scope_with(variable, scope):
                if name in _CONTAINER_MUTATORS:
                    _note_contents(base, values.union(args) | Value(varies=result.varies), scope)
                return result | _returned_by(name, Value(contents=owner.variables[variable].contents))
        return result | _returned_by(name, values.union(args))

    def call_with_anything(self, called: Value, argument: Value, conditional: bool) -> Value:
        """Follows `called` with `argument` for each of its parameters that has no default."""
        return self._call(called, [], {"": argument}, conditional)

    def _call(self, called: Value, args: list[Value], keywords: dict[str, Value], conditional: bool) -> Value:
        """Follows whichever of the program's functions and classes `called` may be. Anything else is passed over."""
        result = Value()
        for each in filter(_is_program_code, called.objects.values()):
            follow = partial(self._call, keywords=keywords, conditional=conditional)
            if isinstance(each, LocalFunction):
                scope = Scope(each.scope.function, each.scope, conditional=conditional)
                result |= self._enter(each.node, scope, args, keywords)
            elif isinstance(each, FunctionType) and each.__code__.co_filename == FILE_NAME:
                for node in self._nodes_of(each):
                    result |= self._enter(node, Scope(each, conditional=conditional), args, keywords)
            elif isinstance(each, MethodType):
                result |= follow(values.of(each.__func__), [values.of(each.__self__), *args])
            elif isinstance(each, partial):
                bound = {name: values.of(value) for name, value in each.keywords.items()}
                result |= follow(values.of(each.func), [*map(values.of, each.args), *args], keywords=bound | keywords)
            elif isinstance(each, type):
                instance = values.of(self._instances.setdefault(each, LocalInstance(each)))
                follow(values.of(getattr(each, "__init__", None)), [instance, *args])
                result |= instance
            elif wrapped := _wrapped_by(each):
                result |= Value(varies=follow(values.of(wrapped), args).varies)
                if hasattr(each, "cache_info"):
                    result |= values.of(MEMOISED)
            else:
                cls = each.cls if isinstance(each, LocalInstance) else type(each)
                result |= follow(values.of(inspect.getattr_static(cls, "__call__", None)), [values.of(each), *args])
        return result

    def _nodes_of(self, function: FunctionType) -> Iterator[Function]:
        """Its definition. Lambdas on one line cannot be told apart, so there may be several."""
        code = function.__code__
        for node in self._functions:
            first_line = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
            if (first_line, getattr(node, "name", "<lambda>")) == (code.co_firstlineno, code.co_name):
                yield node

    def _enter(self, node: Function, scope: Scope, args: list[Value], keywords: dict[str, Value]) -> Value:
        """Follows one call, and gives what it returns. The keyword "" fills the parameters that nothing else does."""
        scope.variables = _parameters(node, scope, args, keywords)
        varies = any(value.varies for value in scope.variables.values())
        if not varies and _is_cache_getter(node, self._functions):
            scope.conditional = False
        key = (node, scope.function, scope.conditional, *(each.key() for each in scope.variables.values()))
        if key not in self._results and node not in self._active:
            self._active.add(node)
            self._run(node.body if isinstance(node, ast.FunctionDef) else [ast.Return(node.body)], scope)
            self._active.remove(node)
            if scope.parent:  # The variables around it may change before its next call.
                return scope.returned
            self._results[key] = scope.returned
        return self._results.get(key, Value(varies=varies))


def _parameters(node: Function, scope: Scope, args: list[Value], keywords: dict[str, Value]) -> dict[str, Value]:
    names = [parameter.arg for parameter in (*node.args.posonlyargs, *node.args.args)]
    anything = keywords.get("", Value())
    bound = dict.fromkeys([*names, *(parameter.arg for parameter in node.args.kwonlyargs)], anything)
    if not scope.parent:
        defaults = dict(zip(reversed(names), reversed(scope.function.__defaults__ or ()), strict=False))
        for name, default in (defaults | (scope.function.__kwdefaults__ or {})).items():
            bound[name] = Value() if default is None else values.of(default)
    bound |= dict(zip(names, args, strict=False)) | {name: keywords[name] for name in bound.keys() & keywords.keys()}
    for rest in filter(None, (node.args.vararg, node.args.kwarg)):
        bound[rest.arg] = values.container_of(values.union([*args[len(names) :], *keywords.values()]))
    return bound


def _scope_with(name: str, scope: Scope | None) -> Scope | None:
    while scope and name not in scope.variables:
        scope = scope.parent
    return scope


def _look_up(name: str, function: FunctionType) -> Any:
    """What a name that is not local stands for: None if it is not set yet."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if name not in cells:
        return function.__globals__.get(name)
    with suppress(ValueError):
        return cells[name].cell_contents
    return None


def _inherited(instance: Value, name: str) -> Value:
    """`super().name`: that method of any base class of `instance`."""
    result = Value()
    for each in instance.objects.values():
        cls = each.cls if isinstance(each, LocalInstance) else type(each)
        methods = [vars(base).get(name) for base in cls.__mro__[1:]]
        result |= values.of(*(MethodType(method, each) for method in methods if isinstance(method, FunctionType)))
    return result


def _note_contents(base: ast.expr, new: Value, scope: Scope) -> None:
    """If `base` is a local container, it now holds `new` too."""
    if isinstance(base, ast.Name) and (owner := _scope_with(base.id, scope)):
        owner.variables[base.id] |= values.container_of(new) | Value(varies=scope.conditional)


def _item(base: Value, index: ast.expr, index_value: Value) -> Value:
    """`base[index]`. Of an array, only a slice or a literal index is taken for a view."""
    result = Value(base.contents, base.contents, base.varies or index_value.varies)
    for each in base.objects.values():
        if not isinstance(each, defaultdict) and (values.is_array(each) or isinstance(each, values.CONTAINERS)):
            with suppress(Exception):
                if not isinstance(key := ast.literal_eval(index), list):
                    result |= values.of(each[key])
                    continue
        if not values.is_array(each):
            inside = values.elements(values.of(each))
            result |= values.container_of(inside) if isinstance(index, ast.Slice) else inside
        elif all(isinstance(part, ast.Slice | ast.Constant) for part in getattr(index, "elts", [index])):
            result |= Value() if isinstance(index, ast.List) else values.of(each)
    return result


def _returned_by(name: str, operand: Value) -> Value:
    """What the library's function or method `name` may give back of its `operand`."""
    if name in _GIVES_VIEW:
        return values.of(*filter(values.is_array, operand.objects.values()))
    if name in _GIVES_ELEMENT:
        return values.elements(operand)
    if name in _GIVES_ELEMENTS:
        return values.container_of(values.elements(operand))
    return Value()


def _mutates(method: Method) -> bool:
    in_place_in_torch = method.name.endswith("_")
    if values.is_tensor(method.owner):
        return in_place_in_torch
    if isinstance(method.owner, np.ndarray):
        return method.name in _ARRAY_MUTATORS
    return method.name in _CONTAINER_MUTATORS or method.name == "fill" or in_place_in_torch


def _wrapped_by(wrapper: Any) -> Callable[..., Any] | None:
    """The function inside one of our adapters, `functools.cache`, `np.vectorize` or a library's decorator."""
    if isinstance(wrapper, FunctionType) and wrapper.__module__ == ADAPTERS:
        return _look_up("function", wrapper)
    return wrapper.pyfunc if isinstance(wrapper, np.vectorize) else getattr(wrapper, "__wrapped__", None)


def _is_program_code(each: Any) -> bool:
    """Whether calling it runs code of the program."""
    if isinstance(each, FunctionType) and each.__code__.co_filename == FILE_NAME:
        return True
    if isinstance(each, MethodType):
        return _is_program_code(each.__func__)
    if isinstance(each, partial):
        return _is_program_code(each.func)
    if isinstance(each, LocalInstance):
        return "__call__" in dir(each.cls)
    if callable(each) and (wrapped := _wrapped_by(each)):
        return _is_program_code(wrapped)
    cls = each if isinstance(each, type) else type(each)
    return isinstance(each, LocalFunction) or (callable(each) and cls.__module__ == MODULE_NAME)


def _is_cache_getter(function: Function, all_functions: Sequence[Function]) -> bool:
    """Whether it stores one value if that is missing, and always returns it. Then it matters not when it is called."""
    nodes = list(ast.walk(function))
    outer = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    stores = [
        (node, target)
        for node in nodes
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Subscript | ast.Attribute) or getattr(target, "id", None) in outer
    ]
    if len(stores) != 1 or not any(isinstance(node, ast.If | ast.Try) for node in nodes):
        return False
    [(store, target)] = stores
    cache = ast.unparse(target.value if isinstance(target, ast.Subscript) else target)
    for code in [store.value, *(other for other in all_functions if function not in ast.walk(other))]:
        if any(isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) == cache for node in ast.walk(code)):
            return False
    stored = {ast.unparse(each) for each in (*store.targets, store.value) if not isinstance(each, ast.Constant)}
    returns = [node.value for node in nodes if isinstance(node, ast.Return)]
    return bool(returns) and all(result and ast.unparse(result) in stored for result in returns)
