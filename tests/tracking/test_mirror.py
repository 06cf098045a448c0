import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from finished_search import CAST, ODD_NAMES, build, code_of, confirmed, crowd, policy, training
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardsmith.config.settings import Settings
from rewardsmith.errors import SetupError
from rewardsmith.records.distances import DISTANCES_FILE, SearchDistances
from rewardsmith.records.policy import Policy
from rewardsmith.records.summary import RANDOMISATION_FILE, Confirmation, Randomisation, Sweep, Transfer
from rewardsmith.report.page import framed
from rewardsmith.report.write import write_report
from rewardsmith.store.cache import Store
from rewardsmith.store.files import write_record
from rewardsmith.tracking import contents
from rewardsmith.tracking import mirror as mirroring
from rewardsmith.tracking.connection import RUN_VIEW_STATE, VIEW_STATE, connect, tracking_uri
from rewardsmith.tracking.mirror import mirror, mirror_known
from rewardsmith.tracking.runs import group_run, safe_names

pytestmark = pytest.mark.slow
TITLE = f"eureka on {Settings().task}, seed 0"
WON = f"{TITLE}: r2c1 won"
SMALL = {"r1c1": CAST["r1c2"]}


def search(project, name="search", **options):
    return build(project / name, Store.default(), **options)


def all_runs():
    with connect() as mlflow:
        return list(mlflow.client.search_runs([mlflow.experiment_id]))


def by_name():
    return {run.info.run_name.removesuffix(" (winner)"): run for run in all_runs()}


def all_traces():
    with connect() as mlflow:
        return mlflow.client.search_traces(locations=[mlflow.experiment_id])


def artifact(run, name):
    from mlflow.utils.file_utils import local_file_uri_to_path

    return Path(local_file_uri_to_path(run.info.artifact_uri), name)


def everything():
    """What the database holds, without ids and times."""
    runs, traces = all_runs(), all_traces()
    names = {run.info.run_id: run.info.run_name for run in runs}
    held = []
    with connect() as mlflow:
        for run in runs:
            history = [mlflow.client.get_metric_history(run.info.run_id, key) for key in run.data.metrics]
            points = sorted((point.key, point.step, point.value) for metric in history for point in metric)
            tags = run.data.tags | {"mlflow.parentRunId": names.get(run.data.tags.get("mlflow.parentRunId"))}
            files = sorted(path.name for path in artifact(run, "").rglob("*"))
            held.append((run.info.status, sorted(tags.items()), sorted(run.data.params.items()), points, files))
    held += [(names[t.info.trace_metadata["mlflow.sourceRun"]], len(t.data.spans)) for t in traces]
    return sorted(re.sub(r"(?<=runs/)\w{32}", lambda id: names[id[0]], repr(each)) for each in held)


