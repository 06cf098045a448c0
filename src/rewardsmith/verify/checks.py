"""The verdict on one reply."""

from collections.abc import Sequence

from rewardsmith import plugins
from rewardsmith.errors import RewardFault
from rewardsmith.records.arrays import Transitions
from rewardsmith.records.candidates import Verdict
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import Limits
from rewardsmith.sandbox.program import Program
from rewardsmith.sandbox.source import line_of, parse
from rewardsmith.sandbox.wire import MAX_ROWS
from rewardsmith.verify import purity
from rewardsmith.verify.check import Check
from rewardsmith.verify.extract import Unparsable, find_code, standalone
from rewardsmith.verify.variation import varies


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
    # One call's worth, spread over the whole sample.
    sample = sample[:: -(-len(sample) // MAX_ROWS)]
    code = ""
    try:
        # Imports are added only on acceptance, so that a refusal's line is also the file's.
        code = find_code(reply)
        tree = parse(code)
        with Program(code, task, limits) as program:
            parts = purity.check_reward(program, tree, sample)
            size = purity.check_observation(program, tree, sample.next_state) if own_observation else None
            if not varies(program, task, sample, parts):
                message = "The reward is the same for every transition. Make it depend on the task's fields."
                raise RewardFault("constant", message, line_of(tree, "reward"))
            for check in installed:
                check.check(code, program, task, sample)
        accepted = standalone(code)
        parse(accepted)
    except RewardFault as fault:
        code = fault.code if isinstance(fault, Unparsable) else code
        return Verdict(ok=False, cause=fault.cause, line=fault.line, message=fault.message, code=code)
    return Verdict(ok=True, code=accepted, components=tuple(parts), observation_size=size)
