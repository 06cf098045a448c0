"""The course of a study whose arms are known beforehand: say the cost, search, report, mirror."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from rewardsmith.records.base import digest
from rewardsmith.studies.arms import Arm
from rewardsmith.studies.distances import random_distances
from rewardsmith.studies.lanes import at_once, finish_all
from rewardsmith.studies.publish import R, Report, publish
from rewardsmith.studies.searches import cost, grid, held
from rewardsmith.studies.spec import Study
from rewardsmith.studies.tables import Observations
from rewardsmith.studies.tracker import Tracker

log = logging.getLogger(__name__)


def conduct(
    kind: type[R],
    study: Study,
    arms: Sequence[Arm],
    describe: Callable[[Observations], Report],
    out: Path,
    track: bool,
) -> R:
    searches, seen = grid(arms, study), Observations()
    log.info("This study costs up to about %s.", cost(searches))
    with held(out, kind.model_fields["study"].default):
        for search, summary in finish_all(searches, out, at_once(study)):
            seen.add(search.arm.name, summary, search.folder)
        report = describe(seen)
        result = publish(kind, report, study, arms, seen, random_distances(study.tasks), out)
        scores = report.tables["searches"]
        key = digest(result.study, scores["arm"].tolist(), scores["folder"].tolist())
        tracker = Tracker(result.study, key, out, track)
        for arm in arms:
            tracker.arm(arm, scores[scores["arm"] == arm.name])
        tracker.finish(result)
    return result
