"""The default search on tasks with requirements, and its controls.

python benchmarks/within_limits.py TABLE.csv ARM TASK:SEED ...     one core; rows that the table holds are skipped
python benchmarks/within_limits.py TABLE.csv                       compares the arms

ARM              What it runs
default          The default search, without the baselines and the audit. Run it first.
best-of-n        Four or more rewards from the same grammar with guessed weights, on the steps that `default` took.
tpe              Optuna's TPE over the weights of `default`'s winner: twice those trainings, on twice those steps.
goal-only        That winner without its terms for the limits. It shows that the limits do not hold by themselves.
model-default    One round of the default search, with two rewards from a language model. Run it before the next two.
model-eureka     Two rounds of two rewards from that model, on the steps that `model-default` took.
model-best-of-n  Four independent rewards from that model, on those steps.

The model is asked through `exchange/`: answer the prompts, and run the arm again. Each search's winning reward is saved
in `winners/`, beside the table.

All arms use the same learner, early stopping and choice of checkpoint, and their winners are retrained for as many
steps. `mean` is the share of episodes that meet every requirement, over those retrainings on fresh seeds. `worst` is
the requirement whose mean value is the largest multiple of its limit, and `worst_ratio` that multiple. For
`goal-only`, the goal's own requirements are left out of those two.
"""

import csv
import logging
import math
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

import optuna
from default_search import append, cpu_seconds, holds

from rewardsmith import api
from rewardsmith.errors import WaitingForReplies
from rewardsmith.generate.requirements import ALIVE, GUESSED_WEIGHTS, RequirementTerms
from rewardsmith.generate.terms import Recipe
from rewardsmith.statistics import describe_interval, difference

STEP_LIMIT = 300_000
"""The default's limit on one training."""
FEWEST_GUESSES, GOAL_ONLY_STEPS = 4, 100_000
FRESH = 1000
"""Added to a search's seed for the training that confirms a control."""
MODEL = {"model.name": "exchange"}


@dataclass(frozen=True)
class Search:
    table: Path
    task: str
    seed: int
    arm: str

    def name(self, arm):
        return f"{self.task.replace('/', '-')}-{self.seed}-{arm}"

    def winner_file(self, arm):
        return self.table.parent / "winners" / f"{self.name(arm)}.py"

    @property
    def out(self):
        return Path("runs/limits", self.name(self.arm))

    @property
    def info(self):
        return api._describe(self.task)

    def guesses(self, arm):
        """How many trainings, of how many steps, add up to the steps of that arm's search."""
        rows = csv.DictReader(self.table.read_text().splitlines())
        [steps] = [int(row["search_steps"]) for row in rows if self.key(arm).items() <= row.items()]
        count = max(FEWEST_GUESSES, math.ceil(steps / STEP_LIMIT))
        return count, steps // count

    def key(self, arm):
        return {"task": self.task, "seed": str(self.seed), "arm": arm}

    def run(self, changes):
        """Searches, and saves the winner."""
        settings = {"task": self.task, "seed": self.seed, "workers": 1}
        settings |= {"report.baselines": False, "report.audit": False} | changes
        summary = api.run(self.out, settings, report=False, track=False)
        self.winner_file(self.arm).parent.mkdir(exist_ok=True)
        self.winner_file(self.arm).write_text((self.out / summary.winner.reward_file).read_text())
        return summary

    def train(self, code, seed, steps):
        self.out.mkdir(parents=True, exist_ok=True)
        (self.out / "reward.py").write_text(code)
        settings = {"train.max_steps": steps, "workers": 1}
        return api.train(self.out / "reward.py", self.task, steps=steps, seed=seed, settings=settings)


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


def measured(trained):
    return {name: each["value"] for name, each in trained.requirements.items()}


def confirm_control(search, code, search_steps):
    """Retrains a control's winner on a fresh seed, under the step limit that the default's winner had."""
    retrained = search.train(code, search.seed + FRESH, STEP_LIMIT)
    return figures(search.info.requirements, measured(retrained), [retrained.score], search_steps)


def steered(search, changes):
    summary = search.run(changes)
    confirmed = summary.winner.confirmed
    values = {name: each.value for name, each in confirmed.requirements.items()}
    return figures(search.info.requirements, values, confirmed.seeds, summary.cost.env_steps)


