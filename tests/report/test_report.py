import base64
import json
from dataclasses import replace
from html.parser import HTMLParser
from typing import get_args

import numpy as np
import pytest
from finished_search import CAST, MARKUP, ODD_NAMES, add_audit, add_physics, build, confirmed, crowd

from rewardsmith.config.resolve import resolve
from rewardsmith.errors import InputError, SetupError
from rewardsmith.records.audit import GAMING, Kind, Unchecked
from rewardsmith.records.evaluation import Evaluation, Fitness
from rewardsmith.records.summary import Cost
from rewardsmith.report import audit_wording, decisions, epic_plots, figures, listings, plots, wording
from rewardsmith.report.plots import write_audit_plot
from rewardsmith.report.views import read_search
from rewardsmith.report.write import write_report
from rewardsmith.search.setup.preflight import fitted
from rewardsmith.store.cache import Store
from rewardsmith.store.files import write_record, write_unless_edited
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.video import render


class Page(HTMLParser):
    def __init__(self, workspace):
        super().__init__()
        self.text, self.tags = "", []
        self.feed((workspace.reports / "index.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, *names):
        return [attributes[name] for _, attributes in self.tags for name in names if name in attributes]


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "cache")


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    workspace = build(folder / "a search", Store(folder / "cache"))
    write_report(workspace, Store(folder / "cache"))
    return workspace


def test_metrics_are_flat_numbers(reported):
    assert json.loads((reported.reports / "metrics.json").read_text()) == {
        "confirmed_mean": 0.9,
        "confirmed_low": 0.75,
        "confirmed_high": 0.97,
        "selection_score": 1.0,
        "reference_score": 0.8,
        "sparse_score": 0.0,
        "env_steps": 9000,
        "model_calls": 9,
        "tokens": 294,
    }


def test_curves_are_means_over_seeds(reported):
    lines = (reported.reports / "curves.csv").read_text().splitlines()
    assert lines == ["env_steps,winner,reference,sparse", "1000,0,0,0", "2000,0.45,0.35,0", "3000,0.9,0.7,0"]


def test_the_page_gives_each_candidate_its_reason(reported):
    text = Page(reported).text
    for expected in (
        "The reward teaches the task.",
        "0.75 to 0.97",
        "Won with the highest fitness, 0.90 against 0.40 for the next.",
        "Lost to r2c1 on fitness, 0.40 against 0.90",
        "syntax at line 3: r1c2 is at fault",
        "r2c3 is at fault",
        '-    return {"r1c1": -action[:, 0]}\n+    return {"r2c1": -action[:, 0]}',
        "Feedback on r1c1",
        f"r1c1 stops short {MARKUP}",
        "repair reply for r1c2",
        "judge reply for round 2",
        "-0.0004",
        "search.rounds",
        "Not audited.",
        "Its score is the share of test episodes that succeed at some step.",
        "Here it is the highest score that the candidate reached during training.",
        "EPIC distance from the reference reward is 0.30",
    ):
        assert expected in text
    assert "search.candidates" not in text


def test_model_written_text_stays_text(reported):
    page = Page(reported)
    assert not {"script", "img"} & {tag for tag, _ in page.tags}
    assert MARKUP in page.text
    # Once in each of three candidates' tables, and once in the plot's legend.
    assert [page.text.count(name) for name in ODD_NAMES] == [4] * len(ODD_NAMES)


def test_the_page_needs_nothing_outside_itself(reported):
    page = Page(reported)
    links = {link for link in page.values("src", "href", "xlink:href") if not link.startswith("data:")}
    assert {f"#{id}" for id in CAST} <= links <= {f"#{id}" for id in page.values("id")}
    assert not page.values("target")


@pytest.mark.slow
def test_equal_searches_have_equal_pages(reported, tmp_path, store):
    import matplotlib

    again = build(tmp_path / "elsewhere", store)
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True}):
        write_report(again, store)
    assert (again.reports / "index.html").read_bytes() == (reported.reports / "index.html").read_bytes()


def test_a_search_without_a_winner_is_reported(tmp_path, store):
    workspace = build(tmp_path, store, {"r1c1": CAST["r1c2"]}, video=True)
    write_report(workspace, store)
    assert "No reward was found." in Page(workspace).text
    assert (tmp_path / "curves.csv").read_text() == "env_steps,winner,reference,sparse\n"
    assert json.loads((tmp_path / "metrics.json").read_text()).keys() == {
        "env_steps",
        "model_calls",
        "tokens",
    }


