"""MIRA's strategy: keep training one reward, and edit it only when a fault is diagnosed."""

from numpy.random import Generator

from rewardsmith.records.candidates import Brief
from rewardsmith.records.state import SearchState
from rewardsmith.select.greedy import Greedy


class OnFault(Greedy):
    """Keeps the latest winner unchanged while it has no diagnosis, and otherwise asks for a structural edit."""

    def ask(self, state: SearchState, count: int, rng: Generator) -> list[Brief]:
        winners = self._round_winners(state)
        if not winners:
            return [Brief()] * count
        healthy = winners[-1].status == "trained" and not winners[-1].evaluation.diagnoses
        return [Brief(operator="keep" if healthy else "structure", parents=(winners[-1].id,))] * count
