"""Writes a verified reward as torch code, and checks in the sandbox that it gives the same values."""

import ast
import re
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rewardsmith.errors import InputError, RewardFault
from rewardsmith.export.numpy_to_torch import NoTorchForm, Site, Translation
from rewardsmith.export.source_text import Part, definitions, import_block, indented, joined
from rewardsmith.export.task_functions import TaskFunctions
from rewardsmith.records.arrays import Array, Transitions
from rewardsmith.records.task import FieldInfo, TaskInfo
from rewardsmith.records.training import Limits
from rewardsmith.sandbox import source
from rewardsmith.sandbox.program import Program
from rewardsmith.tasks.history import History
from rewardsmith.tasks.task import Task
from rewardsmith.verify.forms import as_written, declared_form

RUNTIME = "rewardsmith.export.torch_runtime"
TOLERANCES = {"float64": (1e-5, 0.0), "float32": (1e-2, 0.02)}
"""By type: how far a value may be off, as a share of its component's largest, and the share of transitions on which it
may be further off. In float32, rounding can move a state across a threshold."""

_IMPORTS = ("import functools", "import math", "import torch")
_BUILD = '''\
@functools.cache
def build(device, dtype):
    """The verified reward in torch. Its constants are made once for each device and type."""
'''
_ON_TENSORS = """

class _Tensors:
    def __init__(self, state):
        self._state = state

    def __getattr__(self, name):
        if name in {measures!r}:
            raise AttributeError(f"the requirement's measure {{name}} can be read only of the next state")
        return _tensor(getattr(self._state, name))


def _tensor(value):
    if not isinstance(value, np.ndarray):
        return _Tensors(value)
    return torch.tensor(value, dtype=torch.{dtype} if value.dtype.kind == "f" else None)


_exported = reward


def reward(state, action, next_state):
    parts = _exported(_Tensors(state), _tensor(action), _Tensors(next_state))
    return {{name: part.numpy() for name, part in parts.items()}}
"""
"""Appended for the check alone. It hides the recorded measures, so that the export must compute them."""


@dataclass(frozen=True)
class Verified:
    """A reward, and what its export is checked against."""

    code: str
    info: TaskInfo
    transitions: Transitions
    limits: Limits
    load_task: Callable[[], Task]

    @cached_property
    def task(self) -> Task:
        return self.load_task()

    def components(self, transitions: Transitions) -> dict[str, Array]:
        with Program(self.code, self.info, self.limits) as program:
            return program.components(transitions)


@dataclass(frozen=True)
class TorchReward:
    part: Part
    """It defines `COMPONENTS`, `SHAPES` and `reward`."""
    components: tuple[str, ...]
    fields: list[FieldInfo]
    """Those that the caller must supply."""
    history: tuple[str, ...]
    """Which of `prev_action`, `step`, `terminated` and `start` it must supply too."""


def in_torch(reward: Verified) -> TorchReward:
    """Raises InputError, naming the line or the component, unless the torch code gives the verified values."""
    try:
        return translated(reward)
    except NoTorchForm as refusal:
        raise InputError(
            f"The reward cannot be exported in torch: {refusal.problem}. "
            "Write that in another way, or use --format gymnasium."
        ) from None


def translated(reward: Verified, sandbox: Program | None = None) -> TorchReward:
    """The same, but it raises NoTorchForm. `sandbox` is a `torch_sandbox` to reuse."""
    draft = _Draft(reward)
    try:
        Translation(draft.code)  # It is refused sooner than torch is loaded.
        with nullcontext(sandbox) if sandbox else torch_sandbox(reward) as program:
            converted = _needed_conversions(draft, program)
    except NoTorchForm as refusal:
        raise NoTorchForm(draft.place(refusal.line) + refusal.problem.rstrip("."), refusal.line) from None
    tree = ast.parse(draft.code)
    history = source.history_read(tree, reward.info.columns())
    reads_start = source.reads_start(tree) and "start" not in reward.info.columns()
    part = draft.part(converted)[0]
    return TorchReward(part, tuple(draft.expected), draft.fields, (*history, "start") if reads_start else history)


