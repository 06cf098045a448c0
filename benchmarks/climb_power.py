"""How often a climb keeps a useless change, how often it finds a real gain, and how many searches that takes.

    python benchmarks/climb_power.py

The climb's own space, sizing, sampler, pruning and re-tests run on an Optuna study in memory. Only the searches are
made up: each score is its task's mean, plus any planted gain, plus noise that no two configurations share.
"""

import argparse
from functools import cache

import numpy as np
import optuna

from rewardsmith.statistics import RATE, interval
from rewardsmith.studies.climb import prepare_climb
from rewardsmith.studies.trial_log import TrialLog

TASKS = ["minigrid/door-key-5x5", "minigrid/door-key-8x8", "minigrid/key-corridor"]
TASK_MEANS = (0.35, 0.45, 0.55)
DEVIATION = 0.23
SPACE = {
    "train.checkpoint": ["last", "peak_reward", "peak_evaluation"],
    "evaluate.fitness": ["task_peak", "task", "task_mean"],
    "select.strategy": ["greedy", "independent", "islands", "tree"],
    "train.warm_start": [False, True],
    "select.keep_incumbent": [False, True],
    "generate.splice_share": [0.0, 0.5],
    "feedback.findings": [False, True],
}
"""Eleven changes, so that a climb of twelve trials can try each."""


def normal(rng, mean):
    return rng.normal(mean, DEVIATION)


def bounded(rng, mean):
    """A beta distribution with the same deviation: between 0 and 1, and skewed like a success rate."""
    size = mean * (1 - mean) / DEVIATION**2 - 1
    return rng.beta(mean * size, (1 - mean) * size)


def simulated_climb(spec, space, gain, noise, seed):
    """Whether the climb kept any change, whether its result has the planted one, and its number of searches."""
    rng = np.random.default_rng(seed)
    changes = [(name, label) for name, choice in space.choices.items() for label in choice.options]
    changes = [(name, label) for name, label in changes if label != space.start[name]]
    planted_choice, planted_label = changes[rng.integers(len(changes))]

    @cache
    def search(identity, is_planted, task, search_seed):
        return noise(rng, TASK_MEANS[task] + gain * is_planted)

    def scores(number, labels, seeds):
        configuration = space.identity(labels), labels[planted_choice] == planted_label
        return (search(*configuration, task, each) for each in seeds for task in range(len(TASKS)))

    log = TrialLog(optuna.create_study(direction="maximize"), spec.model_copy(update={"sampler_seed": seed}), space)
    best = space.start
    for _ in range(spec.trials):
        trial = log.begin(log.propose())
        decision = log.decide(trial, scores)
        log.end(trial, decision, {})
        if decision.outcome == "kept":
            best = trial.params
    return best != space.start, best[planted_choice] == planted_label, search.cache_info().currsize


def share(outcomes):
    mean, low, high = interval(outcomes, RATE)
    return f"{mean:.1%} [{low:.1%}, {high:.1%}]"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--climbs", type=int, default=400)
    parser.add_argument("--trials", type=int, default=12)
    parser.add_argument("--effect", type=float, default=0.1)
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = {"tasks": TASKS, "held_out.tasks": [], "space": SPACE, "effect": options.effect, "trials": options.trials}
    spec, plan, space = prepare_climb(None, study)
    print(f"{spec.trials} trials of {len(spec.seeds) * len(TASKS)} searches. With the held-out test, the plan is for")
    print(f"{plan.searches:,} searches. The figures below leave that test out, and are over {options.climbs} climbs.")
    print("| Noise | Planted gain | Kept any change | Kept the planted one | Mean searches |")
    for noise in (normal, bounded):
        for gain in (0.0, options.effect):
            climbs = [simulated_climb(spec, space, gain, noise, seed) for seed in range(options.climbs)]
            claimed, found, searches = np.array(climbs, float).T
            row = [noise.__name__, f"{gain:g}", share(claimed), share(found) if gain else "", f"{searches.mean():.0f}"]
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
