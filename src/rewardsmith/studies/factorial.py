"""An ablation's factorial design, in which every arm sets every choice, and the regression that finds each effect.

Every search then tells something about every choice, so 16 choices need 32 arms, and each effect is measured on all.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from rewardsmith.errors import InputError
from rewardsmith.statistics import LEVEL, detectable, holm
from rewardsmith.studies.analysis import verdict
from rewardsmith.studies.arms import Arm, make_arm, why_unrunnable
from rewardsmith.studies.power import ONE_SIDED, POWER, measured_deviation
from rewardsmith.studies.results import PAIR, count_failures
from rewardsmith.studies.search_space import Choice
from rewardsmith.studies.spec import VERDICT_PAIRS, Study

MOST_ARMS = 512
"""For one baseline."""


def two_level_design(factors: int, arms: int) -> np.ndarray:
    """Each factor's level, 0 or 1, in each arm: shape (arms, factors). `arms` is a power of 2, from 2 x `factors` up.

    The columns are those of a Hadamard matrix that are products of an odd number of its basic columns. This gives
    resolution IV: no factor's effect is mixed up with another's, or with an interaction of two others.

    >>> two_level_design(2, 4).tolist()
    [[0, 0], [1, 0], [0, 1], [1, 1]]
    """
    from scipy.linalg import hadamard

    odd = sorted((column for column in range(arms) if column.bit_count() % 2), key=int.bit_count)
    return (hadamard(arms)[:, odd[:factors]] < 0).astype(int)


@dataclass(frozen=True)
class Change:
    """One choice, from its first option to a later one."""

    choice: Choice
    label: str

    @property
    def name(self) -> str:
        return f"{self.choice.name}: {next(iter(self.choice.options))} → {self.label}"


@dataclass(frozen=True)
class Run:
    """One row of the design: a baseline method with an option of each choice. Equal rows may share an arm."""

    baseline: str
    labels: Mapping[str, str]
    arm: Arm


@dataclass
class Factorial:
    """The runs on all baselines, and the changes whose effects they measure."""

    arms: dict[str, Arm] = field(default_factory=dict)
    """By identity."""
    runs: list[Run] = field(default_factory=list)
    choices: dict[str, Sequence[Choice]] = field(default_factory=dict)
    """By baseline, those that are varied on it."""
    changes: dict[str, Change] = field(default_factory=dict)
    """By name."""
    notes: list[str] = field(default_factory=list)

    def add_arm(self, arm: Arm) -> Arm:
        """Adds the arm unless an equal one is there, and returns the one that is kept."""
        return self.arms.setdefault(arm.identity, arm)

    def add_baseline(self, study: Study, method: str, choices: Sequence[Choice]) -> None:
        """Adds the smallest design on `method` that tells all effects apart. Raises InputError if there is none."""
        changes = _changes_of(choices)
        factors = sum(map(_factors, choices))
        size = 2 ** math.ceil(math.log2(2 * factors))
        refusals: list[str | None] = []
        while size <= min(MOST_ARMS, 2**factors):
            planned = list(_runs(study, method, choices, two_level_design(factors, size)))
            refusals = [why_unrunnable(run.arm, study.tasks) for run in planned]
            runs = [run for run, refusal in zip(planned, refusals, strict=True) if not refusal]
            if runs and np.linalg.matrix_rank(_centred(runs, changes)) == len(changes):
                break
            size *= 2
        else:
            cause = next(filter(None, refusals), "")
            raise InputError(f"No design on {method} can tell these choices apart. List fewer. {cause}".strip())
        if refused := [refusal for refusal in refusals if refusal]:
            self.notes.append(f"{len(refused)} of {size} arms on {method} cannot run, and are left out: {refused[0]}")
        self.runs += [replace(run, arm=self.add_arm(run.arm)) for run in runs]
        self.choices[method] = choices
        self.changes |= changes

    def table(self) -> pd.DataFrame:
        """Each run's arm, baseline and options."""
        return pd.DataFrame({"arm": run.arm.name, "baseline": run.baseline, **run.labels} for run in self.runs)

    def detectable_effect(self, pairs: int, deviation: float) -> float:
        """The smallest effect that `effects` detects for any one change, on so many pairs of task and seed."""
        if pairs < VERDICT_PAIRS:
            return math.inf
        weights = pd.DataFrame(np.linalg.pinv(_centred(self.runs, self.changes)).T)
        # Runs that share an arm share its luck.
        by_arm = weights.groupby([run.arm.identity for run in self.runs]).sum()
        error = deviation * math.sqrt((by_arm**2).sum().max() / pairs)
        return detectable(error, pairs - 1, ONE_SIDED / len(self.changes), POWER)

    def effects(self, scores: pd.DataFrame) -> pd.DataFrame:
        """One row for each change: what it adds to the pooled score, averaged over the other choices' options.

        This is least squares within each baseline, task and seed. The arms of one task and seed share trainings, so
        their errors are taken as one cluster. `delta`, `low` and `high` are the difference and its interval, in
        standard deviations of one arm's score from seed to seed.
        """
        from statsmodels.regression.linear_model import OLS

        if not self.runs:
            return pd.DataFrame()
        runs = pd.DataFrame({"arm": run.arm.name, "baseline": run.baseline} for run in self.runs)
        rows = runs.reset_index(names="run").merge(scores, on="arm")
        gains = rows["pooled"] - rows.groupby(["baseline", *PAIR])["pooled"].transform("mean")
        design = _centred(self.runs, self.changes).loc[rows["run"]].set_axis(rows.index)
        pair = rows.groupby(PAIR).ngroup()
        model, pairs = OLS(gains, design), pair.nunique()
        table = pd.DataFrame({"difference": model.fit().params.round(12)})
        table[["difference_low", "difference_high", "p"]] = math.nan
        if pairs >= VERDICT_PAIRS:
            fit = model.fit(cov_type="cluster", cov_kwds={"groups": pair}, use_t=True)
            with np.errstate(invalid="ignore", divide="ignore"):  # Every pair may show exactly the same effect.
                table[["difference_low", "difference_high"]] = fit.conf_int(1 - LEVEL).round(12).to_numpy()
                table["p"] = fit.pvalues.where(table["difference"] != 0, 1.0)
        deviation = measured_deviation(scores) or math.nan
        table[["delta", "low", "high"]] = table[["difference", "difference_low", "difference_high"]] / deviation
        table["p_holm"] = holm(table["p"])
        table["verdict"] = list(map(verdict, table["difference_low"], table["difference_high"], table["p_holm"]))
        informative = {name: rows[design[name] != 0].drop_duplicates("folder") for name in self.changes}
        return table.assign(
            baselines=[own["baseline"].nunique() for own in informative.values()],
            searches=[len(own) for own in informative.values()],
            failed=[count_failures(own) for own in informative.values()],
            pairs=pairs,
        ).reset_index(names="change")