def torch_sandbox(reward: Verified) -> Program:
    """A sandbox that has imported torch, into which code for the reward's task can be loaded."""
    code = "import torch\nreward = lambda state, action, next_state: 0"
    return Program(code, reward.info, reward.limits, allow_torch=True)


class _Draft:
    """The NumPy code to translate: the reward, then the measures that it reads, and a function that calls both."""

    def __init__(self, reward: Verified) -> None:
        self.info, verified = reward.info, re.sub("\r\n?", "\n", reward.code)
        self.own_code = as_written(verified)
        if "per_transition" in verified.removeprefix(self.own_code):
            raise NoTorchForm(
                "the function `reward` runs on one transition at a time, where a batch needs np.where in place of `if` "
                "and axis=1 in each reduction",
                None,
            )
        self.code = self.own_code + _call_by_name(self.own_code, self.info)
        self.transitions = reward.transitions
        if _read(self.code, [each for each in self.info.fields if each.appended == "requirement"]):
            self._add_measures(reward.task)
        self.expected = reward.components(self.transitions)
        self.fields = _read(self.code, [each for each in self.info.fields if each.appended != "requirement"])

    def _add_measures(self, task: Task) -> None:
        """The caller has the task's fields, but not its requirements. So the export computes those."""
        info, tree = self.info, ast.parse(self.code)
        flags = [name for name, field in task.fields.items() if np.asarray(field.initial).dtype == bool]
        names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} | source.bound_names(tree)
        functions = TaskFunctions((names | {"device", "dtype", "state", "action", "next_state"}) - {"np"}, flags)
        read = {field.name for field in _read(self.code, info.fields)}
        lines = []
        for each in info.requirements:
            if each.field not in read:
                continue
            requirement = task.requirements[each.name]
            name = functions.add(each.field, requirement.measure, f"The `measure` of {each.name!r}")
            if requirement.takes_transition:
                calls = {"next_state": "state, action, next_state"}
            elif len(re.findall(rf"\.{each.field}\b", self.code)) == self.code.count(f"next_state.{each.field}"):
                calls = {"next_state": "next_state"}
            else:
                calls = {"state": "state", "next_state": "next_state"}
            for state, arguments in calls.items():
                lines.append(f"    {state}.{each.field} = {name}({arguments}).to(dtype).reshape(-1)")
        self.code += "\n".join(
            [
                *(each for each in functions.imports if each != "import numpy as np"),
                f"\n{functions.source}",
                "\ndef with_measures(state, action, next_state):",
                '    """The reward, once the measures of the task\'s requirements have been taken."""',
                *lines,
                "    return reward(state, action, next_state)\n",
            ]
        )
        # Recorded states were rounded after their measures were taken.
        history = History(
            task, {f.name: f.shape for f in info.own_fields}, info.action.shape, info.action.kind != "box"
        )
        self.transitions = history.advance(self.transitions, made_up=True)

    def part(self, converted: Collection[Site]) -> tuple[Part, int]:
        """The export's code, and the number of its lines that come before the first of `code`."""
        text = Translation(self.code, converted).text
        body = text.lstrip("\n")
        helpers = definitions("rewardsmith.export.torch_helpers", body)
        opening = ['on_device = {"device": device, "dtype": dtype}'] if "**on_device" in body else []
        opening += [helpers.code.replace("\n\n\n", "\n\n")] if helpers.code else []
        constants = [
            f"COMPONENTS = {tuple(self.expected)}",
            "SHAPES = {  # The fields that it reads, without the batch axis.",
            *(f"    {field.name!r}: {field.shape}," for field in self.fields),
            "}",
        ]
        head = "\n".join(constants) + "\n\n\n" + _BUILD + indented("".join(f"\n{each}\n" for each in opening)) + "\n"
        entry = "with_measures" if "def with_measures(" in self.code.removeprefix(self.own_code) else "reward"
        built = Part(head + indented(f"{body}\nreturn {entry}"), (*_IMPORTS, *helpers.imports))
        return joined([built, definitions(RUNTIME, "reward")]), head.count("\n") - (len(text) - len(body))

    def place(self, line: int | None) -> str:
        """Words that name a line of `code`."""
        if line is None:
            return ""
        text = self.code.split("\n")[line - 1].strip()
        where = f"line {line}" if line <= self.own_code.count("\n") else "a requirement's measure"
        return f"in {where}, `{text:.160}`, "


