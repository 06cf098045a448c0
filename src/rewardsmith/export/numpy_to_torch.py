"""Rewrites NumPy code as torch code, keeping its comments, its layout and its number of lines. Nothing is run.

The result reads `device`, `dtype` and `on_device` (both, as keywords), and calls the functions of `torch_helpers`.

torch is stricter than NumPy: it refuses `1 - mask` and `torch.exp(0.5)`, for example. The text does not show which
values are masks or plain numbers. So `Translation.sites` lists the operands that could be converted to float tensors,
and the caller finds out by running the code which of them must be.
"""

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from rewardsmith.sandbox.source import imports

Site = tuple[int, int, int, int]
"""An operand's first line and column, and its last."""


def _same(names: str) -> dict[str, str]:
    return {name: f"torch.{name}" for name in names.split()}


# Every positional argument of these is an array.
_ELEMENTWISE = _same(
    "abs exp exp2 expm1 log log1p log2 log10 logaddexp sqrt square reciprocal sign floor ceil trunc negative "
    "sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh hypot deg2rad rad2deg "
    "add subtract multiply divide remainder fmod copysign heaviside maximum minimum fmax fmin clip where "
    "greater greater_equal less less_equal not_equal isclose isfinite isinf isnan nan_to_num "
    "logical_and logical_or logical_not logical_xor matmul outer linalg.det linalg.inv"
) | {
    "absolute": "torch.abs",
    "fabs": "torch.abs",
    "power": "torch.pow",
    "mod": "torch.remainder",
    "rint": "torch.round",
    "equal": "torch.eq",
    "radians": "torch.deg2rad",
    "degrees": "torch.rad2deg",
    "dot": "torch.matmul",
    "broadcast_arrays": "torch.broadcast_tensors",
    "scipy.special.expit": "torch.sigmoid",
    "scipy.special.erf": "torch.erf",
}
# Only the first argument of these is an array.
_OF_ONE_ARRAY = _same(
    "sum mean prod std var all any amax amin argmax argmin argsort sort cumsum cumprod count_nonzero diff round "
    "linalg.norm reshape ravel squeeze swapaxes moveaxis broadcast_to tile roll zeros_like ones_like full_like"
) | {
    "max": "torch.amax",
    "min": "torch.amin",
    "copy": "torch.clone",
    "expand_dims": "torch.unsqueeze",
    "repeat": "torch.repeat_interleave",
    "take_along_axis": "torch.take_along_dim",
    "scipy.special.softmax": "torch.softmax",
    "scipy.special.logsumexp": "torch.logsumexp",
}
_CONSTRUCTORS = _same("zeros ones eye linspace arange")
_OTHERS = _same("stack concatenate hstack vstack column_stack einsum finfo") | {
    **{name: f"np_{name}" for name in "array average cbrt cross flip full interp median ptp select".split()},  # noqa: SIM905
    "asarray": "np_array",
    "maximum.reduce": "np_largest",
    "minimum.reduce": "np_smallest",
}
_CONSTANTS = {name: f"math.{name}" for name in ("pi", "e", "inf", "nan")} | {
    "newaxis": "None",
    "ndarray": "torch.Tensor",
    "float32": "dtype",
    "float64": "dtype",
    "bool_": "torch.bool",
    "int32": "torch.long",
    "int64": "torch.long",
}
_NAMES = _ELEMENTWISE | _OF_ONE_ARRAY | _CONSTRUCTORS | _OTHERS | _CONSTANTS
_METHODS = {"astype": "to", "copy": "clone", "max": "amax", "min": "amin", "dot": "matmul"}
_FLOAT_METHODS = ("mean", "std", "var", "dot", "clip", "argmax", "argmin")
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim", "a_min": "min", "a_max": "max", "ddof": "correction"}
_ROLL_KEYWORDS = {"axis": "dims", "shift": "shifts"}
_TORCH_CONSTRUCTORS = ("tensor", "as_tensor", "zeros", "ones", "full", "eye", "linspace", "arange")
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.MatMult)


class NoTorchForm(Exception):
    def __init__(self, problem: str, line: int | None) -> None:
        self.problem, self.line = problem, line


@dataclass
class _Edit:
    """How one node's text changes."""

    children: dict[ast.AST, str] = field(default_factory=dict)
    more_arguments: str = ""
    suffix: str = ""