def _changes_of(choices: Sequence[Choice]) -> dict[str, Change]:
    changes = (Change(choice, label) for choice in choices for label in list(choice.options)[1:])
    return {change.name: change for change in changes}


def _factors(choice: Choice) -> int:
    """A choice with more than two options takes several two-level factors, as the binary digits of an option."""
    return (len(choice.options) - 1).bit_length()


def _runs(study: Study, method: str, choices: Sequence[Choice], design: np.ndarray) -> Iterator[Run]:
    for number, row in enumerate(design.tolist(), 1):
        digits, labels = iter(row), {}
        for choice in choices:
            place = sum(next(digits) << digit for digit in range(_factors(choice)))
            labels[choice.name] = list(choice.options)[place % len(choice.options)]
        settings = {key: value for choice in choices for key, value in choice.options[labels[choice.name]].items()}
        yield Run(method, labels, make_arm(study, f"{method}, arm {number}", method, settings))


def _centred(runs: Sequence[Run], changes: Mapping[str, Change]) -> pd.DataFrame:
    """A row for each run and a column for each change: 1 if the run makes it, less the mean for its baseline."""
    made = pd.DataFrame(
        {name: float(run.labels.get(change.choice.name) == change.label) for name, change in changes.items()}
        for run in runs
    )
    return made - made.groupby([run.baseline for run in runs]).transform("mean")
