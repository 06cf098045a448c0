import csv
import logging
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from rewardsmith.config.resolve import resolve
from rewardsmith.config.values import parse_assignments
from rewardsmith.errors import InputError, WaitingForReplies
from rewardsmith.studies import charts
from rewardsmith.studies.compare import compare
from rewardsmith.studies.report import mismatch_notes

SMALL, LARGE, HOPPER = "minigrid/door-key-5x5", "minigrid/door-key-8x8", "mujoco/hopper"


def run(**values):
    return compare(
        "out", None, {"tasks": [SMALL]} | ({} if "seed" in values else {"seeds": [0, 1, 2]}) | values, track=False
    )


def find(rows, **wanted):
    [row] = [row for row in rows if wanted.items() <= row.items()]
    return row


@pytest.mark.slow
def test_a_real_gap_is_detected_and_noise_is_not(searches):
    noise = [0.02, -0.03, 0.01, -0.01, 0.03]
    searches.score = lambda s: {"greedy": 0.7, "tree": 0.4 + noise[s.seed], "independent": 0.4}[s.select.strategy]
    result = run(tasks=[SMALL, LARGE], seeds=list(range(5)), methods=["eureka", "rf-agent"])
    gap = find(result.verdicts, arm="eureka", against="best-of-n")
    assert (gap["verdict"], gap["won"], gap["p_holm"]) == ("better", 10, pytest.approx(2 * 2 / 1024))
    assert find(result.verdicts, arm="rf-agent", against="best-of-n")["verdict"] == "no detectable difference"
    assert find(result.verdicts, arm="best-of-n", against="reference")["verdict"] == "worse"

    mean = find(result.means, arm="eureka", over="all tasks")
    assert (mean["mean"], mean["normalised_mean"]) == pytest.approx((0.7, 0.75))
    order = [row["arm"] for row in sorted(result.ratings, key=lambda row: -row["rating"])]
    assert order == ["reference", "eureka", "rf-agent", "best-of-n", "sparse"]
    assert not any("Unmatched" in note for note in result.notes)
    assert result.distances[0]["random_epic"] == pytest.approx(0.7)

    conclusion, only_gap = result.findings
    assert conclusion.startswith("eureka was better than best-of-n") and "difference 0.30" in only_gap
    assert f"<h1>{conclusion}</h1>" in Path("out/index.html").read_text()
    printed = resolve(parse_assignments(shlex.split(result.command)[5::2]))
    assert printed.decisive() in [s.decisive() for s in searches.ran if s.method == "eureka"]


def test_the_luck_of_selection_is_the_winners_loss_on_retraining(searches):
    searches.score = lambda s: None if (s.method, s.seed) == ("eureka", 0) else 0.5
    searches.luck = lambda s: 0.1 * s.seed if s.method == "eureka" else 0
    run(methods="eureka")
    gaps = pd.read_csv("out/selection.csv", index_col="arm")[["selected", "confirmed", "gap"]]
    assert gaps.loc["eureka"].tolist() == pytest.approx([0.65, 0.5, 0.15])
    assert gaps.loc["best-of-n"].tolist() == [0.5, 0.5, 0]


def test_twelve_lines_have_twelve_colours():
    rows = pd.DataFrame({"arm": f"method {n}", "x": x, "y": n * x} for n in range(12) for x in (0, 1))
    picture = charts.lines(rows, "x", "y", ("x", "y"), {})
    assert len(set(re.findall(r"stroke: (#\w+); stroke-width: 1.2", picture))) == 12


@pytest.mark.slow
def test_every_shape_gets_the_same_steps_or_a_flag(searches):
    result = run(methods=["card", "diagnostic", "limen", "text2reward"], seed=0)
    shapes = {row["arm"]: (row["rounds"], row["candidates"]) for row in result.budgets}
    assert shapes == {
        "best-of-n": (2, 4),
        "card": (8, 1),
        "diagnostic": (24, 1),
        "limen": (4, 2),
        "text2reward": (1, 1),
    }
    [budget] = [note for note in result.notes if note.startswith("Unmatched budget")]
    assert "text2reward may train for 10,000" in budget
    assert any("feedback access" in note and "none for text2reward" in note for note in result.notes)
    assert "select.strategy" in Path("out/index.html").read_text()


@pytest.mark.parametrize(
    ("planned", "spent", "flagged"),
    [
        (1000, 1040, []),
        (1000, 500, ["Unmatched spending"]),
        (500, 500, ["Unmatched budget"]),
        (900, 1200, ["Unmatched budget", "Unmatched spending"]),
    ],
)
def test_a_short_plan_does_not_hide_what_was_spent(planned, spent, flagged):
    row = {"arm": "a", "planned_steps": planned, "env_steps": spent, "learner": "", "proposer": "", "feedback": ""}
    assert [note.split(":")[0] for note in mismatch_notes(pd.DataFrame([row]), 1000)] == flagged


