"""Copies searches into MLflow, while they run and when they end.

No search reads anything back. Policies become MLflow models, which load without pickle, torch or rewardsmith.
"""

import inspect
import json
import logging
import platform
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from rewardsmith.errors import InputError
from rewardsmith.policies.actor import learned, standalone
from rewardsmith.records.base import digest
from rewardsmith.records.policy import Policy
from rewardsmith.records.summary import Summary
from rewardsmith.report.live import LiveView
from rewardsmith.report.page import counted, framed
from rewardsmith.report.views import read_search
from rewardsmith.store.cache import project_root, read_arrays
from rewardsmith.store.files import write_text
from rewardsmith.store.workspace import Workspace, consistent_summary
from rewardsmith.tracking import contents, index, runs
from rewardsmith.tracking.connection import Connection, connect
from rewardsmith.tracking.contents import RunContents
from rewardsmith.tracking.context import DvcContext
from rewardsmith.tracking.runs import DESCRIPTION_TAG, log_calls

_MODULE = "rewardsmith_policy"
_WEIGHTS = "policy.safetensors"
_REQUIREMENTS = "mlflow>=3.18\nnumpy>=2\nsafetensors>=0.5\n"
_DESCRIPTION = """This is the policy that the search's winning reward trained from scratch. It runs on NumPy alone.

```python
import mlflow
import numpy as np

policy = mlflow.pyfunc.load_model("models:/{model_id}")
observations = np.zeros((1, {inputs}))  # one row for each environment
actions = policy.predict(observations)  # one row of actions for each
```

Each row holds {row}. Apply each action for {steps}.
"""


def save_policy(weights: Path, folder: Path) -> None:
    """Makes `folder` a model whose `predict` is `Policy.act`. What cannot act alone is copied beside it.

    `mlflow.pyfunc.save_model` would spend over a second listing every installed package.
    """
    from mlflow.models import Model, ModelSignature
    from mlflow.pyfunc import add_to_model
    from mlflow.types import Schema, TensorSpec

    policy = Policy(*read_arrays(weights))
    if (module := standalone(policy)) is None:
        shutil.copyfile(weights, folder.with_name("policy.safetensors" if learned(policy) else "planner.safetensors"))
        return
    (folder / "code").mkdir(parents=True)
    shutil.copyfile(weights, folder / _WEIGHTS)
    parts = (Path(inspect.getfile(import_module(module))), files("rewardsmith.tracking") / "loader.py.txt")
    (folder / "code" / f"{_MODULE}.py").write_bytes(b"\n\n".join(part.read_bytes() for part in parts))
    (folder / "requirements.txt").write_text(_REQUIREMENTS)
    environment = {"python": platform.python_version(), "dependencies": ["-r requirements.txt"]}
    (folder / "python_env.yaml").write_text(json.dumps(environment))
    # The signature names no input, because MLflow would then refuse lists, and either float32 or float64.
    actions = len(policy.arrays["action_low"]) if "action_low" in policy.arrays else -1
    model = Model(signature=ModelSignature(outputs=Schema([TensorSpec(np.dtype("float64"), (-1, actions))])))
    add_to_model(model, _MODULE, data=_WEIGHTS, code="code", python_env="python_env.yaml")
    model.save(str(folder / "MLmodel"))


def _describe_policy(policy: Policy, model_id: str) -> str:
    row = "the environment's observation, flattened and not normalised"
    if policy.about.get("own_observation"):
        row = "what the `observation` function in the reward's file returns"
    elif policy.observed:
        row += f", and then these values: {runs.escaped(', '.join(policy.observed))}"
    first = policy.arrays.get("feature_weight", policy.arrays.get("obs_mean"))
    inputs = "OBSERVATION_SIZE" if first is None else len(first)  # A plug-in's policy may have neither.
    steps = counted(policy.action_repeat, "simulator step")
    return _DESCRIPTION.format(model_id=model_id, inputs=inputs, row=row, steps=steps)


