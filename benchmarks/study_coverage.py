"""How often a study's 95% intervals hold the true mean, on synthetic scores, beside plain BCa."""

import argparse
import warnings

import numpy as np
from scipy import stats

from rewardsmith.studies.intervals import interval

RATE = (0.0, 1.0)
# Name: a draw of n scores, their true mean, and their bounds.
SCORES = {
    "normal": (lambda rng, n: rng.normal(size=n), 0.0, None),
    "skewed (gamma, shape 2)": (lambda rng, n: rng.gamma(2.0, size=n), 2.0, None),
    "success over 20 episodes": (lambda rng, n: rng.binomial(20, rng.beta(4, 2, n)) / 20, 2 / 3, RATE),
    "mostly 0 or 1": (lambda rng, n: rng.binomial(20, rng.beta(0.3, 0.2, n)) / 20, 0.6, RATE),
}


def plain_bca(sample):
    with warnings.catch_warnings(action="ignore"):
        return stats.bootstrap((sample,), np.mean, n_resamples=1999, rng=0).confidence_interval


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=500)
    samples, seeds = parser.parse_args().samples, (3, 6, 10, 30)
    print("| Scores | " + " | ".join(f"{n} seeds" for n in seeds) + " |")
    for name, (draw, truth, bounds) in SCORES.items():
        cells = []
        for n in seeds:
            rng = np.random.default_rng(n)
            draws = [draw(rng, n) for _ in range(samples)]
            ours = np.mean([low <= truth <= high for _, low, high in (interval(d, bounds) for d in draws)])
            plain = np.mean([low <= truth <= high for low, high in map(plain_bca, draws)])
            cells.append(f"{ours:.1%} ({plain:.1%})")
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
