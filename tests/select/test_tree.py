from collections import Counter

import pytest
from searches import Search, member

from rewardsmith.records.candidates import Brief


def leaf(search):
    return search.ask()[0].parents[0]


@pytest.mark.parametrize(("horizon", "value"), [(10**9, 0.82), (4, 0.79), (1, 0.76)])
def test_a_child_is_backed_up_by_the_published_rule(horizon, value):
    search = Search("tree", horizon=horizon).play(member("a", 0.2), member("zero", 0.0))
    root, nodes = search.play(member("b", 1.0, "a", "zero")).strategy.grow(search.state)
    assert nodes["a"].value == pytest.approx(value)
    assert (root.visits, nodes["a"].visits, nodes["b"].visits, nodes["zero"].visits) == (3, 2, 1, 1)


def test_an_older_branch_is_revisited_while_exploration_lasts():
    def search(horizon):
        search = Search("tree", horizon=horizon).play(member("a", 1.0), member("b", 0.7), member("c", 0.0))
        assert leaf(search) == "a"
        return search.play(*(member(f"a{i}", 0.9, "a") for i in range(8)))

    assert leaf(search(80)) == "b"
    assert leaf(search(8)) == "a0"


def test_the_self_rating_decides_between_equals():
    assert leaf(Search("tree").play(member("a", 0.5, prior=-0.5), member("b", 0.5, prior=0.8))) == "b"


def test_broken_children_are_visits_without_a_score():
    search = Search("tree").play(member("a", 1.0), member("b", 0.9), member("c", 0.0))
    search.play(*(member(f"a{i}", "refused", "a") for i in range(4)))
    assert search.strategy.grow(search.state)[1]["a"].value == 1.0
    assert leaf(search) == "b"


def chain(length):
    search = Search("tree").play(member("1", 1.0), *(member(f"other{i}", -i / 100) for i in range(1, 15)))
    for depth in range(2, length + 1):
        search.play(member(str(depth), 1.0, str(depth - 1)))
    return search


def test_eight_children_have_the_published_operators():
    assert Search("tree").ask(2) == [Brief(rate=True)] * 2
    briefs = chain(6).ask(8)
    operators = Counter(brief.operator for brief in briefs)
    assert operators == {"structure": 2, "weights": 2, "crossover": 2, "path": 1, "different": 1}
    assert all(brief.rate and brief.parents[0] == "6" for brief in briefs)
    assert [brief.shown for brief in briefs if brief.operator == "path"] == [("3", "4", "5", "6")]


def test_partners_come_from_the_top_ten_and_contrasts_from_other_branches():
    briefs = chain(6).ask(800)
    partners = [brief.parents[1:] for brief in briefs if brief.operator == "crossover"]
    contrasts = [brief.shown for brief in briefs if brief.operator == "different"]
    assert set(map(len, partners)) == set(map(len, contrasts)) == {1, 2, 3}
    drawn = Counter(id for ids in partners for id in ids)
    assert set(drawn) == {*"12345", "other1", "other2", "other3", "other4"}
    assert drawn["1"] > 2 * drawn["other4"]
    assert all(id.startswith("other") for ids in contrasts for id in ids)


def test_descent_stops_at_depth_sixteen():
    assert leaf(chain(20)) == "16"


@pytest.mark.parametrize("count", [1, 2, 3])
def test_small_rounds_reach_every_operator(count):
    search = Search("tree").play(member("a", 1.0), member("b", 0.0))
    for round in range(-(-5 // count)):
        search.play(*(member(f"{round}-{i}", 0.5, brief=b) for i, b in enumerate(search.ask(count))))
    operators = {member.brief.operator for member in search.state.members.values()}
    assert operators == {"fresh", "structure", "weights", "crossover", "path", "different"}