def register_policy(connection: Connection, run: Any, search: RunContents, folder: Path) -> None:
    """Lists the winner's saved policy under Models, with its run, its score and an example of its use."""
    from mlflow.entities import LoggedModelOutput, Metric

    client, run_id = connection.client, run.info.run_id
    earlier = client.search_logged_models([connection.experiment_id], f"source_run_id = '{run_id}'")
    name = re.sub(r"[/:.%\"']+", "-", search.name.replace(":", ","))[:250]
    model = earlier[0] if earlier else client.create_logged_model(connection.experiment_id, name, run_id)
    description = _describe_policy(Policy(*read_arrays(folder / _WEIGHTS)), model.model_id)
    client.set_logged_model_tags(model.model_id, {DESCRIPTION_TAG: description})
    client.log_model_artifacts(model.model_id, str(folder))
    if not (run.outputs and run.outputs.model_outputs):
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
    if (score := search.metrics.get("confirmed_mean")) is not None:
        point = Metric("confirmed_mean", score, run.info.start_time, 0, model.model_id)
        client.log_batch(run_id, [point], synchronous=True)
    client.finalize_logged_model(model.model_id, "READY")


logger = logging.getLogger(__name__)

_REPORT_TAG = "rewardsmith.report"
_REPORT_FILES = ("index.html", "summary.json", "curves.csv", "winner/video.mp4")


def mirror(workspace: Workspace, parent_run_id: str | None = None) -> str:
    """Logs a finished search, with a child run for each candidate and training. Gives its run's id.

    An equal search under the same parent is logged once, and one that was interrupted is completed.
    Raises SetupError.
    """
    summary, _ = consistent_summary(workspace)
    entry = index.KnownSearch(
        root=index.portable(workspace.root),
        reports=index.portable(workspace.reports),
        parent=index.parent_of(parent_run_id),
        content=contents.content_key(workspace, summary),
        tags=DvcContext().tags(),
    )
    index.put_record((entry.root, entry.parent), entry)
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
            summary, _ = consistent_summary(workspace)
            # The lock is taken per search, so that a running pipeline need not wait for all of them.
            with connect() as connection:
                _log_search(connection, workspace, summary, parent, tags)
            found += 1
        except InputError as error:
            logger.warning("Left %s out of MLflow: %s", workspace.root, error)
    return found


class LiveMirror:
    """Shows a search while it runs. `mirror` takes the same runs over when it ends.

    It remembers what it has sent, so an update costs as much in a late round as in the first.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._search: _SearchRun | None = None
        self._finished: set[str] = set()
        self._sent: dict[str, RunContents] = {}

    def update(self, now: LiveView) -> None:
        """Raises SetupError."""
        search = contents.live_search(now)
        with connect() as connection:
            if self._search is None:
                key = _live_key(self._workspace)
                run = runs.find(connection, key) or runs.create(connection, search.name, key, None, {})
                self._search = _SearchRun(connection, run, DvcContext().tags())
            if not self._search.log(connection, search):
                return
            for id, view in now.candidates.items():
                if id not in self._finished:
                    key = contents.candidate_key(view.proposal)
                    self._search.log_child(connection, key, contents.candidate(self._workspace, view))
                    self._finished.add(id)
                    self._sent.pop(id, None)
            for proposal in now.proposals:
                if (candidate := contents.live_candidate(proposal, now)) != self._sent.get(proposal.id):
                    self._search.log_child(connection, contents.candidate_key(proposal), candidate)
                    self._sent[proposal.id] = candidate


class _SearchRun:
    """A search's run and those beneath it. Logging to a run that the user has deleted does nothing."""

    def __init__(self, connection: Connection, run: Any, context: Mapping[str, str]) -> None:
        self.id: str = run.info.run_id
        self._context = dict(context)
        # Without the winner, who is not known while it runs.
        self._title = run.info.run_name.rpartition(": ")[0] if run.info.run_name.endswith(" won") else run.info.run_name
        children = runs.tagged(connection, runs.PARENT_TAG, self.id)
        self.child_ids = {key: each.info.run_id for each in children if (key := each.data.tags.get(runs.KEY_TAG))}

    def log(self, connection: Connection, wanted: RunContents) -> bool:
        """False if the run is deleted."""
        wanted = replace(wanted, tags=wanted.tags | self._context)
        return self._update(connection, connection.client.get_run(self.id), wanted, {"search": self._title})

    def log_child(self, connection: Connection, key: str, wanted: RunContents) -> None:
        if key in self.child_ids:
            run = connection.client.get_run(self.child_ids[key])
        else:
            run = runs.create(connection, wanted.name, key, self.id, wanted.tags | self._context)
            self.child_ids[key] = run.info.run_id
        self._update(connection, run, wanted, {"search": self._title, "candidate": wanted.name.partition(" ")[0]})

    def _update(self, connection: Connection, run: Any, wanted: RunContents, trace_tags: Mapping[str, str]) -> bool:
        """A run that is done takes only a new name, description, tags and metrics. Its status is set last."""
        if run.info.lifecycle_stage != "active":
            return False
        client, run_id, done = connection.client, run.info.run_id, runs.is_done(run)
        tags = wanted.tags | {"mlflow.runName": wanted.name[:250]}
        if wanted.description:
            pages = f"#/experiments/{connection.experiment_id}/runs/"
            tags[runs.DESCRIPTION_TAG] = wanted.description.format(run=pages + run_id, search=pages + self.id)
        if wanted.tables:
            tags["mlflow.loggedArtifacts"] = json.dumps([{"path": name, "type": "table"} for name in wanted.tables])
        if not (wanted.is_final or done):
            tags[runs.OPEN_TAG] = "true"
        runs.update(connection, run, wanted.params, wanted.metrics, tags, () if done else wanted.curves)
        if done:
            return True
        if wanted.is_final:
            _log_artifacts(connection, run, wanted)
            log_calls(connection, run, wanted.calls, trace_tags)
            if runs.OPEN_TAG in run.data.tags:
                client.delete_tag(run_id, runs.OPEN_TAG)
        if wanted.status != run.info.status:
            if wanted.status in ("RUNNING", "SCHEDULED"):
                client.update_run(run_id, wanted.status)
            else:
                client.set_terminated(run_id, wanted.status)
        return True