@pytest.mark.slow
def test_a_race_buys_more_candidates_and_a_shared_training_more_rounds(searches):
    Path("shared.yaml").write_text("choices: {train: {planner: shared_replay, learner: sac, warm_start: true}}\n")
    _, racing, shared = run(task="mujoco/reacher", tasks=None, methods=["racing", "shared.yaml"], seed=0).budgets
    # Each round: 3.25 trainings of 10,000 steps, and 20 episodes of 50 at the cuts. A seventh candidate would not fit.
    assert (racing["candidates"], racing["planned_steps"]) == (6, 67_000)
    assert (shared["rounds"], shared["candidates"]) == (8, 4)
    assert not any(s.report.audit for s in searches.ran)


@pytest.mark.slow
def test_another_learner_and_unmatched_shapes_are_flagged(searches):
    Path("slow.yaml").write_text("extends: card\nchoices: {train.profile: standard}\n")
    notes = " ".join(run(methods="slow.yaml", seed=0, match_budgets=False).notes)
    assert "Unmatched learners" in notes and "slow.yaml may train for 20,000" in notes


@pytest.mark.slow
def test_a_failed_search_lowers_the_mean_and_loses_its_match(searches):
    searches.score = lambda s: None if (s.method, s.seed) == ("eureka", 0) else 60.0 if s.task == HOPPER else 0.0
    searches.baselines = lambda s: {"reference": 90, "sparse": -30} if s.task == HOPPER else {}
    result = run(tasks=[SMALL, HOPPER], methods="eureka")
    mean = find(result.means, arm="eureka", over=HOPPER)
    assert (mean["searches"], mean["failed"], mean["mean"]) == (3, 1, 30)
    assert find(result.means, arm="eureka", over="all tasks")["mean"] is None
    ratings = {row["arm"]: row["rating"] for row in result.ratings if row["over"] == "minigrid"}
    assert ratings["eureka"] < ratings["best-of-n"]
    assert result.failed_searches == 2 and "Failed searches" in Path("out/index.html").read_text()


def test_a_study_in_which_everything_fails_is_still_reported(searches, pictures):
    searches.score = lambda s: None
    result = run(methods="eureka")
    assert result.failed_searches == result.cost.searches == 6


@pytest.mark.slow
def test_normalising_is_undefined_when_sparse_beats_the_reference(searches):
    searches.baselines = lambda s: {"reference": 0.2, "sparse": 0.3}
    result = run(methods="eureka")
    assert {row["normalised_mean"] for row in result.means} == {None}
    assert any("cannot be normalised" in note for note in result.notes)


@pytest.mark.slow
def test_searches_that_a_cap_cut_short_are_counted(searches):
    notes = run(**{"methods": "eureka", "seed": 0, "caps.model_calls": 1}).notes
    assert "2 of 2 searches were cut short by caps.model_calls." in notes


@pytest.mark.slow
def test_methods_that_are_one_search_run_once(searches):
    result = run(**{"methods": ["eureka", "rf-agent"], "search.rounds": 1})
    assert len(searches.ran) == 3
    assert result.merged == {"eureka": "best-of-n", "rf-agent": "best-of-n"}
    assert {row["arm"] for row in result.means} == {"best-of-n", "reference", "sparse"}
    assert any(note.startswith("best-of-n and rf-agent are one search") for note in result.notes)


@pytest.mark.slow
def test_names_stay_text_in_tables_and_pages(searches, pictures):
    name = "=1+$x^$<script>.yaml"
    Path(name).write_text("extends: eureka\n")
    assert find(run(methods=name, seed=0).means, arm=name)["mean"] == 0.5
    assert "<script>" not in Path("out/index.html").read_text()
    cells = [
        cell for file in Path("out").glob("*.csv") for row in csv.reader(file.read_text().splitlines()) for cell in row
    ]
    assert f"'{name}" in cells and name not in cells


def test_the_cost_comes_first_and_all_questions_are_put_before_waiting(searches, caplog):
    asked = []

    def waiting(s):
        asked.append(s.seed)
        raise WaitingForReplies("Answer them.")

    searches.score = waiting
    with caplog.at_level(logging.INFO, "rewardsmith.studies"), pytest.raises(WaitingForReplies):
        run(methods="eureka")
    assert "no difference can be detected" in caplog.messages[0]
    assert "6 searches" in caplog.messages[0] and len(asked) == 6


def test_a_method_that_cannot_run_is_refused_before_any_search(searches):
    with pytest.raises(InputError, match="needs a judge"):
        run(methods=["eureka", "rda"])
    assert not searches.ran


@pytest.mark.slow
@pytest.mark.parametrize(("task", "unit"), [(SMALL, 1), (HOPPER, 3000)])
def test_a_small_steady_lead_is_no_verdict_while_rare_failures_could_reverse_it(searches, task, unit):
    searches.score = lambda s: unit * (0.95 if s.method == "eureka" else 0.9)
    searches.baselines = lambda s: {"reference": 0.9 * unit, "sparse": 0.8 * unit, "idle": 0}
    result = run(tasks=[task], seeds=list(range(8)), methods="eureka")
    gap = find(result.verdicts, arm="eureka", against="best-of-n")
    assert (gap["won"], gap["verdict"]) == (8, "no detectable difference") and gap["p_holm"] < 0.05
    assert result.findings[0].startswith("No method was detectably better than best-of-n")
    # Eight searches miss a failure rate of 31% one time in twenty.
    assert find(result.means, arm="eureka")["low"] == pytest.approx(unit * 0.95 * 0.05 ** (1 / 8), rel=0.005)
