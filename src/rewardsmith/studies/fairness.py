"""What would make a comparison unfair: unequal budgets, learners, or access to feedback."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from rewardsmith.search.setup.estimate import estimate
from rewardsmith.search.setup.fit import fitted
from rewardsmith.store.cache import Store
from rewardsmith.studies.arms import Arm
from rewardsmith.studies.space import shown
from rewardsmith.tasks.loading.describe import describe

TOLERANCE = 0.05
_UNDER = "Candidates that are refused, screened or stopped leave steps unused."
_OVER = "Probes count, and a training may run a few steps over."


def _traits(arm: Arm) -> dict[str, str]:
    s, _ = fitted(arm.settings, describe(arm.settings.task, Store.default()), Store.default())
    sources = {
        "the task's score": s.supervised,
        "a judge": s.judged,
        "your own rewards": bool(s.search.start_from),
        "your guidance": bool(s.search.guidance),
    }
    return {
        "learner": f"{s.train.learner} ({s.train.profile}), {s.train.steps:,} steps",
        "proposer": str(s.model.name) if s.traits("generate.proposer").needs_model else s.proposer,
        "feedback": " and ".join(source for source, used in sources.items() if used) or "none",
    }


def budgets(arms: Sequence[Arm], searches: pd.DataFrame) -> pd.DataFrame:
    """What each arm may spend on one search, and what it spent on average."""
    mean = searches.groupby("arm")[["env_steps", "model_calls", "tokens"]].mean()
    return pd.DataFrame(
        {
            "arm": arm.name,
            "rounds": arm.settings.search.rounds,
            "candidates": arm.settings.search.candidates,
            "planned_steps": estimate(arm.settings).env_steps,
            **mean.loc[arm.name].to_dict(),
            **_traits(arm),
        }
        for arm in arms
    )


def flags(table: pd.DataFrame, budget: int) -> list[str]:
    """A sentence for each way in which the arms of `budgets` are not alike."""
    found = []
    for row in table.to_dict("records"):
        if abs(row["planned_steps"] - budget) > TOLERANCE * budget:
            found.append(
                f"Unmatched budget: {row['arm']} may train for {row['planned_steps']:,} steps a search, "
                f"and the study's budget is {budget:,}."
            )
        if all(abs(row["env_steps"] - expected) > TOLERANCE * budget for expected in (budget, row["planned_steps"])):
            found.append(
                f"Unmatched spending: {row['arm']} trained for {row['env_steps']:,.0f} of its {budget:,} "
                f"steps a search. {_UNDER if row['env_steps'] < budget else _OVER}"
            )
    for trait, name in (("learner", "learners"), ("proposer", "proposers"), ("feedback", "feedback access")):
        sides = table.groupby(trait, sort=False)["arm"].agg(", ".join)
        if len(sides) > 1:
            fix = " To give all the same, set train.learner." * (trait == "learner")
            found.append(f"Unmatched {name}: " + "; ".join(f"{k} for {v}" for k, v in sides.items()) + f".{fix}")
    return found


def twins(arms: Sequence[Arm]) -> list[str]:
    alike = defaultdict(list)
    for arm in arms:
        alike[arm.identity].append(arm.name)
    return [
        f"{' and '.join(names)} are one search here: what sets them apart has no effect with these settings."
        for names in alike.values()
        if len(names) > 1
    ]


def differing(arms: Sequence[Arm]) -> pd.DataFrame:
    """Every setting on which the arms differ, and whether it can matter."""
    values = [arm.settings.decisive() for arm in arms]
    keys = [key for key in values[0] if key != "method" and len({shown(own[key]) for own in values}) > 1]
    rows = [
        (key, arm.name, shown(own[key]), key not in arm.idle)
        for key in keys
        for arm, own in zip(arms, values, strict=True)
    ]
    return pd.DataFrame(rows, columns=["setting", "arm", "value", "effective"])
