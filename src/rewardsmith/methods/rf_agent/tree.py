"""RF-Agent's strategy: Monte Carlo tree search, in which each node is a reward and its children are edits of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import exp, log, sqrt
from typing import Any

from numpy.random import Generator

from rewardsmith.config.settings import SelectSettings
from rewardsmith.records.candidates import Brief, Operator
from rewardsmith.records.state import EvaluatedCandidate, SearchState
from rewardsmith.select.strategy import draw, fittest, scaled

# The paper's eight children per expansion. Each round continues the cycle, so small rounds reach every operator.
_CYCLE: tuple[Operator, ...] = (
    *("structure", "weights", "crossover", "path", "different"),
    *("structure", "weights", "crossover"),
)
_MAX_DEPTH = 16
_ELITES = 10
_PATH_SHOWN = 4


@dataclass(eq=False)
class Node:
    """A candidate in the search tree."""

    id: str
    value: float
    """Its value Q, in scaled fitness from 0 to 1."""
    prior: float = 0.0
    """The proposer's own rating of it, from -1 to 1."""
    ancestors: tuple["Node", ...] = ()
    """From the root to its parent."""
    children: list["Node"] = field(default_factory=list)
    visits: int = 1
    subtree: list[float] = field(default_factory=list)
    """The fitness of itself and of its descendants."""


class Tree:
    """Expands the leaf that the upper confidence bound leads to.

    From the root, it follows the child with the largest Q + L (sqrt(2 ln(parent's visits + 1) / visits) + p). Here p is
    the softmax of the siblings' priors, L = 0.1 + 0.3 r, and r falls from 1 to 0 over `select.horizon` trainings.
    A new node's Q is its scaled fitness. With m = 0.15 r, each ancestor's Q then becomes
    (0.3 - m) Q + 0.7 (its best child's Q) + m (its subtree's mean scaled fitness).

    The tree is rebuilt from the candidates each time, so it follows changed ratings and needs no memory.
    """

    def __init__(self, settings: SelectSettings) -> None:
        self._horizon = settings.horizon

    def ask(self, state: SearchState, count: int, rng: Generator) -> list[Brief]:
        root, nodes = self.grow(state)
        if not nodes:
            return [Brief(rate=True)] * count
        exploration = 0.1 + 0.3 * self._remaining(sum(map(_was_trained, state.members.values())))
        path = [_best_child(root, exploration)]
        while path[-1].children and len(path) < _MAX_DEPTH:
            path.append(_best_child(path[-1], exploration))

        leaf = path[-1].id
        top = list(scaled(state))[:_ELITES]
        elites = {id: 1 / (rank + 2) for rank, id in enumerate(top) if id != leaf}
        other_branches = {id: 1.0 for id, node in nodes.items() if path[0] not in (node, *node.ancestors)}

        def brief(operator: Operator) -> Brief:
            partners: tuple[str, ...] = ()
            shown: tuple[str, ...] = ()
            if operator == "crossover":
                partners = draw(elites, int(rng.integers(1, 4)), rng)
                operator = "crossover" if partners else "structure"
            elif operator == "path":
                shown = tuple(node.id for node in path[-_PATH_SHOWN:])
            elif operator == "different":
                shown = draw(other_branches, int(rng.integers(1, 4)), rng) or (leaf,)
            return Brief(operator=operator, parents=(leaf, *partners), shown=shown, rate=True)

        asked = sum(member.brief.operator in _CYCLE for member in state.members.values())
        return [brief(_CYCLE[(asked + slot) % len(_CYCLE)]) for slot in range(count)]

    def tell(self, state: SearchState, new: Sequence[EvaluatedCandidate], rng: Generator) -> dict[str, Any]:
        return {}

    def best(self, state: SearchState) -> EvaluatedCandidate | None:
        return fittest(state)

    def grow(self, state: SearchState) -> tuple[Node, dict[str, Node]]:
        """The tree's root, which stands for no candidate, and by id the node of each candidate that has a fitness."""
        fitness, root, trainings = scaled(state), Node("", 0.0, visits=0), 0
        nodes: dict[str, Node] = {}
        for _, members in groupby(state.members.values(), key=lambda member: member.round):
            mean_share = 0.15 * self._remaining(trainings)
            for member in members:
                trainings += _was_trained(member)
                parent = nodes.get(member.brief.parents[0], root) if member.brief.parents else root
                ancestors = (*parent.ancestors, parent)
                # A failed child counts as a visit, or a node whose children all fail would be chosen for ever.
                for ancestor in ancestors:
                    ancestor.visits += 1
                if member.id not in fitness:
                    continue
                score = fitness[member.id]
                nodes[member.id] = Node(member.id, score, member.prior or 0.0, ancestors, subtree=[score])
                parent.children.append(nodes[member.id])
                for ancestor in reversed(ancestors[1:]):
                    ancestor.subtree.append(score)
                    ancestor.value = (
                        (0.3 - mean_share) * ancestor.value
                        + 0.7 * max(child.value for child in ancestor.children)
                        + mean_share * sum(ancestor.subtree) / len(ancestor.subtree)
                    )
        return root, nodes

    def _remaining(self, trainings: int) -> float:
        """The share of the `horizon` that is left after this many trainings."""
        return max(0.0, 1 - trainings / self._horizon)


def _was_trained(member: EvaluatedCandidate) -> bool:
    return member.status in ("trained", "failed")


def _best_child(parent: Node, exploration: float) -> Node:
    priors = sum(exp(child.prior) for child in parent.children)

    def upper_confidence_bound(child: Node) -> float:
        exploration_bonus = sqrt(2 * log(parent.visits + 1) / child.visits)
        return child.value + exploration * (exploration_bonus + exp(child.prior) / priors)

    return max(parent.children, key=upper_confidence_bound)
