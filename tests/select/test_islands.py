from collections import Counter
from math import e

import pytest
from searches import Search, member


def founded(**settings):
    return Search("islands", **settings).play(
        member("a", 1.0), member("b", 0.5), member("x", 0.5, group=1), member("y", 0.0, group=1)
    )


def test_founders_are_spread_and_all_admitted():
    assert [brief.group for brief in Search("islands", islands=3).ask(5)] == [0, 1, 2, 0, 1]
    assert founded().state.memory["islands"] == [["a", "b"], ["x", "y"]]


def test_parents_share_the_island_that_the_child_joins():
    for brief in founded().ask(100):
        assert set(brief.parents) <= [{"a", "b"}, {"x", "y"}][brief.group]


def test_islands_parents_and_operators_are_drawn_in_the_published_shares():
    briefs, favoured = founded(crossover=0.25).ask(4000), e**0.5 / (1 + e**0.5)
    assert sum(brief.group == 0 for brief in briefs) / 4000 == pytest.approx(favoured, abs=0.03)
    assert sum(brief.operator == "crossover" for brief in briefs) / 4000 == pytest.approx(0.25, abs=0.03)
    first = Counter(brief.parents[0] for brief in briefs)
    assert first["a"] / (first["a"] + first["b"]) == pytest.approx(favoured, abs=0.03)


def test_a_child_below_its_island_mean_is_dropped():
    search = founded().play(member("c", 0.7, "a"), member("d", 0.75, "a"), member("z", 0.3, "x", group=1))
    assert search.state.memory["islands"] == [["a", "d", "b"], ["x", "z", "y"]]


def test_admission_reads_new_ratings():
    search = founded().play(member("c", 0.4, "a"), rerated={"a": 0.1})
    assert search.state.memory["islands"][0] == ["b", "c", "a"]


def test_a_full_island_drops_its_worst():
    search = Search("islands", islands=1).play(*(member(str(i), i) for i in range(8)))
    assert search.play(member("8", 8, "7")).state.memory["islands"] == [list("87654321")]


def test_a_lone_parent_is_mutated_and_an_empty_island_is_settled_again():
    search = Search("islands", crossover=1).play(member("a", 1), member("x", "refused", group=1))
    assert [(b.operator, b.group) for b in search.ask(3)] == [("fresh", 1), ("mutate", 0), ("mutate", 0)]


@pytest.mark.slow
def test_now_and_then_the_weaker_island_keeps_its_best_and_takes_a_migrant():
    outcomes = Counter(
        str(founded().play(member("c", "refused", "a"), seed=seed).state.memory["islands"]) for seed in range(1500)
    )
    stayed, migrated = str([["a", "b"], ["x", "y"]]), str([["a"], ["x", "b"]])
    assert set(outcomes) == {stayed, migrated}
    assert outcomes[migrated] / 1500 == pytest.approx(0.3, abs=0.04)
