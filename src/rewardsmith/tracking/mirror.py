"""Copies searches into MLflow. The files stay the truth: no search reads anything back."""

import json
import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rewardsmith.errors import InputError
from rewardsmith.records.base import digest
from rewardsmith.records.summary import Summary
from rewardsmith.report.evidence import gather
from rewardsmith.report.page import framed
from rewardsmith.store.cache import project_root
from rewardsmith.store.earned import earned_summary
from rewardsmith.store.files import write_text
from rewardsmith.store.workspace import Workspace
from rewardsmith.tracking import contents, index, runs
from rewardsmith.tracking.connection import Connection, connect
from rewardsmith.tracking.context import DvcContext
from rewardsmith.tracking.policies import list_policy, save_policy
from rewardsmith.tracking.traces import log_calls

logger = logging.getLogger(__name__)

_REPORT_TAG = "rewardsmith.report"
_REPORT_FILES = ("index.html", "summary.json", "curves.csv", "winner/video.mp4")


def mirror(workspace: Workspace, parent_run_id: str | None = None) -> str:
    """Logs a search with a child run per candidate, and gives its run's id. Raises SetupError.

    An equal search under the same parent is logged once; one that was interrupted is completed.
    """
    summary, _ = earned_summary(workspace)
    entry = index.KnownSearch(
        root=index.portable(workspace.root),
        reports=index.portable(workspace.reports),
        parent=index.parent_of(parent_run_id),
        content=contents.content_key(workspace, summary),
        tags=DvcContext().tags(),
    )
    index.remember((entry.root, entry.parent), entry)
    with connect() as connection:
        return _log_search(connection, workspace, summary, entry.parent, {entry.content: entry.tags})


def mirror_known() -> int:
    """Logs the DVC project's search and all that were ever given to `mirror` or `group_run`.

    Gives the number of searches whose files were found. Raises SetupError.
    """
    root, found = project_root(), 0
    known = index.known(index.KnownSearch)
    places = [(Workspace(root / entry.root, root / entry.reports), entry.parent) for entry in known]
    places.append((Workspace.of_project(root), index.Parent()))
    # By content, because `dvc exp apply` brings a search to another folder than it was made in.
    tags = {entry.content: entry.tags for entry in reversed(known)}
    for group in index.known(index.KnownGroup):
        with connect() as connection:
            runs.log_group(connection, group)
    for workspace, parent in dict.fromkeys(places):
        if not workspace.summary_file.exists():
            continue
        try:
            summary, _ = earned_summary(workspace)
            # The lock is taken per search, so that a running pipeline need not wait for all of them.
            with connect() as connection:
                _log_search(connection, workspace, summary, parent, tags)
            found += 1
        except InputError as error:
            logger.warning("Left %s out of MLflow: %s", workspace.root, error)
    return found


def _log_search(
    connection: Connection,
    workspace: Workspace,
    summary: Summary,
    parent: index.Parent,
    tags_by_content: Mapping[str, dict[str, str]],
) -> str:
    content = contents.content_key(workspace, summary)
    context = tags_by_content.get(content, {})
    key, parent_id = digest("search", content, parent), runs.parent_run(connection, parent)
    run, begun = runs.find(connection, key), runs.find(connection, live_key(workspace))
    if run and begun:  # An equal search was logged while this one ran, or before.
        for each in (*runs.tagged(connection, runs.PARENT_TAG, begun.info.run_id), begun):
            _drop(connection, each)
    if run is None or not runs.is_done(run):
        evidence = gather(workspace)
        search = contents.of_search(workspace, evidence)
        tables = [{"path": name, "type": "table"} for name in contents.TABLES if search.texts[name]]
        tags = {runs.KEY_TAG: key, "mlflow.loggedArtifacts": json.dumps(tables)}
        tags |= {runs.PARENT_TAG: parent_id} if parent_id else {}
        run = run or begun or runs.create(connection, search.name, key, parent_id, {})
        candidates = contents.of_candidates(workspace, evidence)
        for stray in log_candidates(connection, run, candidates, context):
            _drop(connection, stray)
        fill(connection, run, replace(search, tags=search.tags | tags | context), {"search": _title(run)})
    if run.info.lifecycle_stage == "active":
        _log_report(connection, run, workspace)
    return run.info.run_id


def live_key(workspace: Workspace) -> str:
    """Names the run of a search that is under way. Its content's key takes over when it ends."""
    plan = workspace.report_plan()
    return digest("live", index.portable(workspace.root), plan.task.ref, plan.settings.decisive())


def log_candidates(
    connection: Connection, search: Any, candidates: Mapping[str, contents.Contents], context: dict[str, str]
) -> list[Any]:
    """Brings each one's run up to date. Gives the search's other runs."""
    children = runs.tagged(connection, runs.PARENT_TAG, search.info.run_id)
    earlier = {child.data.tags.get(runs.KEY_TAG): child for child in children}
    for key, held in candidates.items():
        child = earlier.pop(key, None) or runs.create(
            connection, held.name, key, search.info.run_id, held.tags | context
        )
        if child.info.lifecycle_stage == "active":
            fill(connection, child, held, {"search": _title(search), "candidate": held.name.partition(" ")[0]})
    return list(earlier.values())


def fill(connection: Connection, run: Any, held: contents.Contents, trace_tags: Mapping[str, str]) -> None:
    """A run that is done takes only a new name, tags and figures."""
    done, tags = runs.is_done(run), held.tags | {"mlflow.runName": held.name[:250]}
    runs.update(connection, run, held.params, held.figures, tags, () if done else held.curves)
    if done:
        return
    if runs.OPEN_TAG not in held.tags:
        with TemporaryDirectory() as folder:
            for name, text in held.texts.items():
                if text:
                    write_text(Path(folder, name), text)
            if held.policy:
                save_policy(held.policy, Path(folder, "policy"))
            connection.client.log_artifacts(run.info.run_id, folder)
            if held.tags["kind"] == "search" and Path(folder, "policy").exists():
                list_policy(connection, run, held, Path(folder, "policy"))
        log_calls(connection, run, held.calls, trace_tags)
        if runs.OPEN_TAG in run.data.tags:
            connection.client.delete_tag(run.info.run_id, runs.OPEN_TAG)
    if held.ending != run.info.status:
        is_over = held.ending not in ("RUNNING", "SCHEDULED")
        (connection.client.set_terminated if is_over else connection.client.update_run)(run.info.run_id, held.ending)


def _title(search: Any) -> str:
    """Without the winner, who is not known while it runs."""
    return re.sub(r": \w+ won$", "", search.info.run_name)


def _drop(connection: Connection, run: Any) -> None:
    """A run that a search made on its way, and that its finished records do not hold."""
    if run.info.lifecycle_stage == "active" and runs.KEY_TAG in run.data.tags:
        connection.client.delete_tag(run.info.run_id, runs.KEY_TAG)
        connection.client.delete_run(run.info.run_id)


def _log_report(connection: Connection, run: Any, workspace: Workspace) -> None:
    """The same search can get a better page later, such as one with a video."""
    files = [file for name in _REPORT_FILES if (file := workspace.reports / name).exists()]
    version = contents.digest_files(files)
    if run.data.tags.get(_REPORT_TAG) != version:
        for file in files:
            if file.suffix == ".html":
                connection.client.log_text(run.info.run_id, framed(file.read_text(encoding="utf-8")), file.name)
            else:
                connection.client.log_artifact(run.info.run_id, str(file))
        connection.client.set_tag(run.info.run_id, _REPORT_TAG, version, synchronous=True)
