"""Writes a finished search's page, and the metrics and curves that DVC shows."""

import json
import logging
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rewardsmith.config.values import defaults
from rewardsmith.report import audit_plot, epic_plots, family, listings, plots, wording
from rewardsmith.report.evidence import Evidence, gather
from rewardsmith.report.page import render
from rewardsmith.report.video import Clip, winner_clip
from rewardsmith.store.cache import Store
from rewardsmith.store.own import remove_own, write_own
from rewardsmith.store.workspace import Workspace
from rewardsmith.verify.consent import sandbox_layers

logger = logging.getLogger(__name__)


def write_report(workspace: Workspace, store: Store) -> None:
    """Writes index.html, metrics.json, curves.csv and, if it can be filmed, winner/video.mp4."""
    evidence = gather(workspace)
    write_own(workspace.reports / "metrics.json", json.dumps(evidence.summary.headline(), indent=1) + "\n")
    write_own(workspace.reports / "curves.csv", _curves(evidence))
    # A child process does the filming, so it can go on while the figures are drawn.
    with ThreadPoolExecutor(1) as pool:
        filming = pool.submit(_clip, workspace, evidence, store)
        figures = _figures(evidence) | {"epic": epic_plots.epic_section(workspace, evidence)}
    clip = filming.result()
    video_file = workspace.winner_folder / "video.mp4"
    if clip.video:
        write_own(video_file, clip.video)
    else:
        remove_own(video_file)  # it would show an earlier search's winner
    write_own(workspace.reports / "index.html", _page(evidence, clip, figures))


def _clip(workspace: Workspace, evidence: Evidence, store: Store) -> Clip:
    if not workspace.report_plan().settings.report.video:
        return Clip(absence="The setting report.video is off.")
    workspace.restore_blobs(store)
    clip = winner_clip(evidence.task.ref, evidence.confirmation, store)
    if clip.failed:
        logger.warning("No video: %s", clip.absence)
    return clip


def _curves(evidence: Evidence) -> str:
    """DVC draws a line per column, and needs each column that dvc.yaml names, even an empty one."""
    names = ("winner", "reference", "sparse")
    rows: dict[int, dict[str, str]] = {}
    for name, curve in evidence.curves.items():
        for steps, score in zip(curve.env_steps, curve.mean, strict=False):
            rows.setdefault(steps, {})[name] = f"{score:.6g}"
    lines = [[str(steps), *(rows[steps].get(name, "") for name in names)] for steps in sorted(rows)]
    return "".join(",".join(line) + "\n" for line in [["env_steps", *names], *lines])


def _figures(evidence: Evidence) -> dict[str, Any]:
    curves = (plots.confirmation, plots.candidates, plots.components)
    drawn = (*curves, family.tree)
    return {plot.__name__: plot(evidence) for plot in drawn} | {"audit": audit_plot.inline(evidence.audit)}


def _page(evidence: Evidence, clip: Clip, figures: dict[str, Any]) -> str:
    summary, usual = evidence.summary, defaults()
    return render(
        "rewardsmith.report",
        "search.html",
        evidence=evidence,
        summary=summary,
        outcome=wording.outcome(summary, evidence.audit),
        wording=wording,
        clip=clip,
        video=b64encode(clip.video).decode(),
        plots=figures,
        epic_section=figures["epic"],
        listings=listings,
        sandbox=sandbox_layers(),
        changed=[
            (key, json.dumps(value, ensure_ascii=False), json.dumps(usual.get(key)))
            for key, value in summary.settings.items()
            if value != usual.get(key)
        ],
    )
