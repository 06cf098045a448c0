"""LaRes's strategy: the fittest candidates carry on training, and the rest are rewritten from the best."""

from numpy.random import Generator

from rewardsmith.records.candidates import Brief
from rewardsmith.records.state import SearchState, ranked
from rewardsmith.select.greedy import Independent


class Elites(Independent):
    """Three places in five go to the last round's fittest, unchanged. The other places refine the best of them."""

    def ask(self, state: SearchState, count: int, rng: Generator) -> list[Brief]:
        rated = ranked(state.members.values())
        if not rated:
            return [Brief()] * count
        latest = max(member.round for member in rated)
        population = [member for member in rated if member.round == latest]
        kept = [Brief(operator="keep", parents=(member.id,)) for member in population[: count * 3 // 5]]
        return kept + [Brief(operator="refine", parents=(population[0].id,))] * (count - len(kept))
