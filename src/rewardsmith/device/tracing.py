"""Turns a verified reward, and a task's running fields, into lists of tensor operations for `Graph`.

The code is rewritten in torch and checked as for an export, and then traced. All of that happens in the sandbox.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rewardsmith.device.graph import ForbiddenOperation, Graph
from rewardsmith.errors import RewardFault, SetupError
from rewardsmith.export.numpy_to_torch import NoTorchForm
from rewardsmith.export.source_text import import_block
from rewardsmith.export.task_functions import TaskFunctions
from rewardsmith.export.torch_reward import Verified, translated
from rewardsmith.sandbox.process import garbled
from rewardsmith.sandbox.program import Program

_READS_VALUES = ("_local_scalar_dense", "is_nonzero", "equal")
"""The operations behind `if` and `float` on a tensor. A trace would hold only the branch that it happened to take."""


def trace_reward(reward: Verified, rows: int, program: Program) -> tuple[tuple[str, ...], list[Any]]:
    """The components' names, and the operations that compute them for batches of `rows`. Raises RewardFault."""
    try:
        found = translated(reward, program)
    except NoTorchForm as refusal:
        raise _untraceable(refusal.problem) from None
    program.load(f"{import_block(found.part.imports)}\n{found.part.code}")
    operations = program.trace(reward.transitions[np.arange(rows) % len(reward.transitions)], found.components)
    try:
        Graph(operations, torch.device("cpu"))
    except ForbiddenOperation as refusal:
        if str(refusal) in _READS_VALUES:
            raise _untraceable("it turns an array into a Python value, as `if` and `float` do") from None
        raise _untraceable(f"the operation `{refusal}` is not allowed there") from None
    except Exception:
        raise garbled() from None
    return found.components, operations


def _untraceable(problem: str) -> RewardFault:
    return RewardFault("error", f"It cannot run on the simulator's device: {problem}. Write that in another way.")


def trace_running_fields(reward: Verified, rows: int, program: Program) -> list[Any] | None:
    """The operations that compute the running fields' columns of the next state. None if the task has none.

    They are written as a reward with a component for each column, which is then treated like any other.
    """
    task, running = reward.task, [field for field in reward.info.fields if field.appended == "running"]
    if not running:
        return None
    flags = [field.name for field in running if np.asarray(task.fields[field.name].initial).dtype == bool]
    functions = TaskFunctions({"reward", "state", "action", "next_state", "device", "dtype"}, flags)
    lines, columns = ["def reward(state, action, next_state):"], []
    for field in running:
        name = field.name
        update = functions.add(f"update_{name}", task.fields[name].update, f"The `update` of {name!r}")
        last = f"state.{name} != 0" if name in flags else f"state.{name}"
        lines.append(f"    next_state.{name} = 1.0 * {update}({last}, next_state).reshape(state.{name}.shape)")
        columns += [f"'{name}_{at}': next_state.{name}.reshape(len(action), -1)[:, {at}]" for at in range(field.size)]
    code = "\n".join([*functions.imports, functions.source, *lines, f"    return {{{', '.join(columns)}}}\n"])
    try:
        return trace_reward(replace(reward, code=code), rows, program)[1]
    except RewardFault as fault:
        raise SetupError(f"rsl_rl cannot use the `update` of a running field. {fault.message}") from None
