"""The strategies that carry a reward on unchanged."""

from searches import Search, member

from rewardsmith.records.evaluation import Evaluation, Fitness


def asked(search, count):
    return [(brief.operator, *brief.parents) for brief in search.ask(count)]


def test_three_elites_of_five_stay_and_the_rest_are_rewritten_from_the_best():
    search = Search("elites").play(*(member(id, f) for id, f in zip("abcde", (0.1, 0.9, 0.5, 0.0, 0.7), strict=True)))
    assert asked(search, 5) == [("keep", "b"), ("keep", "e"), ("keep", "c"), ("refine", "b"), ("refine", "b")]
    assert asked(search, 1) == [("refine", "b")]


def test_elites_come_from_the_latest_population_and_the_winner_from_all():
    search = Search("elites").play(member("early", 0.9)).play(member("late", 0.2), member("broken", "failed"))
    search.play(member("lost", "refused"))
    assert asked(search, 5) == [("keep", "late"), *[("refine", "late")] * 4]
    assert search.best == "early"


def test_only_a_fault_asks_for_an_edit():
    search = Search("on_fault")
    assert asked(search, 1) == [("fresh",)]
    assert asked(search.play(member("healthy", 0.5)), 1) == [("keep", "healthy")]
    stuck = Evaluation(fitness=Fitness(value=0.5), diagnoses={"plateau": ()})
    assert asked(search.play(member("stuck", None, "healthy", evaluation=stuck)), 1) == [("structure", "stuck")]
    assert asked(search.play(member("edit", "refused", "stuck")), 1) == [("structure", "stuck")]
