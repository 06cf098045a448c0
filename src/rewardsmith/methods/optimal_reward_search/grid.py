"""A proposer that enumerates tabular rewards: one value for each combination of the task's flags."""

from collections.abc import Iterator, Sequence
from itertools import islice, product

from rewardsmith.config.settings import Settings
from rewardsmith.errors import Unsupported
from rewardsmith.generate.proposer import Proposal, ProposalRequest
from rewardsmith.models.model import Model
from rewardsmith.records.candidates import Verdict
from rewardsmith.records.plans import GeneratePlan
from rewardsmith.records.state import SearchState
from rewardsmith.records.task import TaskInfo

LEVELS = (0.0, 1.0, -0.05, 0.5, -0.01, -1.0, 0.1, -0.5)
"""The values that a table may hold, in the order in which the grid adds them."""
MAX_FLAGS = 4
COMPONENT = "table"


def flags(task: TaskInfo) -> list[str]:
    """The names of the task's fields that are single flags."""
    return [field.name for field in task.fields if field.kind == "flag" and not field.shape]


def points(cells: int) -> Iterator[tuple[float, ...]]:
    """Tables of `cells` values, coarse to fine. The first n ** cells - n are all but the constant ones over n levels.

    >>> list(islice(points(2), 4))
    [(0.0, 1.0), (1.0, 0.0), (0.0, -0.05), (1.0, -0.05)]
    """
    for count in range(2, len(LEVELS) + 1):
        for point in product(LEVELS[:count], repeat=cells):
            if LEVELS[count - 1] in point and len(set(point)) > 1:
                yield point


def size(task: TaskInfo) -> int:
    """How many rewards the whole grid holds."""
    return len(LEVELS) ** 2 ** len(flags(task)) - len(LEVELS)


def table_reward(names: Sequence[str], point: Sequence[float]) -> str:
    """Reward code that looks up `point` by the flags in `names`. The first flag is the most significant bit."""
    rows = "".join(
        f"    {value!r},  # {', '.join(name if on else f'not {name}' for name, on in zip(names, cell, strict=True))}\n"
        for value, cell in zip(point, product((False, True), repeat=len(names)), strict=True)
    )
    cell = " + ".join(f"{2**place} * (next_state.{name} > 0.5)" for place, name in enumerate(reversed(names)))
    return (
        f"import numpy as np\n\nPAY = [\n{rows}]\n\n\ndef reward(state, action, next_state):\n"
        f'    cell = {cell}\n    return {{"{COMPONENT}": np.array(PAY)[cell]}}\n'
    )


class Grid:
    """Ignores fitness and parents: each round continues where the last one stopped."""

    @staticmethod
    def check(settings: Settings, task: TaskInfo) -> None:
        if not 0 < (count := len(flags(task))) <= MAX_FLAGS:
            need = f"generate.proposer=grid pays for combinations of 1 to {MAX_FLAGS} flags"
            raise Unsupported(need, f"has {count}", 'Declare fields with kind="flag", or choose another proposer.')
        if (asked := settings.search.rounds * settings.search.candidates) > size(task):
            fix = "Lower search.candidates or search.rounds."
            raise Unsupported(f"the search asks for {asked:,} rewards", f"has a grid of {size(task):,}", fix)

    @staticmethod
    def verdict(code: str) -> Verdict:
        """Accepts a table untried: trying thousands would take longer than training them, which is sandboxed."""
        return Verdict(ok=True, code=code, components=(COMPONENT,))

    def __init__(self, plan: GeneratePlan, model: Model | None = None) -> None:
        self.flags = flags(plan.task)

    def propose(self, requests: Sequence[ProposalRequest], state: SearchState) -> list[Proposal]:
        seen = {member.code for member in state.members.values()}
        codes = (table_reward(self.flags, point) for point in points(2 ** len(self.flags)))
        return [Proposal(code, form="table") for code in islice((c for c in codes if c not in seen), len(requests))]
