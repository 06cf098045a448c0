"""How often the 95% intervals hold the truth, and how wide they are, on simulated trainings.

Each cell is the worst coverage among a family's scenarios, with the median width in brackets. A dash means that no
interval is given. `tests/test_statistics.py` runs the same scenarios with fewer samples.
"""

import argparse
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from rewardsmith.statistics import RATE, Interval, difference, interval

SEEDS = (1, 2, 3, 5, 8, 14, 30)
FAILURE_RATES = (0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95, 1)


class Scenario(NamedTuple):
    draw: Callable[[np.random.Generator, int], np.ndarray]
    """The scores of so many trainings."""
    truth: float
    others: tuple[float, ...] | None = None
    """For a score without bounds: what an idle policy and one working policy scored. None for a rate."""


def sometimes_failing(failure_rate: float, success_rate: float, episodes: int) -> Scenario:
    """With a success rate of 1, all episodes of a training agree, as in a deterministic environment."""

    def draw(rng: np.random.Generator, seeds: int) -> np.ndarray:
        rates = np.where(rng.random(seeds) < failure_rate, 0, success_rate)
        return rng.binomial(episodes, rates) / episodes

    return Scenario(draw, (1 - failure_rate) * success_rate)


def beta_rates(a: float, b: float, episodes: int) -> Scenario:
    return Scenario(lambda rng, seeds: rng.binomial(episodes, rng.beta(a, b, seeds)) / episodes, a / (a + b))


def shares_of_steps(a: float, b: float) -> Scenario:
    return Scenario(lambda rng, seeds: rng.beta(a, b, seeds), a / (a + b))


def collapsing(failure_rate: float, working: float, idle: float) -> Scenario:
    """Returns near `working`, or after a collapse near `idle`."""

    def draw(rng: np.random.Generator, seeds: int) -> np.ndarray:
        return rng.normal(np.where(rng.random(seeds) < failure_rate, idle, working), 0.02 * abs(working - idle))

    return Scenario(draw, failure_rate * idle + (1 - failure_rate) * working, (idle, working))


SHAPES = ((0.1, 0.1), (0.3, 0.2), (1, 1), (4, 2), (5, 0.3), (0.3, 5), (50, 50))
FAMILIES = {
    "Success, all or nothing": [sometimes_failing(p, 1, 20) for p in FAILURE_RATES],
    "Success of 0.9, or failure": [sometimes_failing(p, 0.9, n) for p, n in product(FAILURE_RATES, (5, 100))],
    "Beta-distributed success": [beta_rates(*shape, n) for shape, n in product(SHAPES, (5, 100))],
    "Shares of steps": [shares_of_steps(*shape) for shape in SHAPES],
    "Returns that may collapse": [
        collapsing(p, *ends) for p, ends in product(FAILURE_RATES, ((3000, 20), (-150, -1200)))
    ],
    "Normal and skewed returns": [
        Scenario(lambda rng, seeds: rng.normal(size=seeds), 0, (0, 0)),
        Scenario(lambda rng, seeds: rng.normal(10, size=seeds), 10, (0, 10)),
        Scenario(lambda rng, seeds: rng.exponential(size=seeds), 1, (0, 1)),
        Scenario(lambda rng, seeds: rng.lognormal(size=seeds), np.exp(0.5), (0, 1)),
        Scenario(lambda rng, seeds: -rng.lognormal(size=seeds), -np.exp(0.5), (-10, -1)),
    ],
}


def mean_coverage(scenario: Scenario, seeds: int, samples: int) -> tuple[float, float]:
    """The share of intervals that held the true mean, and their median width."""
    rng, known = np.random.default_rng(seeds), _known_range(scenario)
    return _coverage([interval(scenario.draw(rng, seeds), **known) for _ in range(samples)], scenario.truth)


def difference_coverage(
    first: Scenario, second: Scenario, seeds: int, samples: int, paired: bool
) -> tuple[float, float]:
    """As `mean_coverage`, for the difference between two rewards."""
    rng, known = np.random.default_rng(seeds), _known_range(first)
    found = [
        difference(first.draw(rng, seeds), second.draw(rng, seeds), paired=paired, **known) for _ in range(samples)
    ]
    return _coverage(found, first.truth - second.truth)


def _known_range(scenario: Scenario) -> dict:
    return {"bounds": RATE} if scenario.others is None else {"others": scenario.others}


def _coverage(found: list[Interval], truth: float) -> tuple[float, float]:
    _, lows, highs = np.array(found).T
    return float(np.mean((lows <= truth) & (truth <= highs))), float(np.median(highs - lows))


def _cell(results: list[tuple[float, float]]) -> str:
    coverages, widths = np.array(results).T
    return "-" if np.isnan(widths).all() else f"{100 * coverages.min():.1f} ({np.median(widths):,.3g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=400)
    samples = parser.parse_args().samples
    print("| Seeds | " + " | ".join(map(str, SEEDS)) + " |")
    for name, scenarios in FAMILIES.items():
        cells = [_cell([mean_coverage(scenario, seeds, samples) for scenario in scenarios]) for seeds in SEEDS]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    rates = ((0, 0.2), (0, 0.5), (0.2, 0.2), (0.5, 0.5), (0.2, 0.8), (0.35, 0.65))
    rivals = {
        "success": [(sometimes_failing(p, 1, 20), sometimes_failing(q, 1, 20)) for p, q in rates],
        "returns": [(collapsing(p, 3000, 20), collapsing(q, 3000, 20)) for p, q in rates],
    }
    for (name, pairs), paired in product(rivals.items(), (False, True)):
        cells = [_cell([difference_coverage(*pair, seeds, samples, paired) for pair in pairs]) for seeds in SEEDS]
        print(f"| {'Paired difference' if paired else 'Difference'} in {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