def published(search, method, rounds, matched, model):
    """A published method, on the steps of the arm `matched`."""
    count, steps = search.guesses(matched)
    changes = {"method": method, "search.rounds": rounds, "search.candidates": count // rounds}
    changes |= {"train.learner": "sac", "evaluate.fitness": "task", "train.max_steps": steps}
    changes |= {"report.confirm_seeds": 1, "report.steps": 8192, "report.episodes": 1}  # It is confirmed below.
    summary = search.run(changes | model)
    return confirm_control(search, search.winner_file(search.arm).read_text(), summary.cost.env_steps)


def tpe(search):
    info, recipe = search.info, Recipe.read(search.winner_file("default").read_text())
    count, steps = search.guesses("default")
    terms = RequirementTerms(info, steered=False)
    goal_size = sum(term.weight for term in recipe.without(*terms.requirements, *terms.style, ALIVE).terms) or 1
    limits = [term for term in recipe.terms if term.name in {r.name for r in info.requirements if r.idle_meets}]
    spent = []

    def weighted(trial):
        changed = recipe
        for term in limits:
            weight = goal_size * trial.suggest_float(term.name, *GUESSED_WEIGHTS, log=True)
            changed = changed.scaled(term.name, weight / term.weight)
        return terms.with_living_bonus(changed).code()

    def violation(trial):
        trained = search.train(weighted(trial), search.seed, steps)
        spent.append(trained.env_steps)
        values = measured(trained)
        missed = sum(max(float(each.ratio(values[each.name])) - 1, 0) for each in info.requirements)
        return missed - trained.score - (trained.final_step or 0) * info.has_success_test

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=search.seed, n_startup_trials=3))
    study.optimize(violation, n_trials=2 * count)
    return confirm_control(search, weighted(optuna.trial.FixedTrial(study.best_params)), sum(spent))


def goal_only(search):
    info, recipe = search.info, Recipe.read(search.winner_file("default").read_text())
    terms = RequirementTerms(info, steered=False)
    limits = [each for each in info.requirements if each.idle_meets]
    recipe = terms.with_living_bonus(recipe.without(*terms.style, *(each.name for each in limits)))
    trained = search.train(recipe.code(), search.seed, GOAL_ONLY_STEPS)
    return figures(limits, measured(trained), [trained.score], trained.env_steps)


ARMS = {
    "default": partial(steered, changes={"report.confirm_seeds": 3}),
    "best-of-n": partial(published, method="best-of-n", rounds=1, matched="default", model={}),
    "tpe": tpe,
    "goal-only": goal_only,
    "model-default": partial(
        steered, changes=MODEL | {"search.rounds": 1, "search.candidates": 2, "report.confirm_seeds": 2}
    ),
    "model-eureka": partial(published, method="eureka", rounds=2, matched="model-default", model=MODEL),
    "model-best-of-n": partial(published, method="best-of-n", rounds=1, matched="model-default", model=MODEL),
}
CONTROLS = {"default": ("best-of-n", "tpe"), "model-default": ("model-eureka", "model-best-of-n")}


def compare(table):
    """Prints how far the default is ahead of each control, paired by task and seed."""
    scores = {arm: {} for arm in ARMS}
    for row in csv.DictReader(table.read_text().splitlines()):
        scores[row["arm"]][row["task"], row["seed"]] = float(row["mean"])
    for arm, controls in CONTROLS.items():
        for control in filter(scores.get, controls):
            ours, theirs = ([scores[name][key] for key in scores[control]] for name in (arm, control))
            gain, low, high = difference(ours, theirs, (0, 1), paired=True)
            print(f"{arm} {fmean(ours):.2f}, {control} {fmean(theirs):.2f} over {len(ours)} searches:", end=" ")
            print(f"{gain:+.2f}, {describe_interval(low, high)}")


def main(table, arm=None, *words):
    logging.basicConfig(format="%(message)s")
    logging.getLogger("rewardsmith").setLevel(logging.INFO)
    for task, seed in (word.split(":") for word in words):
        search, began = Search(Path(table), task, int(seed), arm), cpu_seconds()
        try:
            if not holds(search.table, search.key(arm)):
                row = search.key(arm) | ARMS[arm](search)
                append(search.table, row | {"cpu_s": round(cpu_seconds() - began)})
        except WaitingForReplies as waiting:
            print(waiting, flush=True)
    if not arm:
        compare(Path(table))


if __name__ == "__main__":
    if not sys.argv[1:] or sys.argv[1] in ("-h", "--help"):
        sys.exit(__doc__)
    main(*sys.argv[1:])