def test_a_task_without_a_measure_gets_no_score(tmp_path, store):
    workspace = build(tmp_path, store, measure=None)
    write_report(workspace, store)
    text = Page(workspace).text
    assert "chosen, but not measured" in text and "95% interval" not in text


@pytest.mark.slow
def test_the_median_episode_is_filmed_once_and_its_failure_is_told(tmp_path, store, monkeypatch):
    filmed = []
    monkeypatch.setattr(render, "video", lambda task, episode, original: filmed.append(episode.seed) or b"mp4")
    workspace = build(tmp_path, Store(tmp_path / "lost cache"), video=True)
    write_report(workspace, store)
    write_report(workspace, store)
    page = Page(workspace)
    assert filmed == [7]
    assert (workspace.winner_folder / "video.mp4").read_bytes() == b"mp4"
    assert page.values("src") == ["data:video/mp4;base64," + base64.b64encode(b"mp4").decode()]
    assert "It fails." in page.text


@pytest.mark.slow
def test_without_opengl_one_line_says_what_to_install(tmp_path, store, monkeypatch, caplog):
    def no_opengl(*args, **kwargs):
        raise SetupError("Install libosmesa6.")

    monkeypatch.setattr(render, "video", no_opengl)
    workspace = build(tmp_path, store, video=True)
    write_unless_edited(workspace.winner_folder / "video.mp4", b"an earlier winner")
    write_report(workspace, store)
    assert "Install libosmesa6." in Page(workspace).text and "Install libosmesa6." in caplog.text
    assert not (workspace.winner_folder / "video.mp4").exists()


@pytest.mark.parametrize(
    ("score", "tone", "words"),
    [
        (confirmed(0.95, 0.91, 1), "good", "beats the environment's own reward (0.80) and the sparse reward (0.00)"),
        (confirmed(0.9, 0.7, 1), "good", "own reward (0.80) could be luck. It clearly beats the sparse reward"),
        (confirmed(0.9, 0.3, 1), "mixed", "interval to start at 0.50, and it starts at 0.30"),
        (confirmed(1, 0.8, 1, seeds=1), "mixed", "thin evidence"),
        (confirmed(0.4, 0.3, 0.5), "mixed", "falls short of the environment's own"),
        (confirmed(0, 0, 0.1), "bad", "did not teach"),
        (confirmed(1, 0.9, 1, final_step=0.1), "good", "only 10% end in success"),
        (confirmed(0.998, 0.9, 1), "good", "99.80%"),
        (None, "bad", "broke when it was retrained"),
    ],
)
def test_the_verdict_follows_the_intervals(reported, score, tone, words):
    summary = reported.summary()
    winner = summary.winner.model_copy(update={"confirmed": score})
    outcome = wording.outcome(summary.model_copy(update={"winner": winner}))
    assert outcome.tone == tone and words in outcome.headline + outcome.detail


@pytest.mark.parametrize(
    ("score", "words"),
    [(0.35, "scores 0.35, and with only 2 seeds the reward's lead"), (0.95, "scores 0.95, and the reward 0.90.")],
)
def test_a_verdict_that_an_untrained_policy_decides_gives_its_score(reported, score, words):
    changes = {"untrained": {"random": confirmed(score, 0, 1)}, "no_better_than": ("random",)}
    verdict = wording.verdict(reported.summary().model_copy(update=changes))
    assert verdict.headline.endswith("better than acting at random.") and words in verdict.detail


@pytest.mark.parametrize(
    ("rival", "winners", "rivals"),
    [(0.9, "tied with 1 more", "goes to the earlier candidate"), (1.0, "not by the highest fitness", "picked r2c1")],
)
def test_a_winner_that_is_not_the_fittest_alone_is_not_called_so(tmp_path, store, rival, winners, rivals):
    search = read_search(build(tmp_path, store, CAST | {"r1c1": ((), "trained", None, rival)}))
    assert winners in decisions.selection_reason(search.winner, search)
    assert rivals in decisions.selection_reason(search.candidates["r1c1"], search)


