import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from rewardsmith import api
from rewardsmith.cli.commands import app
from rewardsmith.config.settings import Settings
from rewardsmith.rate.agreement import agreement
from rewardsmith.rate.search import Ledger
from rewardsmith.records.ratings import Rating


@pytest.fixture
def rated(search):
    ledger, clips = Ledger.of(search.files), [played.clip for played in search.played.values()]
    for rater, completions, naturalness in (("ada", (1, 2, 4, 5), (3, 3, 3, 3)), ("bo", (1, 2, 5, 4), (5, 4, 2, 1))):
        for clip, done, natural in zip(clips, completions, naturalness, strict=True):
            answers = {"completion": done, "naturalness": natural, "comment": "It \x1b[2Jspins." * (done == 5)}
            ledger.save(Rating(rater=rater, clips=(clip,), confidence=2, **answers))
    # Both always prefer the later candidate, and see it on opposite sides.
    for worse, better in ((0, 1), (1, 2), (2, 3), (0, 3)):
        ledger.save(Rating(rater="ada", clips=(clips[worse], clips[better]), preference="right", confidence=3))
        ledger.save(Rating(rater="bo", clips=(clips[better], clips[worse]), preference="left", confidence=3))
    return search


def test_agreement_matches_hand_worked_cases(rated):
    rows = {(a.first, a.second, a.measure): (a.statistic, a.value, a.shared) for a in api.ratings("out").agreement}
    # The mean squared gap is 0.5, and 5 by chance.
    assert rows["rater ada", "rater bo", "completion"] == ("kappa", pytest.approx(1 - 0.5 / 5), 4)
    assert rows["rater ada", "rater bo", "naturalness"] == ("kappa", None, 4)
    assert rows["rater ada", "rater bo", "preference"] == ("kappa", pytest.approx(1), 4)
    assert rows["rater ada", "the task's score", "completion"] == ("spearman", pytest.approx(1), 4)
    assert rows["rater bo", "the task's score", "naturalness"] == ("spearman", pytest.approx(-1), 4)
    assert rows["rater bo", "the task's score", "preference"] == ("kappa", pytest.approx(1), 4)
    # Each swap of neighbours costs 6 * 2 / (4 * 15).
    assert rows["judge", "the task's score", "completion"] == ("spearman", pytest.approx(0.8), 4)
    assert rows["rater bo", "judge", "completion"] == ("spearman", pytest.approx(0.6), 4)
    # Three of four agree, where two would by chance.
    assert rows["rater ada", "judge", "preference"] == ("kappa", pytest.approx(0.5), 4)


@pytest.mark.parametrize("disagree_on", [(), (0,), (1,), (2,), (3,)])
def test_agreement_on_pairs_does_not_depend_on_the_order_of_their_episodes(search, disagree_on):
    clips = [played.clip for played in sorted(search.played.values(), key=lambda played: played.episode)]
    for n, (first, second) in enumerate(((0, 1), (1, 2), (2, 3), (0, 3))):
        for rater, side in (("ada", "left"), ("bo", "right" if n in disagree_on else "left")):
            rating = Rating(rater=rater, clips=(clips[first], clips[second]), preference=side, confidence=1)
            Ledger.of(search.files).save(rating)
    [row] = [row for row in api.ratings("out").agreement if row.second == "rater bo"]
    assert (row.value, row.shared) == (pytest.approx(0.5 if disagree_on else 1), 4)


def test_a_human_judge_is_not_compared_with_its_own_ratings(rated):
    rows = agreement(replace(rated, settings=Settings(judge={"name": "Human"})), Ledger.of(rated.files).ratings())
    assert {row.second for row in rows} == {"rater bo", "the task's score"}


def test_the_command_prints_the_results(rated):
    results = json.loads(CliRunner().invoke(app, ["rate", "out", "--json"]).stdout)
    assert results["ratings"] == 16
    assert [c["completion"] for c in results["candidates"]] == [1, 2, 4.5, 4.5]
    text = CliRunner().invoke(app, ["rate", "out", "--results"]).stdout
    assert "0.90" in text and "It ?[2Jspins." in text
