import pytest
from numpy.random import default_rng
from searches import Search, member, program

from rewardsmith import plugins


def awkward(id, brief, rng, scale, all_fail):
    broken = ["refused", "screened", "failed", None]
    outcome = broken[rng.integers(4)] if all_fail or rng.random() < 0.3 else scale(rng)
    code = ["", "def reward(:"][rng.integers(2)] if outcome == "refused" else program(rng.integers(1, 30))
    size, prior = [None, 3, 40][rng.integers(3)], [None, -1.0, 0.5][rng.integers(3)]
    return member(id, outcome, brief=brief, code=code, observation_size=size, prior=prior)


SCALES = {
    "ties": lambda rng: 0.0,
    "rates": lambda rng: rng.integers(4) / 3,
    "negative": lambda rng: -1e4 * rng.random(),
    "elo": lambda rng: rng.normal(1500, 30),
}


@pytest.mark.slow
@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("name", plugins.names("strategies"))
def test_a_strategy_keeps_its_promises_among_awkward_members(name, scale):
    for seed in range(8):
        rng = default_rng(seed)
        search = Search(name, islands=[1, 2, 3, 13][seed % 4], keep_incumbent=seed > 5, horizon=5)
        assert search.best is None
        for round in range(7):
            count, before = int(rng.integers(1, 10)), search.state.model_dump_json()
            briefs = search.ask(count, seed=round)
            assert len(briefs) == count
            assert briefs == search.ask(count, seed=round)
            assert search.state.model_dump_json() == before
            members = search.state.members
            for brief in briefs:
                assert (brief.operator == "fresh") == (not brief.parents)
                assert (brief.operator == "crossover") == (len(brief.parents) > 1)
                assert len(set(brief.parents)) == len(brief.parents)
                assert all(members[id].code for id in brief.parents + brief.shown)
                assert all(members[id].status not in ("refused", "failed") for id in brief.parents)
                assert 0 <= brief.group < search.settings.islands

            all_fail = round == seed % 4
            new = [awkward(f"{round}-{i}", b, rng, SCALES[scale], all_fail) for i, b in enumerate(briefs)]
            rated = [m.id for m in members.values() if m.fitness is not None]
            search.play(*new, rerated={id: SCALES[scale](rng) for id in rated[::3]}, seed=round)

            values = [m.fitness for m in search.state.members.values() if m.fitness is not None]
            if values:
                winner = search.state.members[search.best]
                assert (winner.status, winner.fitness) == ("trained", max(values))
            else:
                assert search.best is None


@pytest.mark.parametrize("name", plugins.names("strategies"))
def test_a_broken_member_with_a_stale_fitness_neither_wins_nor_breeds(name):
    search = Search(name).play(member("broken", 9.0, status="failed"), member("poor", -5.0))
    assert search.best == "poor"
    assert all("broken" not in brief.parents for brief in search.ask(20))


@pytest.mark.parametrize("name", plugins.names("strategies"))
def test_the_unit_of_fitness_changes_no_choice(name):
    def briefs(offset, unit):
        search = Search(name)
        for round in range(4):
            search.play(
                *(
                    member(f"{round}-{i}", offset + unit * ((5 * i + 3 * round) % 8), brief=brief)
                    for i, brief in enumerate(search.ask(5, seed=round))
                )
            )
        return [member.brief for member in search.state.members.values()]

    assert briefs(0, 0.125) == briefs(1500, 16) == briefs(-9000, 1024)