def test_a_search_has_a_child_per_candidate(project):
    workspace = search(project)
    write_report(workspace, Store.default())
    run_id, runs = mirror(workspace), by_name()
    parent = runs.pop(WON)
    assert parent.info.run_id == run_id and parent.data.params["train.steps"] == "3000"
    assert json.loads((workspace.reports / "metrics.json").read_text()).items() <= parent.data.metrics.items()
    assert artifact(parent, "index.html").is_relative_to(project / "mlartifacts")
    assert artifact(parent, "index.html").read_text() == framed((workspace.reports / "index.html").read_text())
    table = json.loads(artifact(parent, "epic.json").read_text())
    epic = {row[0]: dict(zip(table["columns"], row, strict=True)) for row in table["data"]}
    assert (epic["r1c1"]["r2c1"], epic["r2c1"]["r1c1"]) == (0.25, 0.25) and "r1c3" not in epic

    assert {name for name, run in runs.items() if run.data.tags["kind"] == "candidate"} == CAST.keys()
    assert {run.data.tags["mlflow.parentRunId"] for run in runs.values()} == {run_id}
    assert runs["r2c2"].data.params["parents"] == "r1c1,r1c3"
    assert artifact(runs["r2c1"], "reward.py").read_text() == code_of("r2c1")
    metrics = runs["r2c1"].data.metrics
    assert (metrics["fitness"], metrics["benchmark_score"], metrics["epic"]) == (0.9, 1.0, 0.3)
    assert sum(name.startswith("component/") for name in metrics) == 1 + len(ODD_NAMES)
    with connect() as mlflow:
        curve = mlflow.client.get_metric_history(runs["r2c1"].info.run_id, "train/task_score")
    assert sorted((point.step, point.value) for point in curve) == [(1000, 0), (2000, 0.45), (3000, 0.9)]
    refused = runs["r1c2"]
    assert (refused.info.status, refused.data.tags["cause"]) == ("FAILED", "syntax")
    assert "fitness" not in refused.data.metrics
    assert [run.info.run_name for run in runs.values() if "(winner)" in run.info.run_name] == ["r2c1 (winner)"]
    assert (parent.data.params["round"], parent.data.metrics["epic"]) == ("2", 0.3)
    assert parent.data.metrics["train/task_score"] == 0.8
    for view in (VIEW_STATE, RUN_VIEW_STATE):  # The first chart is a learning curve that these runs have.
        first = view["compareRunCharts"][0]
        assert first["type"] == "LINE" and first["metricKey"] in metrics.keys() & parent.data.metrics.keys()


def test_model_calls_are_traces_with_their_tokens(project):
    mirror(search(project))
    traces = all_traces()
    assert sorted(trace.data.spans[0].name for trace in traces) == ["judge"] * 2 + ["propose"] * 6 + ["repair"]
    by_purpose = {trace.data.spans[0].name: trace for trace in traces}
    repair = by_purpose["repair"]
    assert repair.info.token_usage == {"input_tokens": 30, "output_tokens": 12, "total_tokens": 42}
    assert repair.info.trace_metadata["mlflow.sourceRun"] == by_name()["r1c2"].info.run_id
    assert repair.data.spans[0].inputs["messages"][0] == {"role": "system", "content": "Write a reward."}
    assert repair.data.spans[0].outputs["choices"][0]["message"]["content"].startswith("repair reply for r1c2")
    assert not by_purpose["judge"].info.token_usage


def test_policies_load_in_a_fresh_process_without_rewardsmith(project):
    ids = {"winner": mirror(search(project)), "r1c1": by_name()["r1c1"].info.run_id}
    with connect() as mlflow:
        [listed] = mlflow.client.search_logged_models([mlflow.experiment_id])
    assert (listed.source_run_id, listed.status, listed.metrics[0].value) == (ids["winner"], "READY", 0.9)
    example = listed.tags["mlflow.note.content"].split("```")[1].removeprefix("python")
    observations = np.random.default_rng(0).normal(size=(5, 3))
    program = f"""
import json, sys, mlflow, numpy
sys.modules["rewardsmith.records"] = None
{example}
assert actions.shape == (1, 2)
models = [mlflow.pyfunc.load_model(f"runs:/{{id}}/policy") for id in {list(ids.values())}]
listed = mlflow.pyfunc.load_model("models:/{listed.model_id}")
assert (listed.predict(numpy.ones(3)) == models[0].predict(numpy.ones(3))).all()
assert listed.predict([[1, 1, 1]]).shape == listed.predict(numpy.ones((1, 3), "float32")).shape == (1, 2)
assert listed.metadata.signature.outputs.inputs[0].shape == (-1, 2)
assert models[0].get_raw_model().action_repeat == 4
print(json.dumps([model.predict(numpy.array({observations.tolist()})).tolist() for model in models]))
"""
    environment = os.environ | {"MLFLOW_TRACKING_URI": tracking_uri()}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, cwd=project)
    store = Store.default()
    assert json.loads(output) == [Policy(*store.get_arrays(policy(store, id))).act(observations).tolist() for id in ids]
    assert not list(project.rglob("*.pkl"))


