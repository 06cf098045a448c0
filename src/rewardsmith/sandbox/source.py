"""Reads a program without running it: its syntax, the static rules, and which line to blame."""

import ast
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence

from rewardsmith.errors import RewardFault
from rewardsmith.sandbox import allowed
from rewardsmith.sandbox.wire import FILE_NAME, HISTORY

MAX_CODE_CHARS = 100_000
MAX_DEPTH = 300
_PLAIN_DUNDERS = ("__name__", "__init__", "__post_init__", "__doc__", "__all__", "__slots__")
_RANDOM = re.compile(r"random|rand(n|int|perm)?(_like)?|normal|bernoulli|multinomial|poisson")
_LOOPS = (ast.While, ast.For, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def parse(code: str) -> ast.Module:
    """Raises RewardFault, with the cause `syntax`, for code that is malformed or past the limits."""
    if len(code) > MAX_CODE_CHARS:
        raise RewardFault("syntax", f"The code is longer than {MAX_CODE_CHARS:,} characters. Shorten it.")
    too_deep = f"The code is nested more than {MAX_DEPTH} levels deep. Name some intermediate values."
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code, FILE_NAME)
    except SyntaxError as error:
        raise RewardFault("syntax", f"{error.msg.rstrip('.')}.", error.lineno or None) from None
    except ValueError:
        raise RewardFault("syntax", "The code holds characters that are not text. Remove them.") from None
    except (RecursionError, MemoryError):
        raise RewardFault("syntax", too_deep) from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return tree
    raise RewardFault("syntax", too_deep, getattr(level[0], "lineno", None))


def enforce_rules(tree: ast.Module, fields: Sequence[str], allow_torch: bool = False) -> None:
    """Raises RewardFault for the first forbidden import or name. This is for clear messages: the kernel confines."""
    if violations := list(_violations(list(ast.walk(tree)), fields, allow_torch)):
        raise min(violations, key=lambda fault: (fault.cause != "forbidden", fault.line))


def replaced(text: str, edits: Iterable[tuple[ast.stmt | ast.expr, str]]) -> str:
    """`text`, with the source of each node swapped. The nodes must not overlap."""
    # Columns count bytes.
    data = text.encode()
    starts = [0]
    for line in data.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))
    for node, new in sorted(edits, key=lambda edit: (edit[0].lineno, edit[0].col_offset), reverse=True):
        start = starts[node.lineno - 1] + node.col_offset
        end = starts[(node.end_lineno or 1) - 1] + (node.end_col_offset or 0)
        data = data[:start] + new.encode() + data[end:]
    return data.decode()


def libraries(tree: ast.Module) -> set[str]:
    """Those of `allowed.ON_REQUEST` that the program imports."""
    paths = [path for node in ast.walk(tree) for _, _, path in imports(node)]
    return {path.partition(".")[0] for path in paths} & set(allowed.ON_REQUEST)


def imports(node: ast.AST) -> Iterator[tuple[ast.alias, str, str]]:
    """For each name of an import statement: its node, the module that is asked for, and its whole path."""
    if isinstance(node, ast.Import):
        yield from ((alias, alias.name, alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = "." * node.level + (node.module or "")
        yield from ((alias, module, f"{module}.{alias.name}") for alias in node.names)


def reads_start(tree: ast.Module) -> bool:
    """Whether `start` is named anywhere as an attribute, or as a string that `getattr` is given."""
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and _dotted(node.func) == "getattr"]
    named = [getattr(argument, "value", None) for call in calls for argument in call.args]
    return "start" in named + [node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)]


def history_read(tree: ast.Module, fields: Collection[str]) -> tuple[str, ...]:
    """Which of `prev_action`, `step` and `terminated` the code reads of a state. A field of such a name is no history.

    A component or a constant that is merely called `step` does not count, since a policy is shown what is read.
    """
    constants = {"self", "cls"}.union(*(bound_names(n) for n in tree.body if isinstance(n, ast.Assign | ast.AnnAssign)))
    constants |= {node.name for node in tree.body if isinstance(node, ast.ClassDef)}
    read = set()
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(owner, name, ast.Load()) if _dotted(owner) not in constants - {"state", "next_state"}:
                read.add(name)
            case ast.Call(ast.Name("getattr"), [_, ast.Constant(str(name)), *_]):
                read.add(name)
            case ast.keyword("history", ast.Dict(values=values)):  # See `adapters.by_field_name`.
                read |= {str(value.value) for value in values if isinstance(value, ast.Constant)}
    return tuple(name for name in HISTORY if name in read and name not in fields)


def bound_names(node: ast.AST) -> set[str]:
    """Every name that is defined anywhere within `node`."""
    return {name for inner in ast.walk(node) if (name := _binds(inner))}


