"""Finds out which form a reward is written in, and gives the lines that turn it into the batched one.

The lines go at the end, so the program's own keep their numbers. All else then sees only batched rewards.
"""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from rewardsmith.errors import RewardFault, nearest
from rewardsmith.records.arrays import Array, Transitions
from rewardsmith.records.task import TaskInfo
from rewardsmith.sandbox import watch
from rewardsmith.sandbox.allowed import ADAPTERS, BY_NAME
from rewardsmith.sandbox.program import Program
from rewardsmith.sandbox.source import bound_names, parse
from rewardsmith.verify.purity import check_reward

_MENDED_ROW_BY_ROW = ("error", "shape", "impure", "non_finite")
_WRONG_PRECISION = re.compile(r"\b(float|double)\b", re.IGNORECASE)
_ENDING = re.compile(
    rf"\n(import torch\n)?from {ADAPTERS} import [\w, ]+\n+reward = (per_transition|by_field_name)\(.*\n\Z"
)


@dataclass(frozen=True)
class Form:
    by_name: str = ""
    """The function that takes fields by name, if there is no `reward`."""
    dtype: str = ""
    """Of its tensors. Empty for NumPy."""
    row_by_row: bool = False
    keep_axis: bool = False
    warning: str = ""

    def applied(self, code: str) -> str:
        if not (self.by_name or self.row_by_row):
            return code
        tree, lines = parse(code), []
        used, call = ["by_field_name"] * bool(self.by_name) + ["per_transition"] * self.row_by_row, "reward"
        if self.by_name:
            call = f"by_field_name({self.by_name}{f', torch.{self.dtype}' if self.dtype else ''})"
            imported = any("torch" in bound_names(node) for node in tree.body if isinstance(node, ast.Import))
            lines += ["import torch"] * bool(self.dtype and not imported)
        if self.row_by_row:
            optional = f", optional={names!r}" if (names := _optional_components(tree)) else ""
            call = f"per_transition({call}{optional}{', keep_axis=True' * self.keep_axis})"
        return "\n".join([code, "", *lines, f"from {ADAPTERS} import {', '.join(used)}", "", f"reward = {call}\n"])


def as_written(code: str) -> str:
    """Without the lines that an earlier verification added. They may not fit what has been made of the code since."""
    return _ENDING.sub("", code).rstrip() + "\n"


def declared_form(code: str, task: TaskInfo) -> Form:
    """What the function's name says. Raises RewardFault if it asks for something that is no field."""
    tree = parse(code)
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    assigned = {name for node in tree.body if isinstance(node, ast.Assign) for name in bound_names(node)}
    named = [name for name in functions if name.startswith(BY_NAME)]
    if not named or "reward" in assigned | set(functions):
        return Form()
    function, fields = functions[BY_NAME if BY_NAME in named else named[-1]], [field.name for field in task.fields]
    arguments = function.args
    for argument in arguments.args[: len(arguments.args) - len(arguments.defaults)]:
        if argument.arg not in (*fields, "actions", "action"):
            message = f"{function.name} takes {argument.arg}, which is no field. {nearest(argument.arg, fields)} "
            raise RewardFault("signature", f"{message}It may take actions, {', '.join(fields)}.", argument.lineno)
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    in_numpy = names & {"np", "numpy"} and not any(re.search(r"\btorch\b", ast.unparse(node)) for node in tree.body)
    return Form(by_name=function.name, dtype="" if in_numpy else "float64")


def settle(
    code: str, form: Form, program: Program, task: TaskInfo, sample: Transitions
) -> tuple[Form, dict[str, Array]]:
    """The form in which each row earns what it would alone, and the components. `program` is left running it."""
    # A length that no field has, so that the batch's axis can be told from the others.
    sizes = {*task.action.shape, task.action.size}.union(*((*field.shape, field.size) for field in task.fields))
    few = sample[np.arange(next(n for n in range(37, 10_000) if n not in sizes)) % len(sample)]
    batched = _looks_batched(parse(code))

    def tried(form: Form) -> tuple[Form, dict[str, Array]]:
        program.load(text := form.applied(code))
        return form, check_reward(program, parse(text), sample)

    try:
        settled = tried(form)
    except RewardFault as fault:
        if form.dtype == "float64" and fault.cause == "error" and _WRONG_PRECISION.search(fault.message):
            return settle(code, replace(form, dtype="float32"), program, task, sample)
        if form.by_name or fault.cause not in _MENDED_ROW_BY_ROW or (batched and fault.cause == "impure"):
            raise
        try:
            settled = tried(Form(row_by_row=True))
        except RewardFault as other:
            # Code for one transition fails on a batch before it reaches its real fault.
            real = not batched and (fault.cause == "error" or (fault.cause, other.cause) == ("shape", "non_finite"))
            raise other if real else fault from None
        _refuse_statistics(program.watch(few), fault)
        return settled
    if not (line := program.watch(few).get(watch.COLLAPSE)):
        return settled
    warning = f"Line {line} makes one value of the whole batch, so the reward is run one transition at a time."
    half_batched = batched or form.by_name or program.scalars != set(settled[1])
    form = replace(form, row_by_row=True, keep_axis=True, warning=warning if half_batched else "")
    if not (batched or form.by_name):
        with suppress(RewardFault):
            return tried(replace(form, keep_axis=False))
    return tried(form)


def _refuse_statistics(seen: dict[str, int], on_a_batch: RewardFault) -> None:
    """`v - v.mean()` runs on one transition too, and pays 0 there."""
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