def test_the_faulty_line_is_marked_after_leading_blank_lines():
    marked = listings.code("\n\nfirst\nsecond\n", 4).partition("<mark>")[2]
    assert "second" in marked and "first" not in marked


def test_a_runaway_reply_is_cut_and_says_so():
    assert listings.clip("x" * (listings.LONGEST_TEXT + 5)).endswith("[5 more characters are in the search's records]")


def test_a_figure_made_elsewhere_keeps_its_text():
    from matplotlib.figure import Figure

    figure = Figure()
    figure.add_subplot().set_title("$\\frac{$ <b>")
    assert "$\\frac{$ &lt;b&gt;" in figures.svg(figure)


@pytest.mark.parametrize(
    ("kinds", "tone", "gamed", "words"),
    [
        ((), "good", False, "The audit found no way to game the reward."),
        (("dead_component",), "good", False, "The audit of the reward has 1 finding. A component does nothing."),
        (("idle_pays", "dead_component"), "mixed", True, "The audit of the reward has 2 findings. Doing nothing"),
    ],
)
def test_a_reward_that_can_be_gamed_is_not_called_good(tmp_path, store, kinds, tone, gamed, words):
    workspace = build(tmp_path, store)
    audit = add_audit(workspace, *kinds)
    outcome, audited = wording.outcome(workspace.summary(), audit), audit_wording.audited(audit, can_terminate=False)
    assert (outcome.tone, "can be gamed" in outcome.headline) == (tone, gamed)
    assert f"{audited.headline} {audited.detail}".startswith(words) and "1 of its 6 checks could not" in audited.detail


def test_an_audit_that_broke_is_not_a_clean_one(tmp_path, store):
    workspace = build(tmp_path, store)
    audit = add_audit(workspace).model_copy(update={"complete": False})
    audited = audit_wording.audited(audit, can_terminate=False)
    assert wording.outcome(workspace.summary(), audit).tone == audited.tone == "mixed"
    assert "could not be completed" in audited.headline


def test_the_audit_the_physics_and_what_a_planner_says_are_shown_as_text(tmp_path, store):
    workspace = build(tmp_path, store)
    add_audit(workspace, "idle_pays")
    add_physics(workspace)
    trainings = workspace.trainings(1)
    details = {"note": f"Stopped early {MARKUP}", "inherited_share": 0.25, "probes": {"0.5": [0.125, None]}}
    results = trainings.results | {
        "r1c1": trainings.results["r1c1"].model_copy(
            update={"details": details, "env_steps": 900, "stop_reason": "dropped"}
        )
    }
    write_record(workspace.record_file("train", 1), trainings.model_copy(update={"results": results}))
    write_report(workspace, store)
    page = Page(workspace)
    for expected in (
        *(f"{words} {MARKUP}" for words in ("Evidence of idle_pays", "A warning", "Stopped early", "Unread")),
        f"idle {MARKUP}: earned 12.50",
        "Contact force: it has no physics",
        "Jerk3.75",
        "4,321",
        "0.73 0.63 to 0.83",
        "0.5 to 2",
        "drawn at random, with no model",
        "inherited share0.25",
        "stopped early",
        "probes: 0.5",
    ):
        assert expected in page.text
    assert "script" not in {tag for tag, _ in page.tags}


@pytest.mark.parametrize("measure", ["success", "score", None])
def test_the_audit_is_drawn_to_a_file(tmp_path, store, measure):
    audit = add_audit(build(tmp_path, store), "misaligned", measure=measure)
    write_audit_plot(audit, tmp_path / "plots" / "audit.SVG")
    drawn = (tmp_path / "plots" / "audit.SVG").read_text()
    assert {"success": "succeeded", "score": "the task's score", None: "search for exploits"}[measure] in drawn
    assert "in a finding" in drawn
    with pytest.raises(InputError, match=r"\.png"):
        write_audit_plot(audit, tmp_path / "audit.doc")


def test_the_map_keeps_distances_that_fit_in_a_plane():
    distances = np.array([[0, 0.3, 0.4, 0.5], [0.3, 0, 0.5, 0.4], [0.4, 0.5, 0, 0.3], [0.5, 0.4, 0.3, 0]])
    points = epic_plots.flatten(distances)
    assert np.linalg.norm(points[:, None] - points, axis=2) == pytest.approx(distances, abs=1e-5)


