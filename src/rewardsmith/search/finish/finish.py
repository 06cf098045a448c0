"""The report stage: confirms the winner, writes the summary and the report, and logs the search to MLflow."""

import logging
from collections.abc import Callable
from dataclasses import replace

from rewardsmith.errors import NoWinner, SetupError
from rewardsmith.records.summary import Summary
from rewardsmith.report.video import winner_video
from rewardsmith.report.write import write_report
from rewardsmith.search.execution.caps import closing_meter
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.finish.confirm import confirm
from rewardsmith.search.finish.summary import conclude
from rewardsmith.store.workspace import Workspace
from rewardsmith.tracking.connection import open_early
from rewardsmith.tracking.mirror import mirror
from rewardsmith.train.status import stage

log = logging.getLogger(__name__)


def finish(
    files: Workspace,
    *,
    report: bool = True,
    track: bool = True,
    complete: Callable[[], None] | None = None,
) -> Summary:
    """Ends a search whose rounds are over. Raises NoWinner if no candidate won.

    `complete` is called if nothing is left for another run to retry, such as logging to MLflow.
    """
    resources = replace(Resources.of(files), meter=closing_meter(files))
    with stage("report", 0):
        confirmation, plan = confirm(files, resources), files.report_plan()
        # The audit keeps one core busy. Meanwhile another can start MLflow and render the video.
        if track:
            resources.idle_work.append(open_early)
        if report and plan.settings.report.video:
            resources.idle_work.append(lambda: winner_video(plan.task.ref, confirmation, resources.store))
        summary = conclude(files, confirmation, resources)
    if report:
        log.info("Writing the report")
        write_report(files, resources.store)
    if track:
        try:
            mirror(files)
        except SetupError as error:
            log.warning("The search is saved, but not mirrored to MLflow. %s", error)
            complete = None
    if summary.stopped_by and not summary.candidates:
        raise NoWinner(f"No round finished. {summary.notes[0]}")
    if summary.winner is None:
        reasons = [f"  {c.id}: {c.cause or c.status}: {c.message}" for c in summary.candidates[-6:]]
        raise NoWinner("\n".join([f"No candidate won. See {files.summary_file}. The last ones:", *reasons]))
    if complete:
        complete()
    return summary