class Translation:
    """`text` is `code` in torch, with the operands at the sites `converted` made float tensors. Raises NoTorchForm."""

    def __init__(self, code: str, converted: Collection[Site] = ()) -> None:
        self._data, self._converted, tree = code.encode(), converted, ast.parse(code)
        self._line_starts = [0, *(match.end() for match in re.finditer(b"\n", self._data))]
        imported = [found for node in ast.walk(tree) for found in imports(node)]
        self._modules = {"np": "numpy"}
        for alias, source, path in imported:
            bound = alias.asname or alias.name.partition(".")[0]
            self._modules[bound] = path if alias.asname or path != source else bound
        self._is_torch = any(path.partition(".")[0] == "torch" for _, _, path in imported)
        self._annotations = {
            inner
            for node in ast.walk(tree)
            if (hint := getattr(node, "annotation", None) or getattr(node, "returns", None))
            for inner in ast.walk(hint)
        }
        self.sites: set[Site] = set()
        self.text = self._spliced(0, len(self._data), {node: self._render(node) for node in _outermost(tree)})

    def _render(self, node: ast.AST) -> str:
        if isinstance(node, ast.Import | ast.ImportFrom):
            return self._import(node)
        if isinstance(node, ast.Name | ast.Attribute) and (name := self._numpy_name(node)):
            if name in _NAMES or node in self._annotations:
                return _NAMES.get(name, "torch.Tensor")
            raise NoTorchForm(f"{ast.unparse(node)} has no torch form", node.lineno)
        if isinstance(node, ast.JoinedStr):  # Before Python 3.12, its parts have no exact positions.
            return self._spliced(*self._span(node), {})
        edit = _Edit({child: self._render(child) for child in _outermost(node)})
        match node:
            case ast.Call():
                self._call(node, edit)
            case ast.BinOp(left, operator, right) if isinstance(operator, _ARITHMETIC):
                self._operands(edit, left, right)
            case ast.AugAssign(_, operator, value) if isinstance(operator, _ARITHMETIC):
                self._operands(edit, value)
            case ast.Assign([ast.Subscript()], value):
                self._operands(edit, value)
        text = self._spliced(*self._span(node), edit.children)
        if edit.more_arguments:
            last_argument = max(self._span(child)[1] for child in edit.children)
            has_comma = re.match(rb"[\s)]*,", self._data[last_argument : self._span(node)[1]])
            text = f"{text[:-1]}{'' if has_comma or text.endswith('()') else ', '}{edit.more_arguments})"
        return text + edit.suffix

    def _import(self, node: ast.Import | ast.ImportFrom) -> str:
        """Without NumPy, SciPy, and what the exported file imports anyway."""
        kept = [
            alias
            for alias, _, path in imports(node)
            if path.partition(".")[0] not in ("numpy", "scipy", "__future__")
            and (alias.asname or path not in ("math", "torch"))
        ]
        module = node.module if isinstance(node, ast.ImportFrom) else None
        text = ast.unparse(ast.ImportFrom(module, kept, 0) if module else ast.Import(kept))
        return (text if kept else "pass" if node.col_offset else "") + "\n" * ((node.end_lineno or 0) - node.lineno)

    def _call(self, call: ast.Call, edit: _Edit) -> None:
        name, texts = self._numpy_name(call.func), edit.children
        method = call.func if isinstance(call.func, ast.Attribute) and not self._path(call.func) else None
        keywords = {keyword.arg: keyword for keyword in call.keywords}
        if name:
            self._numpy_call(name, call, edit)
        elif method and not self._is_torch:
            name, owner = method.attr, _Edit({method.value: self._render(method.value)})
            if name in _FLOAT_METHODS:
                self._convert(owner, method.value)
            texts[method] = self._spliced(*self._span(method), owner.children).removesuffix(name)
            texts[method] += _METHODS.get(name, name)
            if name == "astype" and call.args and ast.unparse(call.args[0]).strip("'").startswith("float"):
                texts[call.args[0]] = "dtype"
            elif name == "dot":
                self._convert(edit, *call.args)
        else:
            if self._path(call.func).removeprefix("torch.") in _TORCH_CONSTRUCTORS and "device" not in keywords:
                edit.more_arguments = "device=device"
            return
        for old, new in (_ROLL_KEYWORDS if name == "roll" else _KEYWORDS).items():
            if old in keywords:
                texts[keywords[old]] = new + texts[keywords[old]].removeprefix(old)
        if "dtype" in keywords and ast.unparse(keywords["dtype"].value) == "float":
            texts[keywords["dtype"]] = "dtype=dtype"
        if name in ("std", "var") and "ddof" not in keywords:
            edit.more_arguments = "correction=0"

    def _numpy_call(self, name: str, call: ast.Call, edit: _Edit) -> None:
        texts, arguments = edit.children, call.args
        has_dtype = any(keyword.arg == "dtype" for keyword in call.keywords)
        if name in ("maximum", "minimum") and len(arguments) == 2 and any(map(_is_number, arguments)):
            array, bound = sorted(arguments, key=_is_number)
            self._convert(edit, array)
            texts[call.func] = "torch.clamp_min" if name == "maximum" else "torch.clamp_max"
            texts[arguments[0]], texts[arguments[1]] = texts[array], texts[bound]
        elif name == "where" and arguments:
            self._convert(edit, arguments[0], form="as_float({}).bool()")
            self._convert(edit, *arguments[1:])
        elif name in _ELEMENTWISE:
            self._convert(edit, *arguments)
        elif name in _OF_ONE_ARRAY:
            self._convert(edit, *arguments[:1])
            edit.suffix = ".values" if name == "sort" else ""
            if name == "round" and len(arguments) == 2:
                texts[arguments[1]] = f"decimals={texts[arguments[1]]}"
        elif name == "einsum":
            self._convert(edit, *arguments[1:])
        elif name in ("float32", "float64"):
            texts[call.func] = "as_float"
        elif name in ("zeros", "ones") and len(arguments) == 2:
            kind = texts[arguments[1]]
            texts[arguments[1]], edit.more_arguments = f"dtype={'dtype' if kind == 'float' else kind}", "device=device"
        elif name in _CONSTRUCTORS:
            edit.more_arguments = "device=device" if has_dtype or name == "arange" else "**on_device"
        elif name in ("array", "asarray") and len(arguments) == 1 and not has_dtype and _are_floats(arguments[0]):
            texts[call.func], edit.more_arguments = "torch.tensor", "**on_device"

    def _operands(self, edit: _Edit, *operands: ast.expr) -> None:
        self._convert(edit, *(each for each in operands if not isinstance(each, ast.Constant)), form="operand({})")

    def _convert(self, edit: _Edit, *operands: ast.expr, form: str = "as_float({})") -> None:
        """Notes each operand as a site, and converts it if that was asked for."""
        for node in operands:
            site = node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0
            if not isinstance(node, ast.Starred) and ast.unparse(node) != "None":
                self.sites.add(site)
                if site in self._converted:
                    edit.children[node] = form.format(edit.children[node])

    def _path(self, node: ast.AST) -> str:
        """The whole name of something imported, such as `numpy.linalg.norm`. Empty for anything else."""
        if isinstance(node, ast.Attribute):
            return (owner := self._path(node.value)) and f"{owner}.{node.attr}"
        return self._modules.get(node.id, "") if isinstance(node, ast.Name) else ""

    def _numpy_name(self, node: ast.AST) -> str:
        """As the tables above have it. Empty for what is not NumPy's or SciPy's."""
        path = self._path(node)
        return path.removeprefix("numpy.") if path.partition(".")[0] in ("numpy", "scipy") else ""

    def _span(self, node: ast.AST) -> tuple[int, int]:
        """In bytes, as columns are."""
        at = vars(node)
        start = self._line_starts[at["lineno"] - 1] + at["col_offset"]
        return start, self._line_starts[at["end_lineno"] - 1] + at["end_col_offset"]

    def _spliced(self, start: int, end: int, texts: dict[ast.AST, str]) -> str:
        """The code from `start` to `end`, with these texts in place of their nodes."""
        pieces: list[str] = []
        for node in sorted(texts, key=self._span):
            pieces += self._data[start : self._span(node)[0]].decode(), texts[node]
            start = self._span(node)[1]
        return "".join([*pieces, self._data[start:end].decode()])


def _outermost(node: ast.AST) -> Iterator[ast.AST]:
    """The largest nodes within `node` that a rule may apply to."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr | ast.keyword | ast.Assign | ast.AugAssign | ast.Import | ast.ImportFrom):
            yield child
        else:
            yield from _outermost(child)


def _is_number(node: ast.expr) -> bool:
    """Whether it looks like a constant. The functions that this picks take a tensor there too."""
    return not any(isinstance(each, ast.Name) and not each.id.isupper() for each in ast.walk(node))


def _are_floats(node: ast.expr) -> bool:
    """Whether it is a written-out list of numbers, not all of them whole."""
    try:
        ast.literal_eval(node)
    except (ValueError, TypeError):
        return False
    return any(isinstance(each, ast.Constant) and isinstance(each.value, float) for each in ast.walk(node))
