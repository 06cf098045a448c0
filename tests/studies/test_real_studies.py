"""Real searches on a real simulator, through the commands."""

import json
from pathlib import Path

import pytest
import typer
from model_server import ModelServer
from tiny import BROKEN, TINY, scripted, search, served
from typer.testing import CliRunner

from rewardsmith import api
from rewardsmith.cli import commands
from rewardsmith.studies import analysis
from rewardsmith.tracking.connection import connect

pytestmark = pytest.mark.slow

app = typer.Typer()
for function in (commands.climb, commands.compare):
    app.command()(function)


@pytest.fixture(autouse=True)
def _few_random_rewards(monkeypatch):
    monkeypatch.setattr(analysis, "RANDOM_REWARDS", 4)


def command(*words, **values):
    assignments = [f"-S{key}={json.dumps(v) if isinstance(v, bool) else v}" for key, v in (TINY | values).items()]
    return json.loads(CliRunner().invoke(app, [*words, "--json", *assignments], catch_exceptions=False).stdout)


def test_a_climb_is_mirrored_once_and_its_preset_runs(project):
    words, values = ("climb", "--trials", "2", "--out", "a climb"), {"seed": 0, "held_out.tasks": []}
    values |= {"search.rounds": 1, "space": "{train.checkpoint: [last, peak_reward]}"}
    assert command(*words, "--dry-run", **values)["searches"] == 4 and not Path("a climb").exists()
    result = command(*words, **values)
    assert result == json.loads(Path("a climb/summary.json").read_text()) == command(*words, **values)
    assert len(result["trials"]) == 2 and 0.5 < result["distances"][0]["random_epic"] < 0.9
    assert search("again", method="a climb/best.yaml", search__rounds=1).winner

    with connect() as connection:
        runs = connection.client.search_runs([connection.experiment_id])

    def beneath(parent):
        return [run.info for run in runs if run.data.tags.get("mlflow.parentRunId") == parent]

    [root] = beneath(None)
    [description] = (run.data.tags["mlflow.note.content"] for run in runs if run.info.run_id == root.run_id)
    assert description.startswith(result["findings"][0])
    trials = [run for run in beneath(root.run_id) if run.run_name.startswith("trial")]
    assert [len(beneath(trial.run_id)) for trial in trials] == [1, 1]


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
    assert "selection score against tokens" in Path("runs/compare/index.html").read_text()
    assert not Path("mlflow.db").exists()


def test_a_search_that_a_cap_stops_in_its_first_round_is_a_failed_one(project):
    values = {"method": "card", "seed": 0, "caps.env_steps": 600, "search.rounds": 1, "match_budgets": False}
    values = {key: value for key, value in (TINY | values).items() if key != "search.candidates"}
    result = api.compare("out", None, values, track=False)
    assert {row["arm"]: row["failed"] for row in result.means} == {"best-of-n": 1, "card": 0}
    assert any("cut short by caps.env_steps" in note for note in result.notes)
