"""Verifies one reply: extracts the code, runs it in the sandbox, and checks its form, purity and variation."""

from collections.abc import Sequence
from math import ceil

import numpy as np

from rewardsmith import plugins
from rewardsmith.errors import RewardFault
from rewardsmith.records.arrays import Array, Transitions
from rewardsmith.records.candidates import Verdict
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import Limits
from rewardsmith.sandbox.program import Program
from rewardsmith.sandbox.source import line_of, parse
from rewardsmith.sandbox.wire import MAX_ROWS
from rewardsmith.verify import purity
from rewardsmith.verify.check import Check
from rewardsmith.verify.extract import Unparsable, find_code, standalone
from rewardsmith.verify.forms import as_written, declared_form, detect_form
from rewardsmith.verify.variation import varied_totals

USUAL_SCALE = (1e-5, 1e6)


def verify_reply(
    reply: str,
    task: TaskInfo,
    sample: Transitions,
    limits: Limits,
    *,
    own_observation: bool = False,
    checks: Sequence[str] = (),
) -> Verdict:
    """Accepts or refuses a whole reply or a plain file. `sample` holds real transitions of the task.

    A refusal is a verdict. Only a fault of the machine or of an installed check raises.
    """
    installed: list[Check] = [plugins.load("checks", name)() for name in checks]
    # At most one sandbox call's rows, spread over the whole sample.
    sample = sample[:: ceil(len(sample) / MAX_ROWS)]
    code = ""
    try:
        # Imports are added only on acceptance, so that a refusal's line is also the file's.
        code = as_written(find_code(reply))
        tree, form = parse(code), declared_form(code, task)
        with Program(form.applied(code), task, limits) as program:
            form, parts = detect_form(code, form, program, task, sample)
            size = purity.check_observation(program, tree, sample.next_state) if own_observation else None
            if (totals := varied_totals(program, task, sample, parts)) is None:
                message = "The reward is the same for every transition. Make it depend on the task's fields."
                raise RewardFault("constant", message, line_of(tree, "reward"))
            for check in installed:
                check.check(form.applied(code), program, task, sample)
        accepted = form.applied(standalone(code))
        parse(accepted)
    except RewardFault as fault:
        code = fault.code if isinstance(fault, Unparsable) else code
        return Verdict(ok=False, cause=fault.cause, line=fault.line, message=fault.message, code=code)
    warnings = tuple(filter(None, [form.warning, _scale_warning(totals)]))
    return Verdict(ok=True, code=accepted, components=tuple(parts), observation_size=size, warnings=warnings)


def _scale_warning(totals: Array) -> str:
    """Empty if the scale suits most trainers, which square rewards in float32 and add 1e-8 to a deviation."""
    largest, spread = np.abs(totals).max(), np.ptp(totals)
    if largest > USUAL_SCALE[1]:
        found, unit = f"its values reach {largest:.0e}", largest
    elif spread < USUAL_SCALE[0]:
        found, unit = f"its values differ by at most {spread:.0e}", spread
    else:
        return ""
    return (
        f"The reward's scale is extreme: {found}. Many trainers learn badly from that. Multiply it by {1 / unit:.0e}."
    )
