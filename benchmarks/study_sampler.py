"""Trials until a planted optimum is first tried: hill-climbing against random search and TPE."""

import argparse

import numpy as np
import optuna

from rewardsmith.studies.sampler import HillClimbSampler

SIZES = (2, 2, 2, 2, 2, 3, 3, 4)
LIMIT = 150
PAIRS = 6
# Name: the noise of one paired score, and the strength of the links between choices. A choice is worth 1 to 2.
LANDSCAPES = {"separate choices": (0.0, 0.0), "noisy": (1.0, 0.0), "noisy, linked choices": (1.0, 1.5)}


def trials_needed(sampler, seed, noise, links):
    """LIMIT + 1 if the optimum was not reached."""
    rng = np.random.default_rng(seed)
    optimum, worth = rng.integers(SIZES), rng.uniform(1, 2, len(SIZES))
    # Of two linked choices, having just one right is a loss.
    penalty = links * rng.uniform(0, 2, len(SIZES) // 2)

    def objective(trial):
        picked = [trial.suggest_categorical(f"c{i}", list(range(size))) for i, size in enumerate(SIZES)]
        right = np.array(picked) == optimum
        scores = right @ worth - (right[::2] != right[1::2]) @ penalty + noise * rng.normal(size=PAIRS)
        for pair, score in enumerate(scores):
            trial.report(score, pair)
        if right.all():
            trial.study.stop()
        return scores.mean()

    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(objective, n_trials=LIMIT + 1)
    return len(study.trials)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20)
    repeats = parser.parse_args().repeats
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    samplers = {
        "hill-climb": lambda seed: HillClimbSampler(paired=True, seed=seed),
        "TPE": lambda seed: optuna.samplers.TPESampler(seed=seed),
        "random": lambda seed: optuna.samplers.RandomSampler(seed),
    }
    print(f"{np.prod(SIZES)} configurations. Median trials (landscapes solved within {LIMIT} of {repeats})")
    print("| Landscape | " + " | ".join(samplers) + " |")
    for name, landscape in LANDSCAPES.items():
        cells = []
        for make in samplers.values():
            needed = np.array([trials_needed(make(seed), seed, *landscape) for seed in range(repeats)])
            median = f"{np.median(needed):g}" if np.median(needed) <= LIMIT else f"over {LIMIT}"
            cells.append(f"{median} ({(needed <= LIMIT).sum()})")
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