def _read(code: str, fields: Collection[FieldInfo]) -> list[FieldInfo]:
    """Those of the fields that the code may read."""
    nodes = list(ast.walk(ast.parse(code)))
    named = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    if any(isinstance(node, ast.Name) and node.id == "getattr" for node in nodes):
        named |= {str(node.value) for node in nodes if isinstance(node, ast.Constant)}
    return [field for field in fields if field.name in named]


def _call_by_name(code: str, info: TaskInfo) -> str:
    """For Eureka's forms, the `reward` that passes the fields by name. See `adapters.by_field_name`."""
    form = declared_form(code, info)
    if not form.by_name:
        return ""
    given = {"actions": "action", "action": "action", "num_envs": "len(action)", "device": "device"}
    given |= {name: f"{'state' if meant == 'prev_action' else 'next_state'}.{meant}" for name, meant in form.history}
    given = {name: value for name, value in given.items() if name not in info.columns()}
    function = [node for node in ast.parse(code).body if getattr(node, "name", "") == form.by_name][-1]
    assert isinstance(function, ast.FunctionDef)
    values = given | {name: f"next_state.{name}" for name in info.columns()} | {"self": "next_state"}
    parameters = [each.arg for each in (*function.args.args, *function.args.kwonlyargs) if each.arg in values]
    lines = [f"next_state.{name} = {value}" for name, value in given.items() if f"self.{name}" in code]
    lines.append(f"return {form.by_name}({', '.join(f'{name}={values[name]}' for name in parameters)})")
    return "\ndef reward(state, action, next_state):\n" + indented("\n".join(lines)) + "\n"


def _needed_conversions(draft: _Draft, program: Program) -> set[Site]:
    """The few operands that must be converted for the export to agree. Raises NoTorchForm if none will do."""
    sites, converted = Translation(draft.code).sites, set[Site]()
    while refusal := _refusal(draft, converted, program):
        more = {site for site in sites - converted if site[0] <= (refusal.line or 0) <= site[2]}
        if not more:
            raise refusal
        converted |= more
    for site in sorted(converted, key=lambda site: (site[0] - site[2], site[1] - site[3], site)):
        if not _refusal(draft, converted - {site}, program):
            converted.remove(site)
    return converted


def _refusal(draft: _Draft, converted: set[Site], program: Program) -> NoTorchForm | None:
    """Runs the export's own text on the recorded transitions, in each type."""
    part, offset = draft.part(converted)
    imports = import_block(part.imports) + "\n"
    offset += imports.count("\n")
    measures = [each.field for each in draft.info.requirements]
    for dtype, (tolerance, share) in TOLERANCES.items():
        try:
            program.load(imports + part.code + _ON_TENSORS.format(measures=measures, dtype=dtype))
            found = program.components(draft.transitions)
        except RewardFault as fault:
            lines = [line - offset for line in program.stack or [fault.line or 0]]
            line = next((line for line in lines if 0 < line <= draft.code.count("\n")), None)
            return NoTorchForm(f"torch fails in {dtype}: {fault.message:.300}", line)
        for name, wanted in draft.expected.items():
            # A separate total's rounding is in the last component, so the others' size counts too.
            slack = tolerance * (np.abs(wanted).max() + 0.01 * max(np.abs(v).max() for v in draft.expected.values()))
            gaps = np.abs(found.get(name, np.inf) - wanted)
            if (gaps > slack).mean() > share:
                problem = f"the component {name!r} is off by up to {gaps.max():.3g} in {dtype}"
                return NoTorchForm(problem, source.line_of(ast.parse(draft.own_code), "reward", name))
    return None
