"""Detects a reward's form (batched, per transition, Eureka's or IsaacLabEureka's), and adapts it to the batched one.

The adapter is called on lines appended to the code, so that the author's lines keep their numbers. The rest of the
package sees only batched rewards.
"""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from rewardsmith.errors import RewardFault
from rewardsmith.records.arrays import Array, Transitions
from rewardsmith.records.task import TaskInfo
from rewardsmith.sandbox import watch
from rewardsmith.sandbox.allowed import ADAPTERS, BY_NAME, EUREKA_FUNCTION, ISAAC_LAB_METHOD
from rewardsmith.sandbox.outputs import missing_field_advice
from rewardsmith.sandbox.program import Program
from rewardsmith.sandbox.source import bound_names, parse
from rewardsmith.verify.purity import KeepsState, check_reward

_RETRIED_ROW_BY_ROW = ("error", "shape", "impure", "non_finite")
_WRONG_PRECISION = re.compile(r"\b(float|double)\b", re.IGNORECASE)
_UNRELATED_TO_SHAPES = re.compile(r"^(NameError|UnboundLocalError|KeyError)|There is no field|math domain error")
_HISTORY_NAMES = {
    "prev_action": r"_?(last|prev|previous|old)_(actions?|act)|(actions?|act)_(last|prev|previous|old)",
    "step": r"step|progress_buf|episode_length_buf",
    "terminated": r"terminated|reset_terminated",
}
"""What Isaac Gym's, legged_gym's and Isaac Lab's rewards call a state's history."""
_ENDING = re.compile(
    rf"\n(import torch\n)?from {ADAPTERS} import [\w, ]+\n+reward = (per_transition|by_field_name)\(.*\n\Z"
)


@dataclass(frozen=True)
class Form:
    by_name: str = ""
    """The function that takes fields by name, if there is no `reward`."""
    dtype: str = ""
    """Of its tensors. Empty for NumPy."""
    history: tuple[tuple[str, str], ...] = ()
    """Each name by which it reads `prev_action`, `step` or `terminated`, with the one that it means."""
    row_by_row: bool = False
    """Call it once for each transition."""
    keep_axis: bool = False
    """Give that transition as a batch of one."""
    warning: str = ""

    def applied(self, code: str) -> str:
        """`code`, followed by the lines that make its `reward` batched."""
        if not (self.by_name or self.row_by_row):
            return code
        tree, imports, adapters, call = parse(code), [], [], "reward"
        if self.by_name:
            adapters.append("by_field_name")
            dtype = f", torch.{self.dtype}" if self.dtype else ""
            history = f", history={dict(self.history)!r}" if self.history else ""
            call = f"by_field_name({self.by_name}{dtype}{history})"
            if dtype and not any("torch" in bound_names(node) for node in tree.body if isinstance(node, ast.Import)):
                imports.append("import torch")
        if self.row_by_row:
            adapters.append("per_transition")
            optional = f", optional={names!r}" if (names := _optional_components(tree)) else ""
            keep_axis = ", keep_axis=True" if self.keep_axis else ""
            call = f"per_transition({call}{optional}{keep_axis})"
        imports.append(f"from {ADAPTERS} import {', '.join(adapters)}")
        return "\n".join([code, "", *imports, "", f"reward = {call}\n"])


def as_written(code: str) -> str:
    """`code` without the adapter lines of an earlier verification, which may not fit it after an edit."""
    return _ENDING.sub("", code).rstrip() + "\n"


def declared_form(code: str, task: TaskInfo) -> Form:
    """The form that the function's name implies. Raises RewardFault if it reads something that is no field."""
    tree = parse(code)
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    assigned = {name for node in tree.body if isinstance(node, ast.Assign) for name in bound_names(node)}
    named = [name for name in functions if name.startswith(BY_NAME)]
    if not named or "reward" in assigned | set(functions):
        return Form()
    # Isaac Lab's method may call a helper named like Eureka's function.
    methods = [name for name in named if name.startswith(ISAAC_LAB_METHOD)]
    function = functions[EUREKA_FUNCTION if EUREKA_FUNCTION in named and not methods else (methods or named)[-1]]
    fields = [field.name for field in task.fields]
    history = {}
    for name, line in _inputs_read(function):
        meant = next((meant for meant, pattern in _HISTORY_NAMES.items() if re.fullmatch(pattern, name)), None)
        if meant and name not in fields:
            history[name] = meant
        elif name not in (*fields, "self", "actions", "action", "num_envs", "device"):
            advice = missing_field_advice(name, fields, after_step=True)
            message = f"{function.name} reads {name}, which is no field. {advice} It may also read actions."
            raise RewardFault("signature", message, line)
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    in_numpy = names & {"np", "numpy"} and not any(re.search(r"\btorch\b", ast.unparse(node)) for node in tree.body)
    return Form(by_name=function.name, dtype="" if in_numpy else "float64", history=tuple(history.items()))