@pytest.mark.slow
def test_of_very_many_candidates_the_fittest_and_the_winners_ancestors_are_shown(tmp_path, store, monkeypatch):
    monkeypatch.setattr("rewardsmith.report.views.SHOW_ALL_UP_TO", 10)
    monkeypatch.setattr("rewardsmith.report.views.SHOWN_OF_MORE", 4)
    workspace = build(tmp_path, store, crowd(2, 8))
    write_report(workspace, store)
    page = Page(workspace)
    assert [about["id"] for tag, about in page.tags if tag == "article"] == ["r1c1", "r2c1", "r2c7", "r2c8"]
    assert "Only 4 of the 16 candidates" in page.text
    links = {link for link in page.values("href", "xlink:href") if link.startswith("#")}
    assert links <= {f"#{id}" for id in page.values("id")}


def test_a_search_that_stopped_early_shows_the_rounds_it_finished(tmp_path, store):
    workspace = build(tmp_path, store)
    plan = workspace.report_plan()
    longer = plan.settings.model_copy(update={"search": plan.settings.search.model_copy(update={"rounds": 5})})
    write_record(workspace.report_plan_file, plan.model_copy(update={"settings": longer}))
    write_record(workspace.summary_file, workspace.summary().model_copy(update={"settings": longer.decisive()}))
    assert list(read_search(workspace).candidates) == list(CAST)
    assert "after 2 of 5 rounds because one had already solved the task" in wording.rounds_run(workspace.summary())


def with_training(workspace, id, **changes):
    record = workspace.trainings(round := int(id[1]))
    results = record.results | {id: record.results[id].model_copy(update=changes)}
    write_record(workspace.record_file("train", round), record.model_copy(update={"results": results}))
    return read_search(workspace)


def test_a_loss_gives_both_fitnesses_and_says_where_the_trainings_differ(tmp_path, store):
    search = with_training(build(tmp_path, store), "r1c1", env_steps=2000, stop_reason="dropped")
    assert search.candidates["r1c1"].status == "stopped"
    assert decisions.selection_reason(search.candidates["r1c1"], search) == (
        "Lost to r2c1 on fitness, 0.40 against 0.90, after 2,000 steps against 3,000."
    )


def test_a_tiebreak_names_its_measure_with_figures_that_differ(tmp_path, store):
    search = read_search(build(tmp_path, store))
    for id, tiebreak in (("r1c1", 1.55121), ("r2c1", 1.55124)):
        view, fitness = search.candidates[id], Fitness(value=0.9, tiebreak=tiebreak, tiebreak_name="learning speed")
        search.candidates[id] = replace(view, member=view.member.with_evaluation(fitness=fitness))
    assert decisions.selection_reason(search.candidates["r1c1"], search).endswith(
        "1.55121 against 1.55124. That is learning speed."
    )


def changed(search, id, settings=(), **member):
    """The search with other settings, and other fields in one candidate's record."""
    view = search.candidates[id]
    candidates = search.candidates | {id: replace(view, member=view.member.model_copy(update=member))}
    summary = search.summary.model_copy(update={"settings": search.summary.settings | dict(settings)})
    return replace(search, summary=summary, candidates=candidates)


@pytest.mark.parametrize(
    ("evaluator", "words"),
    [("task", "faster learner: r2c1 solved the task after 3,000 steps"), ("task_mean", "1.00 against 2.00. That is x")],
)
def test_learning_speed_is_named_only_where_it_breaks_ties(tmp_path, store, evaluator, words):
    search = with_training(build(tmp_path, store), "r2c1", stop_reason="solved")
    for id, tiebreak in (("r1c1", 1), ("r2c1", 2)):
        evaluation = Evaluation(fitness=Fitness(value=0.9, tiebreak=tiebreak, tiebreak_name="x"))
        search = changed(search, id, {"evaluate.fitness": evaluator}, evaluation=evaluation)
    assert words in decisions.selection_reason(search.candidates["r1c1"], search)


def test_in_tuning_a_steered_candidate_is_no_rival_however_fit(tmp_path, store):
    cast = CAST | {"r1c1": ((), "trained", None, 1.0), "r1c3": ((), "trained", None, 0.2)}
    search = read_search(build(tmp_path, store, cast))
    search = changed(search, "r1c1", {"select.strategy": "fixed_weights"}, steered_weights={"reach": 2})
    assert decisions.selection_reason(search.candidates["r1c1"], search).startswith("Could not win")
    assert decisions.selection_reason(search.winner, search).endswith("fixed weights, 0.90 against 0.20 for the next.")


