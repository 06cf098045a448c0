from pathlib import Path

import pytest
from scipy import stats

from rewardsmith.errors import InputError
from rewardsmith.studies.ablate import ablate
from rewardsmith.studies.climb import prepare_climb

TASKS = ["minigrid/door-key-5x5", "minigrid/door-key-8x8", "minigrid/key-corridor"]
ONE = {"task": TASKS[0], "method": "eureka", "seed": 0, "sweep": []}


@pytest.mark.slow
def test_effects_are_told_apart_and_the_promising_ones_go_to_a_climb(searches, pictures):
    def score(s):
        peak, warm = s.train.checkpoint == "peak_reward", s.train.warm_start
        gain = (0.29 + 0.01 * TASKS.index(s.task)) * peak + 0.1 * (s.evaluate.fitness == "task") - 0.1 * warm
        # Changed one at a time, the warm start would seem to cost 0.2.
        return 0.3 + 0.1 * (s.seed % 2) + gain + 0.1 * warm * (2 * peak - 1)

    searches.score = score
    result = ablate("out", None, {"tasks": TASKS, "seeds": [0, 1], "sweep": []}, track=False)
    effects = {row["change"].partition(":")[0]: row for row in result.effects}
    peak, fitness, warm = (effects[key] for key in ("train.checkpoint", "evaluate.fitness", "train.warm_start"))
    assert (fitness["difference"], warm["difference"]) == pytest.approx((0.1, -0.1))
    # A third of the arms are on best-of-n, which has no warm start, and a third have one.
    assert peak["difference"] == pytest.approx(0.3 + 0.2 / 3)
    assert peak["difference_high"] - peak["difference"] == pytest.approx(
        2.571 * stats.sem([-0.01, 0, 0.01] * 2), rel=0.03
    )
    assert (peak["verdict"], peak["baselines"], peak["searches"]) == ("better", 2, len(searches.ran))
    assert (warm["verdict"], warm["baselines"], warm["searches"]) == ("worse", 1, 8 * 6)
    assert result.deviation == pytest.approx(0.1 / 2**0.5) == pytest.approx(fitness["difference"] / fitness["delta"])
    assert "generate.history" not in effects
    assert any("generate.history" in note and "grammar" in note for note in result.notes)
    assert "train.checkpoint" in Path("out/forest.svg").read_text()
    assert {row["search_share"] for row in result.variance} == {1}

    spec, _, space = prepare_climb(Path("out", result.climb_file), None)
    assert (spec.tasks, spec.start, list(space.choices)) == (tuple(TASKS), "eureka", list(spec.try_first))
    assert space.changes(space.first) == {"train.checkpoint": "peak_reward", "evaluate.fitness": "task"}


def test_arms_that_cannot_run_are_left_out_and_three_options_take_two_factors(searches):
    searches.score = lambda s: {"last": 0, "peak_reward": 0.1, "peak_evaluation": 0.3}[s.train.checkpoint]
    choices = {
        "train.checkpoint": ["last", "peak_reward", "peak_evaluation"],
        "select.final": ["best", "last"],
        "select.strategy": ["greedy", "islands"],
    }
    result = ablate("out", None, ONE | {"choices": choices}, track=False)
    assert [row["difference"] for row in result.effects] == pytest.approx([0.1, 0.3, 0, 0])
    assert {(row["difference_low"], row["verdict"]) for row in result.effects} == {(None, "no detectable difference")}
    assert any("arms on eureka cannot run" in note and "no single chain" in note for note in result.notes)


def test_the_sweep_holds_the_budget_and_reuses_the_baseline(searches):
    searches.score = lambda s: s.search.rounds / 10
    result = ablate("out", None, {"task": TASKS[0], "method": "eureka", "seed": 0, "choices": {}}, track=False)
    assert [(row["rounds"], row["candidates"], row["mean"]) for row in result.sweep] == [
        *((1, 8, 0.1), (2, 4, 0.2), (4, 2, 0.4), (8, 1, 0.8))
    ]
    assert len(searches.ran) == 4


def test_failed_searches_count_as_zero_and_a_loss_leaves_nothing_to_climb(searches):
    searches.score = lambda s: None if s.train.warm_start else 0.4
    result = ablate("out", None, ONE | {"choices": {"train.warm_start": [False, True]}}, track=False)
    [effect] = result.effects
    assert (effect["delta"], effect["difference"], effect["failed"], result.climb_file) == (None, -0.4, 1, None)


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