def _inputs_read(function: ast.FunctionDef) -> list[tuple[str, int]]:
    """The name and line of each parameter without a default, and of each attribute of `self` that it never sets."""
    parameters = function.args.args[: len(function.args.args) - len(function.args.defaults)]
    nodes = list(ast.walk(function))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"]
    provided_for = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    for node in nodes:
        match node:
            case ast.Call(ast.Name("hasattr"), [ast.Name("self"), ast.Constant(str(name))]):
                provided_for.add(name)
    read = [(node.attr, node.lineno) for node in attributes if node.attr not in provided_for]
    return [(parameter.arg, parameter.lineno) for parameter in parameters] + sorted(read, key=lambda each: each[1])


def detect_form(
    code: str, form: Form, program: Program, task: TaskInfo, sample: Transitions
) -> tuple[Form, dict[str, Array]]:
    """The form in which each row gets the reward that it would get alone, and the components on `sample`.

    `program` is left running that form. Raises RewardFault if no form works.
    """
    # A length that no field has, so that the batch's axis can be told from the others.
    sizes = {*task.action.shape, task.action.size}.union(*((*field.shape, field.size) for field in task.fields))
    probe = sample[np.arange(next(n for n in range(37, 10_000) if n not in sizes)) % len(sample)]
    batched = _looks_batched(parse(code))

    def check_as(form: Form) -> tuple[Form, dict[str, Array]]:
        program.load(text := form.applied(code))
        return form, check_reward(program, parse(text), sample, form.row_by_row)

    try:
        found = check_as(form)
    except KeepsState:
        raise
    except RewardFault as fault:
        if form.dtype == "float64" and fault.cause == "error" and _WRONG_PRECISION.search(fault.message):
            return detect_form(code, replace(form, dtype="float32"), program, task, sample)
        if form.by_name or fault.cause not in _RETRIED_ROW_BY_ROW or (batched and fault.cause == "impure"):
            raise
        try:
            found = check_as(Form(row_by_row=True))
        except RewardFault as other:
            raise _real_fault(fault, other, parse(code)) from None
        _refuse_statistics(program.watch(probe), fault)
        return found
    if not (line := program.watch(probe).get(watch.COLLAPSE)):
        return found
    warning = f"Line {line} makes one value of the whole batch, so the reward is run one transition at a time."
    half_batched = batched or form.by_name or program.scalars != set(found[1])
    form = replace(form, row_by_row=True, keep_axis=True, warning=warning if half_batched else "")
    if not (batched or form.by_name):
        with suppress(RewardFault):
            return check_as(replace(form, keep_axis=False))
    return check_as(form)


def _real_fault(on_batch: RewardFault, on_rows: RewardFault, tree: ast.Module) -> RewardFault:
    """The fault to report for code that fails both ways. Per-transition code fails on a batch for the wrong reason."""
    if isinstance(on_rows, KeepsState) or _UNRELATED_TO_SHAPES.search(on_rows.message):
        return on_rows
    if _looks_batched(tree):
        return on_batch
    called = [ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)]
    uses_floats = any(name == "float" or name.startswith("math.") for name in called)
    if uses_floats or on_batch.cause == "error" or (on_batch.cause == "shape" and on_rows.cause != "error"):
        return on_rows
    return on_batch


def _refuse_statistics(seen: dict[str, int], on_a_batch: RewardFault) -> None:
    """Refuses code such as `v - v.mean()`, which runs on one transition too, but is always 0 there."""
    ran = on_a_batch.cause != "error"
    if line := seen.get(watch.OF_NUMBER) or (ran and seen.get(watch.OF_SINGLE)):
        message = (
            "This takes a statistic across the batch, or of a single number. Each transition's reward must "
            "depend on that transition alone: drop it, or reduce with axis=1."
        )
        raise RewardFault(on_a_batch.cause if ran else "impure", message, line)


def _looks_batched(tree: ast.Module) -> bool:
    hints = [getattr(node, part, None) for node in ast.walk(tree) for part in ("annotation", "returns")]
    for node in set(ast.walk(tree)).difference(*(ast.walk(hint) for hint in hints if hint)):
        match node:
            case ast.keyword("axis" | "dim") | ast.Call(ast.Name("len")):
                return True
            case ast.Subscript(slice=ast.Tuple()) | ast.Subscript(slice=ast.Name() | ast.Compare(), ctx=ast.Store()):
                return True
    return False


def _optional_components(tree: ast.Module) -> list[str]:
    """The names that some transitions may leave out: those given in a branch, or by one of several returns."""
    places: list[ast.AST] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and (node.name == "reward" or node.name.startswith(BY_NAME)):
            returns = [inner for inner in ast.walk(node) if isinstance(inner, ast.Return)]
            places = [*(n for n in ast.walk(node) if isinstance(n, ast.If)), *returns * (len(returns) > 1)]
    keys: list[ast.expr | None] = []
    for node in (inner for place in places for inner in ast.walk(place)):
        if isinstance(node, ast.Dict):
            keys += node.keys
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            keys.append(node.slice)
    return list(dict.fromkeys(k.value for k in keys if isinstance(k, ast.Constant) and isinstance(k.value, str)))
