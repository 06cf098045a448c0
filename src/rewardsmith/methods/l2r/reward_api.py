"""Language to Rewards' way of writing a reward: a model describes the motion, then turns that into calls to an API.

The calls are never run. `compile_calls` translates them into ordinary reward code.
"""

import ast
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rewardsmith.config.settings import Settings
from rewardsmith.errors import RewardFault, nearest
from rewardsmith.generate.proposer import (
    Proposal,
    ProposalRequest,
    conversation,
    lineage,
    prompt_renderer,
    render_prompt,
    without_thinking,
)
from rewardsmith.models.model import Model
from rewardsmith.records.base import derive_seed
from rewardsmith.records.calls import Request
from rewardsmith.records.candidates import Verdict
from rewardsmith.records.plans import GeneratePlan
from rewardsmith.records.state import SearchState
from rewardsmith.records.task import FieldInfo, TaskInfo
from rewardsmith.verify.extract import fenced, without_reasoning

MAX_CALLS = 20
MAX_CHARS = 10_000
LARGEST_NUMBER = 1e6
LONGEST_DESCRIPTION = 4000
"""In characters."""

render_own_prompt = prompt_renderer("rewardsmith.methods.l2r")


def clashes(settings: Settings) -> Iterator[str]:
    if settings.generate.observation:
        yield "generate.reward_api has no call that defines an observation. Turn it or generate.observation off."


def propose(
    plan: GeneratePlan, model: Model, requests: Sequence[ProposalRequest], state: SearchState
) -> list[Proposal]:
    """One proposal for each request, from two model calls.

    The second call sees the description, but not the goal, the guidance or any result.
    """
    described = model.ask([_description_request(plan, request, state) for request in requests])
    descriptions = [without_thinking(call.reply)[:LONGEST_DESCRIPTION] for call in described]
    rules = render_own_prompt("calls", task=plan.task, manual=manual())
    prompts = [conversation(rules, description or "(No description was given.)") for description in descriptions]
    seeds = [derive_seed(request.seed, "calls") for request in requests]
    coded = model.ask([Request(purpose="propose", messages=m, seed=s) for m, s in zip(prompts, seeds, strict=True)])
    return [
        Proposal(second.reply, (first, second), form="calls", idea=description)
        for first, second, description in zip(described, coded, descriptions, strict=True)
    ]


def _description_request(plan: GeneratePlan, request: ProposalRequest, state: SearchState) -> Request:
    parents = request.brief.parents
    texts = [render_prompt("task", task=plan.task, context="fields", examples=[], learning=plan.learning)]
    if plan.generate.safety:
        texts[0] += "\n\n" + render_prompt("safety")
    for member in lineage(state, parents[0], plan.generate.history) if parents else ():
        texts += [
            member.idea or render_prompt("answer", member=member, whole_reply=False),
            member.evaluation.feedback or member.message,
        ]
    question = render_own_prompt("describe_ask", guidance=plan.guidance, again=bool(parents))
    texts[-1] = f"{texts[-1]}\n\n{question}".strip()
    return Request(
        purpose="describe",
        messages=conversation(render_own_prompt("describe", task=plan.task), *texts),
        seed=request.seed,
    )


def verdict_on_calls(reply: str, task: TaskInfo, check: Callable[[str], Verdict]) -> Verdict:
    """The verdict on a reply that holds calls. `check` gives the verdict on the code that they compile to."""
    answer = without_reasoning(reply)
    blocks = fenced(answer)
    calls = blocks[-1].text if blocks else answer
    try:
        verdict = check(compile_calls(calls, task))
    except RewardFault as fault:
        return Verdict(ok=False, cause=fault.cause, line=fault.line, message=fault.message, code=calls)
    # A repair must show the model what it wrote, not what that was compiled to.
    return verdict if verdict.ok else verdict.model_copy(update={"code": calls, "line": None})


