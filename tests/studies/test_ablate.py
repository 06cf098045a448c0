from pathlib import Path

import pytest

from rewardsmith.errors import InputError
from rewardsmith.studies.ablate import ablate

TASKS = ["minigrid/door-key-5x5", "minigrid/door-key-8x8", "minigrid/key-corridor"]


@pytest.mark.slow
def test_effects_are_pooled_over_baselines_and_tasks(searches, pictures):
    def score(s):
        place = TASKS.index(s.task)
        gain = (0.49 + 0.01 * place) * (s.train.checkpoint == "peak_reward")
        return 0.2 + 0.1 * s.seed + gain + 0.05 * (place - 1) * s.train.warm_start

    searches.score = score
    result = ablate("out", None, {"tasks": TASKS, "sweep": []}, track=False)
    effects = {row["change"].partition(":")[0]: row for row in result.effects}
    peak, warm = effects["train.checkpoint"], effects["train.warm_start"]
    # Deltas of 4.9, 5 and 5.1. Three tasks are too few for their interval.
    assert (peak["delta"], peak["difference"], peak["high"]) == (pytest.approx(5), pytest.approx(0.5), None)
    assert 0 < peak["difference_low"] < 0.5 < peak["difference_high"]
    assert (peak["verdict"], peak["baselines"], peak["p_holm"]) == ("better", 2, pytest.approx(3 * 2 / 2**9))
    assert (warm["verdict"], warm["baselines"]) == ("no detectable difference", 1)
    assert "generate.history" not in effects
    assert any("generate.history" in note and "grammar" in note for note in result.notes)
    assert '"Effect size" class="number">5.00</td>' in Path("out/index.html").read_text()
    assert "train.checkpoint" in Path("out/forest.svg").read_text()
    assert {row["search_share"] for row in result.variance} == {1}


def test_the_sweep_holds_the_budget_and_reuses_the_baseline(searches):
    searches.score = lambda s: s.search.rounds / 10
    result = ablate("out", None, {"task": TASKS[0], "method": "eureka", "seed": 0, "choices": {}}, track=False)
    assert [(row["rounds"], row["candidates"], row["mean"]) for row in result.sweep] == [
        *((1, 8, 0.1), (2, 4, 0.2), (4, 2, 0.4), (8, 1, 0.8))
    ]
    assert len(searches.ran) == 4


def test_a_control_that_never_varies_has_no_delta_but_a_difference(searches):
    searches.score = lambda s: 0.4 if s.train.warm_start else None
    values = {"task": TASKS[0], "method": "eureka", "sweep": [], "choices": {"train.warm_start": [False, True]}}
    [effect] = ablate("out", None, values, track=False).effects
    assert (effect["delta"], effect["undefined"], effect["difference"], effect["failed"]) == (None, 1, 0.4, 3)


@pytest.mark.parametrize(
    ("values", "message"),
    [({"sweep": [3]}, "divisor"), ({"sweep": [], "choices": {"generate.history": [1, 4]}}, "nothing to ablate")],
)
def test_a_design_that_cannot_work_is_refused(searches, values, message):
    with pytest.raises(InputError, match=message):
        ablate("out", None, {"task": TASKS[0]} | values)


def test_a_gain_over_a_control_stuck_at_zero_is_detected(searches):
    searches.score = lambda s: (0.9 + 0.01 * TASKS.index(s.task)) * s.train.warm_start
    values = {"tasks": TASKS, "method": "eureka", "sweep": [], "choices": {"train.warm_start": [False, True]}}
    result = ablate("out", None, values, track=False)
    assert (result.effects[0]["delta"], result.effects[0]["verdict"]) == (None, "better")
    assert "1 had a detectable effect" in result.findings[0] and "difference 0.91" in result.findings[1]
