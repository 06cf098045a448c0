"""Methods on the same tasks, seeds, learner and budget, beside best-of-n and two fixed rewards."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rewardsmith.config.methods import load_preset
from rewardsmith.studies.arms import Arm, make_arm
from rewardsmith.studies.compare_report import compare_report
from rewardsmith.studies.conduct import conduct
from rewardsmith.studies.intervals import enough_pairs
from rewardsmith.studies.load import load_study
from rewardsmith.studies.results import CompareResult, StudyCost
from rewardsmith.studies.searches import cost, grid
from rewardsmith.studies.spec import BASELINE_METHOD, CompareStudy
from rewardsmith.tasks.loading.steady import steady

log = logging.getLogger(__name__)


@steady()
def compare(
    out: Path | str,
    study: Path | str | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    track: bool = True,
) -> CompareResult:
    """Runs or resumes a comparison, and writes its summary, tables and page to `out`.

    `study` is a study file. `settings` holds what `-S` would: study keys, and settings for every search.
    """
    spec = load_study(CompareStudy, study, settings)
    arms = _arms(spec)
    return conduct(CompareResult, spec, arms, lambda seen: compare_report(spec, arms, seen), Path(out), track)


@steady()
def compare_cost(study: Path | str | None = None, settings: Mapping[str, Any] | None = None) -> StudyCost:
    """The most that `compare` can cost. Runs nothing."""
    spec = load_study(CompareStudy, study, settings)
    return cost(grid(_arms(spec), spec))


def _arms(spec: CompareStudy) -> list[Arm]:
    # First, so that `reference` and `sparse` come from the plainest training.
    names = dict.fromkeys(load_preset(method).name for method in (BASELINE_METHOD, *spec.methods))
    if not enough_pairs(pairs := len(spec.tasks) * len(spec.seeds), max(1, len(names) - 1)):
        log.warning("With only %d pairs of task and seed, no difference can be detected. Add seeds.", pairs)
    return [make_arm(spec, name, name) for name in names]
