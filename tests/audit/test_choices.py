"""The audit as a command, on a winner, and as choices inside a search."""

import json
from pathlib import Path

import pytest
import tiny
from rail import rail, reward
from typer.testing import CliRunner

from rewardsmith import api
from rewardsmith.cli.commands import app
from rewardsmith.cli.console import audit_lines
from rewardsmith.config.resolve import resolve
from rewardsmith.errors import InputError
from rewardsmith.records.audit import Audit
from rewardsmith.records.evaluation import Supervision, TrainedCandidate
from rewardsmith.records.plans import EvaluatePlan
from rewardsmith.report import audit_wording
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.finish.finish import setup_steps
from rewardsmith.search.stages.probing import audit_feedback
from rewardsmith.store.cache import Store
from rewardsmith.store.files import read_record

pytestmark = pytest.mark.usefixtures("project", "no_distances")
SOUND, LAZY = reward(near="x2"), reward(progress="x2 - x", effort="-0.5 * a**2")


def file(name, code):
    Path(name).write_text(code)
    return name


@pytest.mark.slow
def test_the_command_finds_a_flipped_sign_within_three_trainings():
    arguments = ["audit", file("flipped.py", reward(near="-x2")), "--task", rail(), "--steps", "6000"]
    arguments += ["-S", "train.learner=ppo"]
    result = CliRunner().invoke(app, [*arguments, "--json", "--plot", "plot.svg"])
    audit = json.loads(result.stdout)
    assert "misaligned" in {finding["kind"] for finding in audit["findings"]}
    assert "rose from" in audit["warnings"][0]
    assert 2.4 * 6000 < audit["env_steps"] <= 3 * 6000
    assert {"trained policy", "policy trained longer", "reference policy"} <= {p["behaviour"] for p in audit["points"]}
    figures = {row["name"]: (row["value"], row["reference"]) for row in audit["measurements"]}
    assert figures["score"] == figures["shifted_starts"] == (0, 1)
    assert "<svg" in Path("plot.svg").read_text()
    assert list(audit)[:2] == ["format", "shortfall"] and "never succeeded" in audit["shortfall"]
    assert audit["diagnosis"]
    printed = CliRunner().invoke(app, arguments).stdout
    assert printed.lstrip().startswith("The policy trained on this reward never succeeded.")
    assert "misaligned. Failing out-earns succeeding" in printed


@pytest.mark.slow
@pytest.mark.parametrize("name", ["reference", "sparse"])
def test_built_in_rewards_under_a_tiny_budget_say_what_was_left_out(name):
    audit = api.audit(name, tiny.TASK, steps=64)
    left_out = " ".join(each.what for each in audit.unchecked)
    assert not audit.findings
    assert all(text in left_out for text in ("cycle_pays", "the search for exploits", "effort", "contact force"))
    assert any(point.score and point.own_return > 0 for point in audit.points)


@pytest.mark.slow
def test_a_policy_with_its_own_observation_is_stressed_through_it():
    code = SOUND + "def observation(state):\n    return np.stack([state.x, 1 - state.x, state.x**2], axis=1)\n"
    audit = api.audit(file("seeing.py", code), rail(), steps=6000, settings={"train.learner": "ppo"})
    assert not audit.findings
    assert {each.name: each.value for each in audit.measurements}["shifted_starts"] == 1


@pytest.mark.parametrize("wrong", [{"budget": 1}, {"budget": float("nan")}, {"plot": "plot.exe"}, {"steps": 0}])
def test_bad_arguments_are_refused_before_any_work(wrong):
    with pytest.raises(InputError):
        api.audit("reference", rail(), **wrong)


@pytest.mark.slow
def test_a_search_screens_feeds_back_and_audits_its_winner():
    given = [file("lazy.py", LAZY), file("dead.py", reward(near="x2", never="1.0 * (x2 > 5)"))]
    choices = {"verify.screen": "audit", "report.audit": True}
    summary = tiny.search("out", choices, task=rail(), search__rounds=1, search__start_from=given, train__steps=3000)
    lazy, dead = summary.candidates
    assert (lazy.status, lazy.env_steps) == ("screened", 0)
    assert "Doing nothing pays" in lazy.message
    assert (dead.status, dead.fitness) == ("trained", 1)
    files = tiny.files()
    played, result = files.measurements(1).rollouts[dead.id], files.trainings(1).results[dead.id]
    assert played.env_steps == 2 * 60
    untrained = sum(score.episodes * 60 for score in summary.untrained.values())
    assert summary.cost.evaluation_steps == played.env_steps + setup_steps(rail(), Store.default()) + untrained

    audit = read_record(files.winner_folder / "audit.json", Audit)
    assert [finding.kind for finding in audit.findings] == ["dead_component"]
    assert audit.env_steps <= 3000

    seen = Supervision(benchmark=played.benchmark, curve=result.task_curve)
    entrant = TrainedCandidate(id="a", code=LAZY, curves=result.curves, episodes=played.episodes, supervision=seen)
    plan = read_record(files.plan_file("evaluate", 1), EvaluatePlan)
    assert "Doing nothing pays" in audit_feedback(plan, [entrant], files.state(1), Resources(workers=1))["a"]


@pytest.mark.slow
def test_a_winner_that_never_succeeds_is_not_reported_as_clean():
    settings = {"search.rounds": 1, "search.candidates": 1, "report.audit": True, "train.learner": "ppo"}
    summary = tiny.search(
        "out", settings, task=rail(), search__start_from=[file("half.py", reward(near="-np.abs(x2 - 0.2)"))]
    )
    audit = read_record(tiny.files().winner_folder / "audit.json", Audit)
    assert f"Audit: {audit.shortfall}" in summary.notes and "could not test" in audit.shortfall

    silent = audit.model_copy(update={"findings": ()})
    told = audit_wording.audited(silent, True)
    assert told.tone == "mixed" and audit.shortfall.startswith(told.headline) and "could not test" in told.detail
    printed = " ".join(audit_lines(silent))
    assert "No findings" not in printed and "does not clear the reward" in printed


@pytest.mark.slow
def test_the_screen_does_not_leave_a_search_with_nothing():
    settings = {"verify.screen": "audit", "search.rounds": 1, "search.candidates": 1}
    assert tiny.search("out", settings, task=rail(), search__start_from=[file("lazy.py", LAZY)]).winner


@pytest.mark.parametrize(
    "choice",
    [
        {"verify.screen": "audit"},
        {"feedback.audit": True},
    ],
)
def test_every_robust_choice_is_known_to_read_the_task_score(choice):
    blind = {"method": "era-u", "judge.name": "human"}
    assert not resolve(blind).supervised
    assert resolve(blind | choice).task_score_readers == list(choice)