def test_an_equal_search_is_logged_once_and_another_is_logged_apart(project):
    first = mirror(search(project))
    before = everything()
    assert mirror(search(project, "copy")) == first
    assert everything() == before
    assert mirror(search(project, seed=1, cast=SMALL)) != first


def test_a_report_made_later_reaches_the_same_run(project):
    workspace = search(project, cast=SMALL)
    run_id = mirror(workspace)
    write_report(workspace, Store.default())
    assert mirror(workspace) == run_id
    assert [run.info.run_id for run in all_runs() if artifact(run, "index.html").exists()] == [run_id]


@pytest.mark.parametrize("stop_at", [1, len(CAST) + 7])
def test_an_interrupted_mirror_is_completed(project, monkeypatch, stop_at):
    workspace, log_calls, seen = search(project), mirroring.log_calls, []

    def interrupted(*args):
        log_calls(*args)
        seen.append(args)
        if len(seen) == stop_at:
            raise KeyboardInterrupt

    monkeypatch.setattr(mirroring, "log_calls", interrupted)
    with pytest.raises(KeyboardInterrupt):
        mirror(workspace)
    mirror(workspace)
    resumed = everything()
    (project / "mlflow.db").unlink()
    mirror(workspace)
    assert resumed == everything()


def test_a_deleted_database_is_rebuilt_with_its_studies_and_dvc_tags(project, monkeypatch):
    monkeypatch.setenv("DVC_STAGE", "climb")
    (project / "path.svg").write_text("<svg/>")
    study = group_run("study", "s", {"trials": 2}, {}, artifacts=[project / "path.svg"])
    workspace = search(project, cast=SMALL)
    trials = [group_run(f"trial {n}", f"t{n}", {}, {"value": n}, study) for n in (1, 2)]
    assert len({mirror(workspace, trial) for trial in trials}) == 2
    before = everything()
    (project / "mlflow.db").unlink()
    shutil.rmtree(project / "mlartifacts")
    monkeypatch.delenv("DVC_STAGE")
    assert mirror_known() == 2
    assert everything() == before


def test_the_projects_own_search_is_found_and_lost_or_half_overwritten_ones_are_skipped(project, caplog):
    gone, begun = search(project, "gone", cast=SMALL, seed=1), search(project, "begun", cast=SMALL, seed=2)
    mirror(gone), mirror(begun)
    own = build(project, Store.default(), SMALL, project=True)
    shutil.rmtree(gone.root)
    write_record(begun.report_plan_file, own.report_plan())
    (project / "mlflow.db").unlink()
    assert mirror_known() == 1
    assert by_name().keys() == {TITLE, "r1c1"}
    assert "another search has begun" in caplog.text


def test_a_run_deleted_by_the_user_stays_deleted(project):
    run_id = mirror(search(project, cast=SMALL))
    with connect() as mlflow:
        mlflow.client.delete_run(run_id)
    mirror_known()
    assert by_name().keys() == {"r1c1"}


def test_a_group_takes_metrics_later(project):
    run_id = group_run("trial", "it's `a` key", {"choice": [1, 2]}, {"steps": 5, "undefined": float("nan")})
    assert group_run("trial", "it's `a` key", {}, {"steps": 5, "value": 0.5}) == run_id
    (run,) = all_runs()
    assert (run.data.params, run.data.metrics) == ({"choice": "[1, 2]"}, {"steps": 5, "value": 0.5})
    with connect() as mlflow:
        assert len(mlflow.client.get_metric_history(run_id, "steps")) == 1


def test_dvc_tags_reach_our_runs_and_anyone_elses(project, monkeypatch):
    monkeypatch.setenv("DVC_STAGE", "report")
    monkeypatch.setenv("DVC_EXP_NAME", "brisk-owl")
    mirror(search(project, cast=SMALL))
    from mlflow.tracking.context.registry import resolve_tags

    tags = [run.data.tags for run in all_runs()] + [resolve_tags()]
    assert [(t["dvc.stage"], t["dvc.experiment"]) for t in tags] == [("report", "brisk-owl")] * 3


