"""Copies finished searches into MLflow. The files stay the truth: no search reads anything back."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rewardsmith.errors import InputError
from rewardsmith.records.base import digest
from rewardsmith.records.summary import Summary
from rewardsmith.report.evidence import gather
from rewardsmith.store.cache import project_root
from rewardsmith.store.files import write_text
from rewardsmith.store.workspace import Workspace
from rewardsmith.tracking import contents, index, runs
from rewardsmith.tracking.connection import Connection, connect
from rewardsmith.tracking.context import DvcContext
from rewardsmith.tracking.policies import save_policy
from rewardsmith.tracking.traces import log_calls

logger = logging.getLogger(__name__)

_REPORT_TAG = "rewardsmith.report"
_REPORT_FILES = ("index.html", "summary.json", "curves.csv", "winner/video.mp4")


def mirror(workspace: Workspace, parent_run_id: str | None = None) -> str:
    """Logs a search with a child run per candidate, and gives its run's id. Raises SetupError.

    An equal search under the same parent is logged once; one that was interrupted is completed.
    """
    summary = workspace.summary()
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
            summary = workspace.summary()
            _refuse_unfinished(workspace, summary)
            # The lock is taken per search, so that a running pipeline need not wait for all of them.
            with connect() as connection:
                _log_search(connection, workspace, summary, parent, tags)
            found += 1
        except InputError as error:
            logger.warning("Left %s out of MLflow: %s", workspace.root, error)
    return found


def _refuse_unfinished(workspace: Workspace, summary: Summary) -> None:
    """A new search may have overwritten some rounds beside the old summary."""
    planned = workspace.report_plan().settings.decisive()
    members = workspace.state(len(summary.rounds)).members
    changed = any(summary.settings.get(key, value) != value for key, value in planned.items())
    if changed or members.keys() != {candidate.id for candidate in summary.candidates}:
        raise InputError("another search has begun there. Finish it first.")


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
    run = runs.find(connection, key)
    if run is None or not runs.is_done(run):
        evidence = gather(workspace)
        search = contents.of_search(workspace, evidence)
        tags = search.tags | context
        tables = [{"path": name, "type": "table"} for name in contents.TABLES if search.texts[name]]
        tags["mlflow.loggedArtifacts"] = json.dumps(tables)
        run = run or runs.create(connection, search.name, key, parent_id, tags)
        children = runs.tagged(connection, runs.PARENT_TAG, run.info.run_id)
        earlier = {child.data.tags.get(runs.KEY_TAG): child for child in children}
        for candidate in contents.of_candidates(workspace, evidence):
            child_key = digest(key, candidate.name)
            child = earlier.get(child_key) or runs.create(
                connection, candidate.name, child_key, run.info.run_id, candidate.tags | context
            )
            if not runs.is_done(child):
                _fill(connection, child, candidate, {"search": search.name, "candidate": candidate.name})
        _fill(connection, run, search, {"search": search.name})
    if run.info.lifecycle_stage == "active":
        _log_report(connection, run, workspace)
    return run.info.run_id


def _fill(connection: Connection, run: Any, held: contents.Contents, trace_tags: Mapping[str, str]) -> None:
    runs.log(connection, run, held.params, held.points)
    with TemporaryDirectory() as folder:
        for name, text in held.texts.items():
            if text:
                write_text(Path(folder, name), text)
        if held.policy:
            save_policy(held.policy, Path(folder, "policy"))
        connection.client.log_artifacts(run.info.run_id, folder)
    log_calls(connection, run, held.calls, trace_tags)
    connection.client.set_terminated(run.info.run_id, "FAILED" if held.failed else "FINISHED")


def _log_report(connection: Connection, run: Any, workspace: Workspace) -> None:
    """The same search can get a better page later, such as one with a video."""
    files = [file for name in _REPORT_FILES if (file := workspace.reports / name).exists()]
    version = contents.digest_files(files)
    if run.data.tags.get(_REPORT_TAG) != version:
        for file in files:
            connection.client.log_artifact(run.info.run_id, str(file))
        connection.client.set_tag(run.info.run_id, _REPORT_TAG, version, synchronous=True)
