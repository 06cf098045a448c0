"""What a search tells the user while it runs."""

import logging
from pathlib import Path

import pytest
from sliding import SMALL, pull, slider
from tiny import search

from rewardsmith.search.setup.preflight import Estimate


@pytest.mark.slow
def test_a_round_accounts_for_each_reward_and_names_each_step_once(project, caplog):
    caplog.set_level(logging.INFO, "rewardsmith")
    slider()
    Path("mine.py").write_text(pull(1))
    summary = search("out", SMALL, search__candidates=3, search__start_from=["mine.py"], train__seeds=2)
    asking, verified, training, scoring, ranking = (line for line in caplog.messages if line.startswith("Round 1"))
    assert asking == (
        "Round 1: asking for 2 rewards from the built-in grammar (no language model), and taking 1 reward that you gave"
    )
    assert "3 of 3 passed" in verified and "3 rewards" in training and "scoring" in scoring
    assert ranking.endswith(f"Best so far: {summary.winner.id} (round 1, candidate {summary.winner.id[-1]})")


def test_an_estimate_gives_the_easy_case_first_and_says_when_the_limit_is_reached():
    easy = Estimate(env_steps=100, total_steps=1000, model_calls=0, tokens=0, minutes=6.5)
    limit = Estimate(env_steps=900, total_steps=9000, model_calls=0, tokens=0, minutes=80, if_easy=easy)
    assert str(easy) == "Estimate: 1,000 simulator steps, no model calls, 7 min."
    assert str(limit).startswith("Estimate: about 1,000 simulator steps and 7 min if the task is easy")
    assert "If it is never solved, the limit is 9,000 simulator steps, no model calls, 80 min." in str(limit)
