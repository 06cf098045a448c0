from searches import Search, member

from rewardsmith.records.candidates import Brief


def refine(id):
    return [Brief(operator="refine", parents=(id,))]


def worsening(strategy="greedy", **settings):
    search = Search(strategy, **settings).play(member("a", 0.1), member("b", 0.9))
    return search.play(member("c", 0.3, "b"), member("d", 0.2, "b"))


def test_the_round_winner_is_refined_even_if_worse_and_the_best_ever_wins():
    assert Search().ask(2) == [Brief(), Brief()]
    assert worsening().ask(3) == refine("c") * 3
    assert worsening().best == "b"
    assert worsening(final="last").best == "c"


def test_the_incumbent_stays_until_strictly_beaten():
    search = worsening(keep_incumbent=True, final="last")
    assert search.play(member("tie", 0.9, "b")).ask() == refine("b")
    assert search.best == "b"
    assert search.play(member("better", 0.91, "b")).ask() == refine("better")


def test_ties_go_to_the_tiebreak_then_to_the_first():
    search = Search().play(member("a", 1), member("b", 1, tiebreak=2), member("c", 1, tiebreak=2))
    assert search.ask() == refine("b")


def test_a_round_without_a_fitness_leaves_the_parent():
    search = worsening().play(member("e", "refused"), member("f", "screened"), member("g", None))
    assert search.ask() == refine("c")
    assert Search().play(member("a", "refused"), member("b", "failed")).ask() == [Brief()]


def test_new_ratings_move_the_incumbent():
    search = worsening(keep_incumbent=True).play(member("e", 0.25, "b"), rerated={"b": 0.0})
    assert search.ask() == refine("c")


def test_without_fitness_a_screened_program_heads_the_chain_but_never_wins():
    search = Search(final="last")
    search.play(member("a", "refused"), member("b", "screened"), member("c", None), member("d", None))
    assert (search.ask(), search.best) == (refine("c"), "c")
    search.play(member("e", "screened", "c"))
    assert (search.ask(), search.best) == (refine("e"), "c")
    search.play(member("f", "failed", "e"))
    assert (search.ask(), search.best) == (refine("e"), "c")
    assert search.play(member("g", None, "e")).best == "g"


def test_nothing_is_best_without_fitness():
    assert Search().play(member("a", None)).best is None


def test_independent_never_has_a_parent():
    search = worsening("independent")
    assert (search.ask(2), search.best) == ([Brief(), Brief()], "b")
