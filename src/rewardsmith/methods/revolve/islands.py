"""REvolve's strategy: separate populations (islands) that breed by mutation and crossover, with rare migration."""

from collections.abc import Sequence
from math import exp
from statistics import mean
from typing import Any

from numpy.random import Generator

from rewardsmith.config.settings import SelectSettings
from rewardsmith.records.candidates import Brief
from rewardsmith.records.state import EvaluatedCandidate, SearchState, ranked
from rewardsmith.select.strategy import draw, fittest, scaled

_CAPACITY = 8
_MIGRATION_CHANCE = 0.3


class Islands:
    """A child joins its island if it reaches the island's mean fitness.

    The memory holds each island's candidate ids. Fitness is read anew each time, because Elo ratings change.
    """

    def __init__(self, settings: SelectSettings) -> None:
        self._settings = settings

    def ask(self, state: SearchState, count: int, rng: Generator) -> list[Brief]:
        islands, fitness = self._islands(state), scaled(state)
        empty = [group for group, island in enumerate(islands) if not island]
        if len(empty) == len(islands):
            return [Brief(group=slot % len(islands)) for slot in range(count)]
        # An island whose first candidates all failed gets fresh ones, from at most a third of the round.
        briefs = [Brief(group=group) for group in empty[: count // 3]]
        island_weights = {
            group: exp(mean(fitness[member.id] for member in island)) for group, island in enumerate(islands) if island
        }
        while len(briefs) < count:
            [group] = draw(island_weights, 1, rng)
            wanted = 2 if rng.random() < self._settings.crossover else 1
            parents = draw({member.id: exp(fitness[member.id]) for member in islands[group]}, wanted, rng)
            briefs.append(Brief(operator="crossover" if len(parents) == 2 else "mutate", parents=parents, group=group))
        return briefs

    def tell(self, state: SearchState, new: Sequence[EvaluatedCandidate], rng: Generator) -> dict[str, Any]:
        islands, fitness = self._islands(state), scaled(state)
        for child in new:
            if child.id not in fitness:
                continue
            island = islands[child.brief.group % len(islands)]
            founder = not child.brief.parents or not island
            # `mean` is exact, so rounding cannot reject a child that ties with every member.
            if founder or fitness[child.id] >= mean(fitness[member.id] for member in island):
                island[:] = ranked([*island, state.members[child.id]])[:_CAPACITY]
        if state.round > 1 and rng.random() < _MIGRATION_CHANCE:
            _migrate(islands, fitness, rng)
        return {"islands": [[member.id for member in island] for island in islands]}

    def best(self, state: SearchState) -> EvaluatedCandidate | None:
        return fittest(state)

    def _islands(self, state: SearchState) -> list[list[EvaluatedCandidate]]:
        """Each island's members, fittest first."""
        stored = state.memory.get("islands") or [[]] * self._settings.islands
        return [ranked(state.members[id] for id in ids) for ids in stored]


def _migrate(islands: list[list[EvaluatedCandidate]], fitness: dict[str, float], rng: Generator) -> None:
    """The weaker half of the islands keep only their best, and each takes a runner-up from a stronger island."""
    order = sorted(islands, key=lambda island: -fitness[island[0].id] if island else 1)
    split = len(order) - len(order) // 2
    for weak in order[split:]:
        del weak[1:]
        if sources := [island for island in order[:split] if len(island) > 1]:
            source = sources[rng.integers(len(sources))]
            weak.append(source.pop(rng.integers(1, len(source))))
