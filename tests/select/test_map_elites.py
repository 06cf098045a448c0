import pytest
from searches import Search, member, program


def parents(*members):
    return {brief.parents[0] for brief in Search("map_elites", islands=1).play(*members).ask(200)}


def test_a_weak_candidate_survives_in_an_empty_cell_and_a_stronger_one_loses_a_taken_cell():
    members = member("best", 1.0), member("second", 0.9), member("weak", 0.0, code=program(20))
    assert parents(*members) == {"best", "weak"}


def test_observation_size_is_the_second_axis():
    sizes = {"a": 4, "b": 5, "c": 40}
    assert parents(*(member(id, -size, observation_size=size) for id, size in sizes.items())) == {"a", "c"}


def test_only_code_that_the_reward_uses_counts_towards_its_size_and_none_is_run():
    helper = "raise SystemExit\n" + program(20).replace("reward", "helper")
    unused, used = helper + program(), helper + program().replace("next_state.x", "helper(1, 2, 3)")
    members = member("a", 1.0), member("unused", 0.5, code=unused), member("used", 0.0, code=used)
    assert parents(*members) == {"a", "used"}


def test_parents_come_from_the_archive_by_fitness_or_evenly_from_the_island():
    search = Search("map_elites", islands=1).play(member("a", 1.0), member("b", 0.0, code=program(20)))
    share = sum(brief.parents == ("b",) for brief in search.ask(3000)) / 3000
    assert share == pytest.approx(0.7 * 0.05 / 1.1 + 0.3 / 2, abs=0.025)


def test_a_child_is_shown_top_diverse_and_failed_programs():
    search = Search("map_elites").play(
        *(member(f"top{i}", 1 - i / 100) for i in range(5)),
        *(member(f"size{terms}", 0.0, code=program(terms)) for terms in (10, 20, 30)),
        *(member(status, status) for status in ("screened", "refused", "failed")),
        member("empty", "refused", code=""),
    )
    brief = next(brief for brief in search.ask(20) if brief.parents == ("top0",))
    assert brief.operator == "mutate"
    assert brief.shown == ("top1", "top2", "top3", "size30", "size20", "refused", "failed")


def test_islands_take_turns_and_pass_their_best_on_every_twenty_candidates():
    search = Search("map_elites", islands=3)
    for number in range(20):
        assert not any(search.state.memory.get("migrants", []))
        [brief] = search.ask()
        assert brief.group == number % 3
        search.play(member(str(number), number, brief=brief))
    assert search.state.memory["migrants"] == [["17"], ["18"], ["19"]]
    # 17 was the third island's only elite, and has lost its cell to the migrant.
    assert {brief.parents for brief in search.ask(300) if brief.group == 2} == {("19",)}
    assert {brief.parents for brief in search.ask(300) if brief.group == 0} == {("18",), ("19",)}