def _log_search(
    connection: Connection,
    workspace: Workspace,
    summary: Summary,
    parent: index.Parent,
    tags_by_content: Mapping[str, dict[str, str]],
) -> str:
    content = contents.content_key(workspace, summary)
    key, parent_id = digest("search", content, parent), runs.parent_run(connection, parent)
    run, live = runs.find(connection, key), runs.find(connection, _live_key(workspace))
    if run and live:  # An equal search was logged while this one ran, or before.
        for each in (*runs.tagged(connection, runs.PARENT_TAG, live.info.run_id), live):
            _delete(connection, each)
    elif live and live.info.lifecycle_stage != "active":  # Deleted while it ran: the finished search is logged anew.
        live = None
    if run is None or not runs.is_done(run):
        wanted, children = contents.finished_search(workspace, read_search(workspace))
        run = run or live or runs.create(connection, wanted.name, key, parent_id, {})
        search = _SearchRun(connection, run, tags_by_content.get(content, {}))
        strays = dict(search.child_ids)
        for child_key, child in children:
            search.log_child(connection, child_key, child)
            strays.pop(child_key, None)
        for run_id in strays.values():
            _delete(connection, connection.client.get_run(run_id))
        tags = {runs.KEY_TAG: key} | ({runs.PARENT_TAG: parent_id} if parent_id else {})
        search.log(connection, replace(wanted, tags=wanted.tags | tags))
    if run.info.lifecycle_stage == "active":
        _log_report(connection, run, workspace)
    return run.info.run_id


def _live_key(workspace: Workspace) -> str:
    """The key of a search's run while it is under way. Its content's key takes over when it ends."""
    plan = workspace.report_plan()
    return digest("live", index.portable(workspace.root), plan.task.ref, plan.settings.decisive())


def _delete(connection: Connection, run: Any) -> None:
    """Deletes a run of ours that was logged live, and that the finished search does not hold."""
    if run.info.lifecycle_stage == "active" and runs.KEY_TAG in run.data.tags:
        connection.client.delete_tag(run.info.run_id, runs.KEY_TAG)
        connection.client.delete_run(run.info.run_id)


def _log_artifacts(connection: Connection, run: Any, wanted: RunContents) -> None:
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, text in wanted.texts.items():
            if text:
                write_text(folder / name, text)
        for name, (columns, rows) in wanted.tables.items():
            _write_table(folder / name, columns, rows)
        if wanted.policy:
            save_policy(wanted.policy, folder / "policy")
        connection.client.log_artifacts(run.info.run_id, str(folder))
        if wanted.tags["kind"] == "search" and (folder / "policy").exists():
            register_policy(connection, run, wanted, folder / "policy")


def _write_table(path: Path, columns: list[str], rows: Iterable[list[Any]]) -> None:
    """In the format of `mlflow.log_table`, a row at a time."""
    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"columns": {json.dumps(columns)}, "data": [')
        for number, row in enumerate(rows):
            file.write(",\n" if number else "\n")
            file.write(json.dumps(row, separators=(",", ":")))
        file.write("]}")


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