class RewardApi:
    """The functions that a model may call. Each returns a component's name, and code for its unweighted value.

    Their docstrings are part of the prompt, so changing one changes what is asked of the model.
    """

    FUNCTIONS = ("bring_together", "set_target", "maximise", "minimise", "limit_effort", "stay_alive")

    def __init__(self, task: TaskInfo) -> None:
        self._fields = {field.name: field for field in task.fields}

    def bring_together(self, first: Any, second: Any, offset: Any = None) -> tuple[str, str]:
        """Costs the distance from field `first` to field `second` plus `offset`, a list of numbers."""
        (a, size), (b, other) = self._read(first), self._read(second)
        if size != other:
            raise ValueError(f"{first} has {size} value(s), and {second} has {other}. Name two of one size.")
        shift = "" if offset is None else f" - {_numbers(offset, size)}"
        return f"{first}_to_{second}", _cost(f"{a} - {b}{shift}", size)

    def set_target(self, field: Any, value: Any, index: Any = None) -> tuple[str, str]:
        """Costs the distance of a field, or of its coordinate `index`, from `value`: a number or a list."""
        read, size = self._read(field, index)
        return f"{field}_target", _cost(f"{read} - {_numbers(value, size)}", size)

    def maximise(self, field: Any, index: Any = None) -> tuple[str, str]:
        """Pays the value of a field that is one number, or of its coordinate `index`."""
        read, size = self._read(field, index)
        if size > 1:
            raise ValueError(f"{field} has {size} values. Choose one with index=.")
        return f"{field}_high", read

    def minimise(self, field: Any, index: Any = None) -> tuple[str, str]:
        """Costs that value."""
        return f"{field}_low", f"-{self.maximise(field, index)[1]}"

    def limit_effort(self) -> tuple[str, str]:
        """Costs the mean square of the action."""
        return "effort", "-np.mean(action.reshape(len(action), -1) ** 2, axis=1)"

    def stay_alive(self) -> tuple[str, str]:
        """Pays 1 at every step. Where failing ends the episode, it must outweigh the costs."""
        return "alive", "np.ones(len(action))"

    def _read(self, name: Any, index: Any = None) -> tuple[str, int]:
        """An expression of shape (batch,) for one value and (batch, size) for more, and that size."""
        if not isinstance(name, str) or name not in self._fields:
            raise ValueError(f"There is no field {name!r}. {nearest(str(name), self._fields)}")
        field: FieldInfo = self._fields[name]
        if index is not None and not (type(index) is int and 0 <= index < field.size):
            raise ValueError(f"The index of {name} must be a whole number from 0 to {field.size - 1}.")
        read = f"next_state.{name}" + (".reshape(len(action), -1)" if len(field.shape) > 1 else "")
        if field.shape and (index is not None or field.size == 1):
            return f"{read}[:, {index or 0}]", 1
        return read, field.size


def _cost(gap: str, size: int) -> str:
    return f"-np.abs({gap})" if size == 1 else f"-np.linalg.norm({gap}, axis=1)"


def _numbers(value: Any, size: int) -> str:
    """One number, or one for each of `size` values, as code."""
    values = list(value) if isinstance(value, list | tuple) else [value]
    if len(values) not in (1, size) or not all(type(v) in (int, float) and abs(v) <= LARGEST_NUMBER for v in values):
        wanted = "a number" if size == 1 else f"a number or a list of {size}"
        raise ValueError(f"{value!r:.80} must be {wanted}, of size up to {LARGEST_NUMBER:g}.")
    floats = np.array(values, dtype=float).tolist()
    return repr(floats[0]) if len(floats) == 1 else f"np.array({floats})"


def manual() -> list[tuple[str, str]]:
    """Each function's signature and what it does."""
    entries = []
    for name in RewardApi.FUNCTIONS:
        function = getattr(RewardApi, name)
        _, *parameters = inspect.signature(function).parameters.values()
        shown = [p.name if p.default is p.empty else f"{p.name}={p.default}" for p in parameters]
        entries.append((f"{name}({', '.join([*shown, 'weight=1.0'])})", str(function.__doc__)))
    return entries


def compile_calls(calls: str, task: TaskInfo) -> str:
    """Reward code with one component for each call. Raises RewardFault if the text holds anything else."""
    if len(calls) > MAX_CHARS:
        raise RewardFault("syntax", f"The calls are longer than {MAX_CHARS:,} characters. Shorten them.")
    try:
        statements = ast.parse(calls).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        message = "That is not Python. Give one fenced block, with one call on each line."
        raise RewardFault("syntax", message, getattr(error, "lineno", None)) from None
    if not 0 < len(statements) <= MAX_CALLS:
        raise RewardFault("syntax" if statements else "no_code", f"Make from 1 to {MAX_CALLS} calls.")
    api = RewardApi(task)
    lines: dict[str, str] = {}
    for statement in statements:
        name, value = _component(statement, api)
        name = name[:50]
        if name in lines:
            name += f"_{statement.lineno}_{len(lines)}"
        lines[name] = f'        "{name}": {value},\n'
    body = "".join(lines.values())
    return f"import numpy as np\n\n\ndef reward(state, action, next_state):\n    return {{\n{body}    }}\n"


def _component(statement: ast.stmt, api: RewardApi) -> tuple[str, str]:
    """One call's component: its name, and code for its weighted value."""
    call, line = statement.value if isinstance(statement, ast.Expr) else None, statement.lineno
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and call.func.id in api.FUNCTIONS):
        raise RewardFault("forbidden", f"Only calls to these are allowed: {', '.join(api.FUNCTIONS)}.", line)
    try:
        arguments = [ast.literal_eval(argument) for argument in call.args]
        named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (ValueError, TypeError, RecursionError, OverflowError):
        message = "Arguments must be written out: numbers, lists of numbers, and fields' names in quotes."
        raise RewardFault("forbidden", message, line) from None
    function = getattr(api, call.func.id)
    signature = inspect.signature(function)
    last = arguments.pop() if len(arguments) == len(signature.parameters) + 1 and "weight" not in named else 1.0
    weight = named.pop("weight", last)
    try:
        signature.bind(*arguments, **named)
        name, value = function(*arguments, **named)
        factor = float(_numbers(weight, 1))
    except (TypeError, ValueError) as error:
        raise RewardFault("signature", f"{call.func.id}: {error}", line) from None
    return name, f"{-factor if value.startswith('-') else factor} * {value.removeprefix('-')}"
