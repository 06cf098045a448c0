"""Hand-made search histories, for testing what chooses parents."""

from numpy.random import default_rng

from rewardsmith import plugins
from rewardsmith.config.settings import SelectSettings
from rewardsmith.records.candidates import Brief
from rewardsmith.records.evaluation import Evaluation, Fitness
from rewardsmith.records.state import EvaluatedCandidate, SearchState, Selection


def program(terms=1):
    return f"def reward(state, action, next_state):\n    return {' + '.join(['next_state.x'] * terms)}\n"


def member(id, outcome, *parents, group=0, tiebreak=0.0, **fields):
    """`outcome` is a fitness, a status, or None for trained without a fitness."""
    if isinstance(outcome, str):
        fields["status"] = outcome
    elif outcome is not None:
        fields["evaluation"] = Evaluation(fitness=Fitness(value=outcome, tiebreak=tiebreak))
    brief = Brief(operator="mutate" if parents else "fresh", parents=parents, group=group)
    return EvaluatedCandidate(**{"id": id, "round": 0, "slot": 0, "code": program(), "brief": brief} | fields)


class Search:
    """Plays the select stage: a new strategy for every call, and memory that goes through JSON."""

    def __init__(self, strategy="greedy", **settings):
        self.settings = SelectSettings(strategy=strategy, **settings)
        self.state = SearchState()

    @property
    def strategy(self):
        return plugins.load("strategies", self.settings.strategy)(self.settings)

    @property
    def best(self):
        best = self.strategy.best(self.state)
        return best and best.id

    def ask(self, count=1, seed=0):
        return self.strategy.ask(self.state, count, default_rng(seed))

    def play(self, *members, rerated=None, seed=0):
        new = [m.model_copy(update={"round": self.state.round + 1, "slot": i}) for i, m in enumerate(members)]
        selection = Selection(
            members=new,
            rerated={id: Fitness(value=value) for id, value in (rerated or {}).items()},
            memory=self.state.memory,
        )
        seen = self.state.after(selection)
        before = seen.model_dump_json()
        memory = self.strategy.tell(seen, new, default_rng(seed))
        assert seen.model_dump_json() == before
        stored = selection.model_copy(update={"memory": memory}).model_dump_json()
        self.state = self.state.after(Selection.model_validate_json(stored))
        assert self.state.memory == memory
        return self