def test_a_stopped_winner_and_a_fitness_over_several_seeds_are_explained(tmp_path, store):
    workspace = build(tmp_path, store)
    record = workspace.trainings(2)
    write_record(workspace.record_file("train", 2), record.model_copy(update={"repeats": (record.results,)}))
    search = with_training(workspace, "r2c1", stop_reason="dropped")
    assert decisions.selection_reason(search.winner, search).endswith("a stopped candidate can still win.")
    said = {id: decisions.seeds_behind_fitness(view, search.summary.settings) for id, view in search.candidates.items()}
    assert [id for id in said if said[id]] == ["r2c1"] and "the mean over 2 trainings" in said["r2c1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "task", ["minigrid/door-key-5x5", "mujoco/inverted-pendulum", "gridworld/hungry-thirsty", "limits/hopper"]
)
def test_only_settings_that_the_user_changed_are_listed(project, reported, task):
    def listed(values):
        info = describe(task, Store.default())
        settings, _ = fitted(resolve({"task": task} | values), info, Store.default())
        summary = reported.summary().model_copy(update={"settings": settings.decisive(), "measure": info.measure})
        return [key for key, _, _ in wording.changed_settings(summary, info)]

    assert listed({}) == ["task"]
    assert listed({"search.candidates": 2}) == ["task", "search.candidates"]
    assert "train.steps" in listed({"train.steps": 5000})


def test_each_check_of_the_audit_passed_failed_or_was_not_tested(tmp_path, store):
    audit = add_audit(build(tmp_path, store), "idle_pays")
    reasons = {"cycle_pays": "it breaks", "whether `grip` is dead": "it is 0", "the search for exploits": "no steps"}
    audit = audit.model_copy(update={"unchecked": [Unchecked(what=what, why=why) for what, why in reasons.items()]})
    checks = dict(zip(audit_wording.FINDINGS, audit_wording.checks(audit, can_terminate=False), strict=True))
    assert [checks[kind].result for kind in GAMING[:4]] == ["failed", "not tested", "not tested", "passed"]
    assert checks["cycle_pays"].why == "it breaks" and checks.keys() == set(get_args(Kind))
    assert checks["dead_component"].why == "for `grip`, it is 0"
    assert [each.why for each in audit_wording.other_unchecked(audit)] == ["no steps"]
    assert audit_wording.audited(audit, can_terminate=False).detail.endswith(
        "3 of its 6 checks could not be made. "
        "It made only its fixed checks, and had too few steps for a further search for exploits."
    )
    broken = audit.model_copy(update={"complete": False, "findings": ()})
    assert {check.result for check in audit_wording.checks(broken, can_terminate=True)} == {"not tested"}


def test_the_cost_is_one_total_with_its_parts_and_no_tokens_without_a_model(tmp_path, store):
    workspace = build(tmp_path, store, cost=Cost(env_steps=9600, evaluation_steps=500, confirmation_steps=10_000))
    add_audit(workspace)
    assert list(wording.costs(read_search(workspace)).values()) == [9000, 600, 500, 5679, 4321]
    write_report(workspace, store)
    cost = Page(workspace).text.partition("as if it had been done again")[2].partition("Settings that")[0]
    assert "Simulator steps in all20,100" in cost and "Tokens" not in cost and "Model calls" not in cost


def test_siblings_stand_under_their_parent_and_a_line_passes_between_marks(tmp_path, store):
    parents = {"r1c1": (), "r1c2": (), "r2c1": ("r1c2",), "r2c2": ("r1c1",), "r3c1": ("r1c1",)}
    tree = plots.family_tree(
        read_search(build(tmp_path, store, {id: (of, "trained", None, 0.5) for id, of in parents.items()}))
    )
    assert [tree.places[id][0] for id in ("r2c2", "r2c1")] == [tree.places[id][0] for id in ("r1c1", "r1c2")]
    passes_at = float(tree.lines["r1c1", "r3c1"].split("C")[1].split()[-2])
    assert all(abs(passes_at - tree.places[id][0]) > 25 for id in ("r2c1", "r2c2"))
