"""One chain that leaves a healthy reward alone."""

from numpy.random import Generator

from rewardsmith.records.candidates import Brief
from rewardsmith.records.state import SearchState
from rewardsmith.select.greedy import Greedy


class OnFault(Greedy):
    """Training goes on under the same reward until a fault is diagnosed. Only then is the proposer asked."""

    def ask(self, state: SearchState, count: int, rng: Generator) -> list[Brief]:
        heads = self._heads(state)
        if not heads:
            return [Brief()] * count
        healthy = heads[-1].status == "trained" and not heads[-1].evaluation.diagnoses
        return [Brief(operator="keep" if healthy else "structure", parents=(heads[-1].id,))] * count
