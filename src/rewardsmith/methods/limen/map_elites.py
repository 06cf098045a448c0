"""LIMEN's search over rewards and observations together.

Its strategy, MAP-Elites, keeps the best candidate for each size of reward code and of observation. Without a language
model, `random_observation` writes the observations.
"""

import ast
from collections.abc import Iterable, Iterator, Sequence
from math import ceil, dist
from typing import Any

from numpy.random import Generator

from rewardsmith.config.settings import SelectSettings, Settings
from rewardsmith.generate.terms import Feature, difference
from rewardsmith.records.candidates import Brief
from rewardsmith.records.state import EvaluatedCandidate, SearchState, ranked
from rewardsmith.records.task import TaskInfo
from rewardsmith.select.strategy import draw, fittest, scaled

Cells = dict[str, tuple[int, int]]
"""Each candidate's place in the grid: the bin of its reward's size, and the bin of its observation's."""

_BINS = 5
_GLOBAL_SHARE = 0.7
_LEAST_WEIGHT = 0.05  # Scaled fitness is 0 for the worst elite, and for all when they tie.
_MIGRATION_INTERVAL = 20  # In candidates, since a generation of the paper has one candidate.
_MIGRATION_SHARE = 0.1
_TOP, _DIVERSE, _FAILED = 3, 2, 2
_MAX_OBSERVED = 256


def clashes(settings: Settings) -> Iterator[str]:
    if settings.train.warm_start:
        yield "train.warm_start cannot reuse a policy when generate.observation changes its input. Turn one off."
    if settings.search.after:
        yield "search.after reuses a policy, whose input generate.observation would change. Turn one off."
    if not settings.traits("train.learner").has_network:
        yield f"`{settings.train.learner}` has no network, so it cannot use generate.observation. Change either."


def random_observation(task: TaskInfo, features: Sequence[Feature], rng: Generator) -> str:
    """Code for an `observation` function: a random choice of fields, and of differences between positions."""
    fields = [field for field in task.fields if field.size <= _MAX_OBSERVED // len(task.fields)]
    fields = fields or list(task.fields)
    parts = [f"state.{field.name}" for field in fields if rng.random() < 0.8] or [f"state.{fields[0].name}"]
    pairs = [feature.fields for feature in features if feature.family == "distance" and rng.random() < 0.7]
    parts += [difference(b, a, "state") for a, b in pairs[:16]]
    listed = "".join(f"        {part},\n" for part in parts)
    joined = "np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)"
    return f"\n\ndef observation(state):\n    parts = [\n{listed}    ]\n    return {joined}\n"


class MapElites:
    """Parents are drawn from the elites, the best candidates of each cell.

    The memory holds each island's migrants. Elites are found anew each time, because bins and ratings change.
    """

    def __init__(self, settings: SelectSettings) -> None:
        self._islands = settings.islands

    def ask(self, state: SearchState, count: int, rng: Generator) -> list[Brief]:
        groups = [(len(state.members) + slot) % self._islands for slot in range(count)]
        fitness, cells = scaled(state), _cells(state)
        if not fitness:
            return [Brief(group=group) for group in groups]
        archive, islands = _elites(fitness, cells), self._island_elites(state, cells)
        broken = [m.id for m in state.members.values() if m.status != "trained" and m.code][-_FAILED:]
        briefs = []
        for group in groups:
            if rng.random() < _GLOBAL_SHARE or not islands[group]:
                [parent] = draw({id: fitness[id] + _LEAST_WEIGHT for id in archive}, 1, rng)
            else:
                [parent] = draw(dict.fromkeys(islands[group], 1.0), 1, rng)
            top = [id for id in fitness if id != parent][:_TOP]
            apart = {id: dist(cells[id], cells[parent]) for id in archive if id not in (parent, *top)}
            diverse = sorted(apart, key=apart.__getitem__, reverse=True)[:_DIVERSE]
            shown = (*top, *diverse, *broken)
            briefs.append(Brief(operator="mutate", parents=(parent,), shown=shown, group=group))
        return briefs

    def tell(self, state: SearchState, new: Sequence[EvaluatedCandidate], rng: Generator) -> dict[str, Any]:
        migrants, total = self._migrants(state), len(state.members)
        if total // _MIGRATION_INTERVAL > (total - len(new)) // _MIGRATION_INTERVAL:
            for group, elites in enumerate(self._island_elites(state, _cells(state))):
                target = (group + 1) % self._islands
                leaving = elites[: ceil(_MIGRATION_SHARE * len(elites))]
                migrants[target] = sorted({*migrants[target], *leaving})
        return {"migrants": migrants}

    def best(self, state: SearchState) -> EvaluatedCandidate | None:
        return fittest(state)

    def _migrants(self, state: SearchState) -> list[list[str]]:
        return [list(ids) for ids in state.memory.get("migrants") or [[]] * self._islands]

    def _island_elites(self, state: SearchState, cells: Cells) -> list[list[str]]:
        rated = ranked(state.members.values())
        return [
            _elites((m.id for m in rated if m.brief.group == group or m.id in migrants), cells)
            for group, migrants in enumerate(self._migrants(state))
        ]


def _elites(fittest_first: Iterable[str], cells: Cells) -> list[str]:
    """The fittest id of each cell, fittest first."""
    best_in_cell: dict[tuple[int, int], str] = {}
    for id in fittest_first:
        best_in_cell.setdefault(cells[id], id)
    return list(best_in_cell.values())


def _cells(state: SearchState) -> Cells:
    rated = ranked(state.members.values())
    rows = _binned([_reward_size(member.code) for member in rated])
    columns = _binned([member.observation_size or 0 for member in rated])
    return {member.id: (row, column) for member, row, column in zip(rated, rows, columns, strict=True)}


def _binned(sizes: list[int]) -> list[int]:
    """Each size's bin, among equal bins over the range seen so far."""
    low, high = min(sizes, default=0), max(sizes, default=0)
    return [min(_BINS - 1, _BINS * (size - low) // (high - low or 1)) for size in sizes]


def _reward_size(code: str) -> int:
    """The number of syntax-tree nodes in `reward` and in the functions that it calls."""
    functions = {node.name: node for node in ast.parse(code).body if isinstance(node, ast.FunctionDef)}
    size, pending = 0, ["reward"]
    while pending:
        if function := functions.pop(pending.pop(), None):
            nodes = list(ast.walk(function))
            size += len(nodes)
            pending += [node.id for node in nodes if isinstance(node, ast.Name)]
    return size
