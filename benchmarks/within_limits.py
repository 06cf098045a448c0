"""The default search on tasks with requirements, and its controls.

python benchmarks/within_limits.py TABLE.csv ARM TASK:SEED ...     one core; rows that the table holds are skipped
python benchmarks/within_limits.py TABLE.csv                       compares the arms

ARM        What it runs
default    One round of the default search, without the baselines and the audit. Run it first.
best-of-n  Four rewards from the same grammar with guessed weights, on the steps that `default` took.
tpe        Optuna's TPE over the weights of `default`'s winner: eight trainings, on twice those steps.
goal-only  That winner without its terms for the limits. It shows that the limits do not hold by themselves.

All arms use the same learner, early stopping and choice of checkpoint, and their winners are retrained for as many
steps. `mean` is the share of episodes that meet every requirement, over those retrainings on fresh seeds. `worst` is
the requirement whose mean value is the largest multiple of its limit, and `worst_ratio` that multiple. For
`goal-only`, the goal's own requirements are left out of those two.
"""

import csv
import logging
import sys
from pathlib import Path
from statistics import fmean

import optuna
from default_search import append, cpu_seconds, holds

from rewardsmith import api
from rewardsmith.generate.requirements import GUESSED_WEIGHTS, RequirementTerms
from rewardsmith.generate.terms import Recipe
from rewardsmith.statistics import describe_interval, difference
from rewardsmith.store.workspace import Workspace

GUESSES, TPE_TRIALS, CONTROL_SEEDS, GOAL_ONLY_STEPS = 4, 8, 2, 60_000
FRESH = 1000
"""Added to a search's seed for the trainings that confirm it."""


def folder(arm, task, seed):
    return Path("runs/limits", f"{task.replace('/', '-')}-{seed}-{arm}")


def figures(requirements, values, scores, search_steps):
    ratios = {each.name: float(each.ratio(values[each.name])) for each in requirements}
    worst = max(ratios, key=ratios.get)
    return {
        "mean": round(fmean(scores), 3),
        "seeds": " ".join(f"{score:.2f}" for score in scores),
        "worst": worst,
        "worst_ratio": round(ratios[worst], 2),
        "search_steps": search_steps,
    }


def search(out, task, seed, changes):
    settings = {"task": task, "seed": seed, "workers": 1, "search.rounds": 1}
    settings |= {"report.baselines": False, "report.audit": False} | changes
    return api.run(out, settings, report=False, track=False)


def default_result(task, seed):
    """The task, the winner's terms, and the steps of one guess."""
    files = Workspace.of_run(folder("default", task, seed))
    recipe = Recipe.read((files.winner_folder / "reward.py").read_text())
    return files.report_plan().task, recipe, files.summary().cost.env_steps // GUESSES


def train(code, out, task, seed, steps):
    out.mkdir(parents=True, exist_ok=True)
    (out / "reward.py").write_text(code)
    settings = {"train.max_steps": steps, "workers": 1}
    return api.train(out / "reward.py", task, steps=steps, seed=seed, settings=settings)


def mean_values(trainings):
    return {name: fmean(each.requirements[name]["value"] for each in trainings) for name in trainings[0].requirements}


def confirm_control(code, out, task, seed, search_steps):
    """Retrains a control's winner under the step limit that `default`'s winner had."""
    plan = Workspace.of_run(folder("default", task, seed)).report_plan()
    retrained = [train(code, out, task, seed + FRESH + n, plan.settings.train.steps) for n in range(CONTROL_SEEDS)]
    return figures(plan.task.requirements, mean_values(retrained), [each.score for each in retrained], search_steps)


def default(out, task, seed):
    summary = search(out, task, seed, {"report.confirm_seeds": 3})
    confirmed = summary.winner.confirmed
    values = {name: each.value for name, each in confirmed.requirements.items()}
    requirements = Workspace.of_run(out).report_plan().task.requirements
    return figures(requirements, values, confirmed.seeds, summary.cost.env_steps)