def line_of(tree: ast.Module, function: str, component: str | None = None, cause: str = "") -> int | None:
    """The line to blame: where the component is named, else where `function` returns, else where it begins."""
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    found = [node for node in functions if node.name == function]
    if function == "reward" and not found:
        found = [node for node in functions if node.name.startswith(allowed.BY_NAME)]
    if not found:
        return functions[-1].lineno if functions else None
    if component is not None:
        for scope in (found[-1], tree):
            if lines := [line for node in ast.walk(scope) for line in _naming(node, component)]:
                return max(lines)
    returns = [node.lineno for node in ast.walk(found[-1]) if isinstance(node, ast.Return)]
    return max(returns) if returns and cause != "signature" else found[-1].lineno


def loop_line(tree: ast.Module, stack: Sequence[int]) -> int | None:
    """The line of the outermost loop around a timed-out call stack. Unlike the stack, it is the same on every run."""
    loops = [(n.lineno, n.end_lineno or n.lineno) for n in ast.walk(tree) if isinstance(n, _LOOPS)]
    for line in stack:
        if around := [first for first, last in loops if first <= line <= last]:
            return min(around)
    return None


def _naming(node: ast.AST, component: str) -> Iterator[int]:
    if isinstance(node, ast.keyword) and node.arg == component:
        yield node.lineno
    keys = node.keys if isinstance(node, ast.Dict) else []
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
        keys = [node.slice]
    yield from (key.lineno for key in keys if isinstance(key, ast.Constant) and key.value == component)


def _binds(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return node.id
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.ExceptHandler):
        return node.name
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    return node.arg if isinstance(node, ast.arg) else None


def _violations(nodes: list[ast.AST], fields: Sequence[str], allow_torch: bool) -> Iterator[RewardFault]:
    modules = {"np": "numpy", "math": "math"}
    by_name = any(isinstance(node, ast.FunctionDef) and node.name.startswith(allowed.BY_NAME) for node in nodes)
    on_request = {module for library in allowed.ON_REQUEST.values() for module in library}
    for alias, source, path in (found for node in nodes for found in imports(node)):
        modules[str(_binds(alias))] = path if alias.asname or path != source else path.split(".")[0]
        if fault := _module_use(path, alias.lineno):
            yield fault
        elif path.partition(".")[0] == "torch" and not (by_name or allow_torch):
            message = (
                f"`reward` computes in NumPy. For torch, write `def {allowed.EUREKA_FUNCTION}(FIELD, ..., actions)`."
            )
            yield RewardFault("forbidden", f"Importing {path} is not allowed here: {message}", alias.lineno)
        elif not (source in allowed.MODULES or {source, path} & on_request) or path in ("numpy.*", "torch.*"):
            message = f"Importing {path} is not allowed. Use `import numpy as np` and `import math`."
            yield RewardFault("forbidden", message, alias.lineno)
    own = {_binds(node) for node in nodes}
    for node in nodes:
        if isinstance(node, ast.Name):
            if _hidden(node.id) or (node.id in allowed.BARRED_BUILTINS and node.id not in own):
                yield _barred(node.id, node.lineno)
        elif isinstance(node, ast.Attribute):
            if _hidden(node.attr) or (node.attr in allowed.BARRED_ATTRIBUTES and node.attr not in fields):
                yield _barred(f".{node.attr}", node.lineno)
            root, _, rest = _dotted(node).partition(".")
            if root in modules and not isinstance(node.ctx, ast.Load):
                yield _barred(f"Changing {root}.{rest}", node.lineno)
            elif root in modules and (fault := _module_use(f"{modules[root]}.{rest}", node.lineno)):
                yield fault
        elif isinstance(node, ast.Call) and _dotted(node.func) == "getattr" and len(node.args) > 1:
            name = node.args[1]
            if _dotted(node.args[0]) in modules or (isinstance(name, ast.Constant) and _hidden(str(name.value))):
                yield _barred("This use of getattr", node.lineno)


def _module_use(path: str, line: int) -> RewardFault | None:
    root, *parts = path.split(".")
    if root in ("numpy", "torch", "scipy") and any(map(_RANDOM.fullmatch, parts)):
        name = "np.random" if root == "numpy" else path
        message = f"{name} makes the reward differ between calls. Compute it from the transition alone."
        return RewardFault("impure", message, line)
    own = {"numpy": allowed.BARRED_IN_NUMPY, "torch": allowed.BARRED_IN_TORCH}
    barred = allowed.BARRED_ATTRIBUTES | own.get(root, frozenset())
    return _barred(path, line) if any(part in barred or part.startswith("_") for part in parts) else None


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _hidden(name: str) -> bool:
    return name.startswith("__") and name.endswith("__") and name not in _PLAIN_DUNDERS


def _barred(what: str, line: int) -> RewardFault:
    return RewardFault("forbidden", f"{what} is not allowed. {allowed.OUTSIDE}", line)
