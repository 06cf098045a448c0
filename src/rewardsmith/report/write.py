"""Writes a finished search's page, and the metrics and curves that DVC shows."""

import json
import logging
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rewardsmith.report import audit_wording, decisions, epic_plots, listings, plots, wording
from rewardsmith.report.page import render
from rewardsmith.report.plots import audit_svg
from rewardsmith.report.video import Video, comparison_video, winner_video
from rewardsmith.report.views import SearchView, read_search
from rewardsmith.store.cache import Store
from rewardsmith.store.files import remove_unless_edited, write_unless_edited
from rewardsmith.store.workspace import Workspace
from rewardsmith.verify.consent import sandbox_layers

logger = logging.getLogger(__name__)


def write_report(workspace: Workspace, store: Store) -> None:
    """Writes index.html, metrics.json, curves.csv and, if the task can be rendered, winner/video.mp4."""
    search = read_search(workspace)
    write_unless_edited(workspace.reports / "metrics.json", json.dumps(search.summary.headline(), indent=1) + "\n")
    write_unless_edited(workspace.reports / "curves.csv", _curves_csv(search))
    # A child process renders the video, so that can go on while the figures are drawn.
    with ThreadPoolExecutor(1) as pool:
        rendering = pool.submit(_videos, workspace, search, store)
        figures = _figures(search) | {"epic": epic_plots.epic_section(workspace, search)}
    clip, comparison = rendering.result()
    video_file = workspace.winner_folder / "video.mp4"
    if clip.video:
        write_unless_edited(video_file, clip.video)
    else:
        remove_unless_edited(video_file)  # it would show an earlier search's winner
    write_unless_edited(workspace.reports / "index.html", _page(search, clip, comparison, figures))


def _videos(workspace: Workspace, search: SearchView, store: Store) -> tuple[Video, Video | None]:
    """The winner's video, and the one to show beside it."""
    if not workspace.report_plan().settings.report.video:
        return Video(why_missing="The setting report.video is off."), None
    workspace.restore_blobs(store)
    clip = winner_video(search.task, search.confirmation, store)
    if clip.failed:
        logger.warning("No video: %s", clip.why_missing)
    return clip, comparison_video(search, store) if clip.video else None


def _curves_csv(search: SearchView) -> str:
    """The confirmation's mean curves. DVC needs each column that dvc.yaml names, even an empty one."""
    names = ("winner", "reference", "sparse")
    rows: dict[int, dict[str, str]] = {}
    for name, curve in search.curves.items():
        for steps, score in zip(curve.env_steps, curve.mean, strict=False):
            rows.setdefault(steps, {})[name] = f"{score:.6g}"
    lines = [[str(steps), *(rows[steps].get(name, "") for name in names)] for steps in sorted(rows)]
    return "".join(",".join(line) + "\n" for line in [["env_steps", *names], *lines])


def _figures(search: SearchView) -> dict[str, Any]:
    return {
        "confirmation": plots.confirmation_curves(search),
        "violation": plots.violation_curves(search),
        "candidates": plots.candidate_curves(search),
        "components": plots.component_curves(search),
        "tree": plots.family_tree(search),
        "audit": audit_svg(search.audit),
    }


def _page(search: SearchView, clip: Video, comparison: Video | None, figures: dict[str, Any]) -> str:
    return render(
        "rewardsmith.report",
        "search.html",
        search=search,
        summary=search.summary,
        outcome=wording.outcome(search.summary, search.audit),
        wording=wording,
        audit_wording=audit_wording,
        decisions=decisions,
        clip=clip,
        video=b64encode(clip.video).decode(),
        comparison=comparison,
        comparison_video=b64encode(comparison.video).decode() if comparison else "",
        plots=figures,
        epic_section=figures["epic"],
        listings=listings,
        sandbox=sandbox_layers(),
    )
