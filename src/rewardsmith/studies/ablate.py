"""What each design choice is worth, changed by itself on several baselines."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rewardsmith.config.methods import load_preset
from rewardsmith.errors import InputError
from rewardsmith.studies.ablate_report import Design, ablate_report
from rewardsmith.studies.arms import CANDIDATES, ROUNDS, Arm, make_arm, objection
from rewardsmith.studies.conduct import conduct
from rewardsmith.studies.effects import Contrast
from rewardsmith.studies.load import load_study
from rewardsmith.studies.results import AblateResult, StudyCost
from rewardsmith.studies.searches import cost, grid
from rewardsmith.studies.space import read_choices
from rewardsmith.studies.spec import AblateStudy
from rewardsmith.tasks.loading.steady import steady


@steady()
def ablate(
    out: Path | str,
    study: Path | str | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    track: bool = True,
) -> AblateResult:
    """Runs or resumes an ablation, and writes its summary, tables and page to `out`.

    `study` is a study file. `settings` holds what `-S` would: study keys, and settings for every search.
    """
    spec = load_study(AblateStudy, study, settings)
    plan = design(spec)
    arms = list(plan.arms.values())
    return conduct(AblateResult, spec, arms, lambda seen: ablate_report(spec, plan, seen), Path(out), track)


@steady()
def ablate_cost(study: Path | str | None = None, settings: Mapping[str, Any] | None = None) -> StudyCost:
    """The most that `ablate` can cost. Runs nothing."""
    spec = load_study(AblateStudy, study, settings)
    return cost(grid(list(design(spec).arms.values()), spec))


def design(spec: AblateStudy) -> Design:
    choices, notes = read_choices(spec, spec.choices)
    plan = Design(notes=notes)
    methods = list(dict.fromkeys(load_preset(method).name for method in spec.baselines))
    plan.baselines = [plan.enter(make_arm(spec, method, method)) for method in methods]
    for choice in choices:
        first, *others = choice.options
        for label in others:
            change, skipped = f"{choice.name}: {first} → {label}", {}
            for method in methods:
                control, treated = (
                    make_arm(spec, f"{method}, {choice.name}: {option}", method, choice.options[option])
                    for option in (first, label)
                )
                if reason := _why_not(control, treated, choice.keys, spec.tasks):
                    skipped[method] = reason
                else:
                    plan.contrasts.append(Contrast(change, method, plan.enter(control), plan.enter(treated)))
            for reason in dict.fromkeys(skipped.values()):
                where = " and ".join(method for method in skipped if skipped[method] == reason)
                notes.append(f"{change} is skipped on {where}: {reason.rstrip('.')}.")
    total = spec.rounds * spec.candidates
    for rounds in [n for n in range(1, total + 1) if total % n == 0] if spec.sweep is None else spec.sweep:
        if total % rounds:
            raise InputError(f"sweep: {total} candidates do not fill {rounds} rounds evenly. Use a divisor.")
        shape = {ROUNDS: rounds, CANDIDATES: total // rounds}
        arm = make_arm(spec, f"{methods[0]}, {rounds} x {total // rounds}", methods[0], shape)
        if reason := objection(arm, spec.tasks):
            notes.append(f"{arm.name} is left out of the sweep: {reason}")
        else:
            plan.sweep[rounds] = plan.enter(arm)
    if not plan.contrasts and len(plan.sweep) < 2:
        raise InputError(" ".join(["There is nothing to ablate. List other `choices`.", *notes]))
    return plan


def _why_not(control: Arm, treated: Arm, keys: list[str], tasks: Sequence[str]) -> str | None:
    if control.identity == treated.identity:
        return next((treated.idle[key] for key in keys if key in treated.idle), "it changes nothing")
    return objection(control, tasks) or objection(treated, tasks)