def test_two_processes_share_a_new_database(project):
    search(project, cast=SMALL)
    program = """
from pathlib import Path
from rewardsmith.store.workspace import Workspace
from rewardsmith.tracking.mirror import mirror
print(mirror(Workspace.of_run(Path("search"))))
from mlflow.telemetry import get_telemetry_client
assert get_telemetry_client() is None
"""
    command = [sys.executable, "-c", program]
    children = [subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    first, second = (child.communicate()[0] for child in children)
    assert [child.returncode for child in children] == [0, 0]
    assert first == second and len(first.split()) == 1 and len(all_runs()) == 2


def test_a_dead_server_is_one_error_without_the_password_and_is_made_up_for_later(project, monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.raises(SetupError, match="Check MLFLOW_TRACKING_URI") as raised:
            mirror(search(project, cast=SMALL))
    assert "hunter2" not in str(raised.value)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert mirror_known() == 1 and len(all_runs()) == 2


def test_a_damaged_database_is_named_and_kept(project):
    (project / "mlflow.db").write_text("not a database" * 100)
    with pytest.raises(SetupError, match=r"mlflow\.db is damaged, move it away"):
        mirror(search(project, cast=SMALL))
    assert (project / "mlflow.db").read_text() == "not a database" * 100


def test_a_moved_project_keeps_its_runs_and_does_not_write_into_the_old_folder(project, monkeypatch):
    mirror(search(project, cast=SMALL))
    copy = shutil.copytree(project, project.with_name("copy"))
    monkeypatch.setenv("DVC_ROOT", str(copy))
    with connect() as mlflow:
        noted = mlflow.client.search_runs([mlflow.experiment_id])[0].info.run_id
        mlflow.client.set_tag(noted, "my_note", "keep me")
    shutil.rmtree(project)
    assert mirror_known() == 1
    runs = all_runs()
    assert [run.info.run_id for run in runs if run.data.tags.get("my_note") == "keep me"] == [noted]
    assert all(artifact(run, "").is_relative_to(copy) and artifact(run, "").is_dir() for run in runs)
    assert not project.exists()
    with closing(sqlite3.connect(copy / "mlflow.db")) as database:
        assert not [line for line in database.iterdump() if project.as_uri() + "/mlartifacts" in line]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("a./ _@$\n距", max_size=6) | st.text(max_size=300), unique=True, max_size=8))
def test_any_names_become_distinct_metric_names(names):
    from mlflow.utils.validation import _validate_metric

    safe = safe_names(names)
    assert len(set(safe)) == len(names)
    for name in safe:
        _validate_metric(f"component/{name}", 0.0, 0, 0)


def test_a_large_search_has_every_reward_policy_and_distance(project, monkeypatch):
    cast = crowd(2, 6)
    workspace, names = search(project, cast=cast), ("reference", *cast)
    angles = np.linspace(0, np.pi, len(names))
    blob = Store.default().put_arrays({"vectors": np.stack([np.cos(angles), np.sin(angles)], axis=1)})
    workspace.keep_blobs(workspace.winner_folder, [blob], Store.default())
    record = SearchDistances(names=names, vectors=blob, discount=0.9, reference="known", env_steps=0)
    write_record(workspace.winner_folder / DISTANCES_FILE, record)
    monkeypatch.setattr(contents, "_ROWS_AT_ONCE", 5)
    mirror(workspace)
    runs = by_name()
    for id in cast:
        assert artifact(runs[id], "reward.py").read_text() == code_of(id)
        assert artifact(runs[id], "policy/MLmodel").exists()
    table = json.loads(artifact(runs[WON], "epic.json").read_text())
    assert table["columns"][1:] == [row[0] for row in table["data"]] == list(names)
    expected = np.sin(np.abs(angles[:, None] - angles) / 2)
    assert np.array([row[1:] for row in table["data"]]) == pytest.approx(expected, abs=1e-4)
    assert "1 is opposed): r2c5 0.13, r2c4 0.26" in runs["r2c6"].data.tags["mlflow.note.content"]


