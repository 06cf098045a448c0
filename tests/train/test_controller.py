"""The controller's links, starting weights and adjustments, against cases worked by hand."""

from math import exp

import numpy as np
import pytest

from rewardsmith.records.task import RequirementInfo
from rewardsmith.train.controller import Controller, Limit

SPEED, POWER, NOISE = np.random.default_rng(0).uniform(0, 4, (3, 1024))
LIMITS = {"speed": Limit(None, 1, 1, is_goal=True), "power": Limit(None, 1, 1, is_goal=False)}
NAMED = {"speed": -(SPEED**2), "power": -0.1 * POWER}


def warmed_up(components, **options):
    controller = Controller(LIMITS, **{"can_fall": False, "has_success": False} | options)
    controller.observe(components, {"speed": SPEED, "power": POWER})
    return controller


def adjusted(controller, speed, power, times=1, success=1.0):
    for _ in range(times):
        controller.adjust({"speed": [speed], "power": [power]}, [1], success)
    return controller.weights


def test_components_are_linked_by_name_and_else_by_rank_correlation():
    controller = warmed_up({"track": np.exp(-SPEED), "energy": -(POWER**3), "style": NOISE, "flat": 0 * NOISE})
    assert controller.links == {"track": "speed", "energy": "power"}
    assert warmed_up({"power": NOISE, "paid_to_waste": POWER}).links == {"power": "power"}


def test_a_loose_correlation_links_only_a_requirement_that_has_no_other_component():
    loose = -(0.4 * POWER + NOISE)
    assert warmed_up({"speed": -SPEED, "loose": loose}).links["loose"] == "power"
    assert "loose" not in warmed_up(NAMED | {"loose": loose}).links


@pytest.mark.parametrize("written", [1e-5, 1e3])
def test_a_cost_starts_at_the_same_strength_however_it_was_weighted(written):
    weights = warmed_up({"track": -SPEED, "energy": -written * POWER}).weights
    assert weights["track"] == 1
    assert written * weights["energy"] == pytest.approx(0.15 * np.ptp(SPEED) / POWER.std())


@pytest.mark.parametrize(
    ("speed", "power", "factor"),
    [(0.8, 0.8, 1), (0.1, 0.8, 1), (0.8, 1.2, 1.5**0.75), (0.8, 99, exp(0.5)), (1.2, 0.8, 1.5**-0.75), (9, 9, 1)],
)
def test_a_missed_limit_raises_its_weight_and_a_missed_goal_lowers_it(speed, power, factor):
    assert adjusted(warmed_up(NAMED), speed, power) == pytest.approx({"speed": 1, "power": factor})


def test_a_weight_falls_far_only_while_the_goal_is_missed():
    assert adjusted(warmed_up(NAMED), 0.5, 0.1, times=20)["power"] == pytest.approx(0.3)
    assert adjusted(warmed_up(NAMED), 3.0, 0.1, times=20)["power"] == pytest.approx(0.01)


def test_with_a_success_test_the_unlinked_components_are_the_goal():
    controller = warmed_up({"reach": 10 * NOISE, "power": -0.1 * POWER}, has_success=True)
    assert adjusted(controller, 0.8, 99, success=0.0) == pytest.approx({"reach": 1, "power": 1})
    assert adjusted(controller, 0.8, 99, success=1.0) == pytest.approx({"reach": 1, "power": exp(0.5)})


@pytest.mark.parametrize(("ends", "weight"), [((0.5, 2), 2), ((1, 1), 1), ((0, 0), 0)])
def test_a_range_bounds_freezes_or_drops_a_component(ends, weight):
    assert adjusted(warmed_up(NAMED, ranges={"power": ends}), 0.8, 99, times=5)["power"] == weight


def test_the_alive_bonus_is_paid_only_where_the_policy_can_fall():
    total = sum(NAMED.values())
    assert warmed_up(NAMED, can_fall=True).alive_bonus == pytest.approx(2 * total.std() - total.mean())
    assert warmed_up(NAMED).alive_bonus == 0


@pytest.mark.parametrize(("low", "high"), [(None, 2), (2, None), (-1, 3), (None, 0), (None, -2)])
def test_its_ratios_are_those_that_are_reported(low, high):
    info, values = RequirementInfo(name="x", field="x", min=low, max=high), np.linspace(-5, 5, 21)
    limit = Limit(low, high, info.scale, is_goal=False)
    assert limit.ratio(values) == pytest.approx(info.ratio(values))
