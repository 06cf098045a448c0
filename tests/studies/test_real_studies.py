"""Real searches on a real simulator, through the commands."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest
import typer
from model_server import ModelServer
from tiny import BROKEN, TINY, files, scripted, search, served
from typer.testing import CliRunner

from rewardsmith import api
from rewardsmith.cli import commands
from rewardsmith.config.values import parse_assignments
from rewardsmith.records.base import derive_seed, digest
from rewardsmith.records.training import TrainJob
from rewardsmith.search.execution.resources import Resources
from rewardsmith.studies import analysis
from rewardsmith.tracking.connection import connect

pytestmark = pytest.mark.slow

app = typer.Typer()
for function in (commands.climb, commands.compare):
    app.command()(function)


@pytest.fixture(autouse=True)
def _few_random_rewards(monkeypatch):
    monkeypatch.setattr(analysis, "RANDOM_REWARDS", 4)


def assignments(values):
    return [f"-S{key}={json.dumps(v) if isinstance(v, bool) else v}" for key, v in (TINY | values).items()]


def command(*words, **values):
    return json.loads(CliRunner().invoke(app, [*words, "--json", *assignments(values)], catch_exceptions=False).stdout)


def test_a_climb_is_mirrored_once_and_its_command_repeats_the_best_trial(project):
    words, values = ("climb", "--trials", "2", "--out", "a climb"), {"seed": 0, "held_out.tasks": []}
    values |= {"search.rounds": 1, "space": "{train.checkpoint: [last, peak_reward]}"}
    assert command(*words, "--dry-run", **values)["searches"] == 14 and not Path("a climb").exists()
    result = command(*words, **values)
    assert result == json.loads(Path("a climb/summary.json").read_text())
    assert len(result["trials"]) == 2 and 0.5 < result["distances"][0]["random_epic"] < 0.9
    printed = CliRunner().invoke(app, [*words, *assignments(values)]).stdout.partition("To run the climb's result: ")[2]
    again = api.run("again", parse_assignments(shlex.split(printed)[5::2]), report=False, track=False)
    rows = pd.read_csv("a climb/searches.csv").set_index("arm")
    measured = files(Path("a climb", rows.at[f"trial {result['best']}", "folder"])).summary()
    assert (again.winner, again.candidates, again.cost) == (measured.winner, measured.candidates, measured.cost)

    with connect() as connection:
        runs = connection.client.search_runs([connection.experiment_id])

    def beneath(parent):
        return [run.info for run in runs if run.data.tags.get("mlflow.parentRunId") == parent]

    [root] = beneath(None)
    [description] = (run.data.tags["mlflow.note.content"] for run in runs if run.info.run_id == root.run_id)
    assert description.startswith(result["findings"][0])
    trials = [run for run in beneath(root.run_id) if run.run_name.startswith("trial")]
    assert [len(beneath(trial.run_id)) for trial in trials] == [1, 1]
    [changed] = (run.data.tags["mlflow.note.content"] for run in runs if run.info.run_name == "trial 1")
    assert "checkpoint" in changed and changed.endswith(result["trials"][1]["outcome"])
    [start] = (run.data.metrics for run in runs if run.info.run_name == "trial 0")
    assert (start["low"], start["high"]) == (result["trials"][0]["low"], result["trials"][0]["high"])

    command(*words, **values | {"held_out.seeds": [7]})
    with connect() as connection:
        runs = connection.client.search_runs([connection.experiment_id])
    assert len(beneath(None)) == 2


def test_a_comparison_counts_tokens_and_searches_whose_replies_are_all_broken(project):
    Path("lost.yaml").write_text("extends: eureka\nchoices: {model.temperature: 2}\n")
    with ModelServer(lambda body: BROKEN if body.get("temperature") else scripted(body)) as server:
        values = served(server) | {"method": "lost.yaml", "report.baselines": True}
        values |= {"seeds": [0, 1], "parallel": 2, "search.rounds": 1}
        result = command("compare", "--no-track", **values)
    failed = {row["arm"]: row["failed"] for row in result["means"]}
    assert failed == {"best-of-n": 0, "lost.yaml": 2, "reference": 0, "sparse": 0}
    assert [row["env_steps"] for row in result["budgets"]] == [1024, 0]
    assert result["cost"]["model_calls"] == 8
    assert "score of the best candidate against tokens" in Path("runs/compare/index.html").read_text()
    assert not Path("mlflow.db").exists()


def test_a_search_that_a_cap_stops_in_its_first_round_is_a_failed_one(project):
    values = {"method": "card", "seed": 0, "caps.env_steps": 600, "search.rounds": 1, "match_budgets": False}
    values = {key: value for key, value in (TINY | values).items() if key != "search.candidates"}
    result = api.compare("out", None, values, track=False)
    assert {row["arm"]: row["failed"] for row in result.means} == {"best-of-n": 1, "card": 0}
    assert any("cut short by caps.env_steps" in note for note in result.notes)


def test_arms_share_equal_trainings_and_a_choice_among_trained_candidates_simulates_nothing(lone_project, monkeypatch):
    simulated, trained, each = [], [], Resources.each

    def sent_to_workers(resources, work, arguments):
        simulated.extend(arguments)
        trained.extend(job for call in arguments for job in call if isinstance(job, TrainJob))
        return each(resources, work, arguments)

    monkeypatch.setattr(Resources, "each", sent_to_workers)
    values = TINY | {"seed": 0, "report.distances": False}
    api.compare("first", None, values, track=False)
    # Best-of-n and eureka share their first round: 2 + 2 x 2 trainings, and a retraining for each distinct winner.
    assert 7 <= len(trained) == len(set(map(digest, trained))) <= 8 and len(simulated) > len(trained)

    trained.clear()
    simulated.clear()
    choices = {"evaluate.fitness": ["task_peak", "task_mean", "task"]}
    api.ablate("second", None, values | {"method": "best-of-n", "choices": choices, "sweep": []}, track=False)
    summaries = [files(folder).summary() for folder in Path("second").glob("searches/*/*")]
    [earlier] = pd.read_csv("first/searches.csv").query("arm == 'best-of-n'")["folder"]
    new_winners = {each.winner.id for each in summaries} - {files(Path("first", earlier)).summary().winner.id}
    assert len(summaries) == 3 and len(trained) <= len(new_winners) and bool(simulated) == bool(trained)
    assert {job.seed for job in trained} <= {derive_seed(0, "confirm", 0)}
    page = Path("second/index.html").read_text()
    assert "<h1>The study has too few seeds to tell the effect of the 2 changes that it tried.</h1>" in page
    assert page.count('<td data-name="Change">evaluate.fitness: task_peak → ') == 2
    assert "EPIC" not in page and not any(row.epic for each in summaries for row in each.candidates)


def test_searches_run_again_when_the_search_that_they_follow_has_changed(project):
    once = {"search.rounds": 1, "search.candidates": 1, "report.distances": False}
    values = TINY | once | {"method": "best-of-n", "seed": 0, "search.after": "earlier"}
    for count, steps in enumerate((512, 1024), 1):
        search("earlier", once, train__steps=steps)
        api.compare("out", None, values, track=False)
        assert len(list(Path("out").glob("searches/*/*"))) == count


def test_a_task_with_requirements_is_graded_where_no_episode_passes(project):
    values = TINY | {"task": "limits/hopper", "method": "best-of-n", "seed": 0, "search.rounds": 1}
    values |= {"search.candidates": 1, "report.distances": False}
    [graded] = api.compare("out", None, values, track=False).means
    [passing] = api.compare("out", None, values | {"graded": False}, track=False).means
    assert passing["mean"] == 0 < graded["mean"] < 0.5 and len(list(Path("out").glob("searches/*/*"))) == 1