def test_further_seeds_retrainings_and_baselines_have_their_policies_and_curves(project):
    workspace, store = search(project), Store.default()
    again = training(store, "again", 0.7)
    workspace.keep_blobs(workspace.folder("train", 1), [again.policy], store)
    record = workspace.trainings(1).model_copy(update={"repeats": ({"r1c1": again},)})
    write_record(workspace.record_file("train", 1), record)
    weights = {name: store.get(policy(store, name)) for name in ("again", "winner", "reference")}
    shutil.rmtree(store.root)
    mirror(workspace)
    runs = by_name()
    for name, trained, peak in [
        ("r1c1, seed 2", "again", 0.7),
        ("winner, retraining 2", "winner", 1.0),
        ("reference, retraining 1", "reference", 0.6),
    ]:
        assert artifact(runs[name], "policy/policy.safetensors").read_bytes() == weights[trained]
        assert runs[name].data.metrics["train/task_score"] == peak


def test_descriptions_say_what_happened_and_keep_markup_as_text(project):
    run_id = mirror(search(project))
    notes = {name: run.data.tags["mlflow.note.content"] for name, run in by_name().items()}
    assert notes["r2c1"].startswith("Won") and "Refused: r1c2 is at fault" in notes["r1c2"]
    assert f"runs/{run_id}/artifacts/index.html)" in notes["r1c1"]
    assert f"runs/{by_name()['r1c1'].info.run_id}/artifacts/reward.py)" in notes["r1c1"]
    assert not any("<script" in note for note in notes.values())


def test_a_planner_and_the_physics_phase_are_logged(project):
    workspace, store = search(project, cast={"r2c1": CAST["r1c1"], "r1c1": CAST["r1c2"]}), Store.default()
    planner = store.get(blob := store.put_arrays({"x": np.ones(1)}, {"planner": {}}))
    first = workspace.confirmation().rewards["winner"][0]
    planned = first.model_copy(update={"result": first.result.model_copy(update={"policy": blob})})
    write_record(workspace.confirmation_file, Confirmation(rewards={"winner": (planned,)}))
    (workspace.winner_folder / "policy.safetensors").write_bytes(planner)
    found = Randomisation(
        sweep=Sweep(nominal=1, threshold=0.5, scores={}, bounds={}),
        model=None,
        held_out={},
        plain=Transfer(nominal=confirmed(1, 0, 1), held_out=confirmed(0.25, 0, 1)),
        randomised=None,
        proposals=(),
        env_steps=0,
    )
    write_record(workspace.winner_folder / RANDOMISATION_FILE, found)
    mirror(workspace)
    parent = by_name()[WON]
    assert artifact(parent, "planner.safetensors").read_bytes() == planner
    assert artifact(parent, RANDOMISATION_FILE).exists() and not artifact(parent, "policy").exists()
    assert parent.data.metrics["held_out_plain"] == 0.25 and "held_out_randomised" not in parent.data.metrics


def test_a_candidate_stopped_in_a_race_is_tagged_so_in_the_experiment_that_the_user_names(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "my robots")
    workspace = search(project, cast={"r1c1": CAST["r1c1"]})
    record = workspace.trainings(1)
    stopped = record.results["r1c1"].dropped("others did better")
    write_record(workspace.record_file("train", 1), record.model_copy(update={"results": {"r1c1": stopped}}))
    mirror(workspace)
    assert by_name()["r1c1"].data.tags["status"] == "stopped"
    with connect() as mlflow:
        assert mlflow.client.get_experiment(mlflow.experiment_id).name == "my robots"