def best_of_n(out, task, seed):
    changes = {"method": "best-of-n", "search.candidates": GUESSES, "train.learner": "sac", "evaluate.fitness": "task"}
    changes |= {"train.max_steps": default_result(task, seed)[2]}
    changes |= {"report.confirm_seeds": 1, "report.steps": 2048, "report.episodes": 1}  # It is confirmed below.
    summary = search(out, task, seed, changes)
    return confirm_control((out / summary.winner.reward_file).read_text(), out, task, seed, summary.cost.env_steps)


def tpe(out, task, seed):
    info, recipe, steps = default_result(task, seed)
    terms = RequirementTerms(info, steered=False)
    goal_size = sum(term.weight for term in terms.goal_part(recipe).terms) or 1
    limits = [term for term in recipe.terms if term.name in {r.name for r in info.requirements if r.idle_meets}]
    spent = []

    def weighted(trial):
        changed = recipe
        for term in limits:
            weight = goal_size * trial.suggest_float(term.name, *GUESSED_WEIGHTS, log=True)
            changed = changed.scaled(term.name, weight / term.weight)
        return terms.with_living_bonus(changed).code()

    def violation(trial):
        trained = train(weighted(trial), out, task, seed, steps)
        spent.append(trained.env_steps)
        values = mean_values([trained])
        missed = sum(max(float(each.ratio(values[each.name])) - 1, 0) for each in info.requirements)
        return missed - trained.score - (trained.final_step or 0) * info.has_success_test

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=3))
    study.optimize(violation, n_trials=TPE_TRIALS)
    return confirm_control(weighted(optuna.trial.FixedTrial(study.best_params)), out, task, seed, sum(spent))


def goal_only(out, task, seed):
    info, recipe, _ = default_result(task, seed)
    terms = RequirementTerms(info, steered=False)
    limits = [each for each in info.requirements if each.idle_meets]
    recipe = terms.with_living_bonus(recipe.without(*terms.style, *(each.name for each in limits)))
    out.mkdir(parents=True, exist_ok=True)
    (out / "reward.py").write_text(recipe.code())
    trained = api.train(out / "reward.py", task, steps=GOAL_ONLY_STEPS, seed=seed, settings={"workers": 1})
    return figures(limits, mean_values([trained]), [trained.score], trained.env_steps)


ARMS = {"default": default, "best-of-n": best_of_n, "tpe": tpe, "goal-only": goal_only}


def compare(table):
    """Prints how far `default` is ahead of each control, paired by task and seed."""
    scores = {arm: {} for arm in ARMS}
    for row in csv.DictReader(table.read_text().splitlines()):
        scores[row["arm"]][row["task"], row["seed"]] = float(row["mean"])
    for arm in ("best-of-n", "tpe"):
        ours, theirs = ([scores[name][key] for key in scores[arm]] for name in ("default", arm))
        if theirs:
            gain, low, high = difference(ours, theirs, (0, 1), paired=True)
            print(f"default {fmean(ours):.2f}, {arm} {fmean(theirs):.2f} over {len(ours)} searches:", end=" ")
            print(f"{gain:+.2f}, {describe_interval(low, high)}")


def main(table, arm=None, *searches):
    logging.basicConfig(format="%(message)s")
    logging.getLogger("rewardsmith").setLevel(logging.INFO)
    table = Path(table)
    for task, seed in (word.split(":") for word in searches):
        row = {"task": task, "seed": seed, "arm": arm}
        if not holds(table, row):
            began = cpu_seconds()
            row |= ARMS[arm](folder(arm, task, seed), task, int(seed))
            append(table, row | {"cpu_s": round(cpu_seconds() - began)})
    if not arm:
        compare(table)


if __name__ == "__main__":
    if not sys.argv[1:] or sys.argv[1] in ("-h", "--help"):
        sys.exit(__doc__)
    main(*sys.argv[1:])
