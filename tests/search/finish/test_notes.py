from rewardsmith.config.settings import SelectSettings
from rewardsmith.records.candidates import Brief, Candidate, Proposals, Verdict, Verdicts, Verified
from rewardsmith.records.evaluation import Evaluation, Evaluations, Fitness
from rewardsmith.records.plans import SelectPlan
from rewardsmith.records.state import SearchState
from rewardsmith.records.training import Trainings, TrainResult
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.stages.select import select


def test_three_rounds_without_a_new_best_draw_one_warning():
    state, warned = SearchState(), {}
    for round, fitness in enumerate([0.1, 0.1, 0.3, 0.2, 0.3, 0.1, 0.1], 1):
        id = f"r{round}c1"
        selection = select(
            SelectPlan(round=round, seed=0, select=SelectSettings()),
            Proposals(candidates=[Candidate(id=id, round=round, slot=1, brief=Brief(), origin="model", reply="")]),
            Verdicts(candidates=[Verified(id=id, verdict=Verdict(ok=True, code="pass"))]),
            Trainings(results={id: TrainResult()}),
            Evaluations(candidates={id: Evaluation(fitness=Fitness(value=fitness))}),
            state,
            Resources(),
        )
        state = state.after(selection)
        warned |= dict.fromkeys(selection.notes, round)
    [(note, round)] = warned.items()
    assert round == 6 and "rounds 4 to 6 did not beat r3c1" in note
