"""Every preset runs two rounds on a real simulator, and shows its mechanism there."""

import random

import pytest
from model_server import ModelServer, images_of, text_of
from tiny import JUDGE, files, judged, prompts, reward, scripted, search, served

from rewardsmith.config.methods import preset_names
from rewardsmith.config.resolve import combine
from rewardsmith.errors import WaitingForReplies
from rewardsmith.methods.diagnostic.diagnosis import TAXONOMY
from rewardsmith.methods.roska import blend
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.search.setup.preflight import estimate
from rewardsmith.search.stages import evaluate, train
from rewardsmith.store.cache import read_arrays

# These need continuous actions, a MuJoCo model, a table of states or a given reward, and have tests of their own.
ELSEWHERE = ("dreureka", "l2r", "lares", "optimal-reward-search", "tune")
PRESETS = [name for name in preset_names() if name not in ELSEWHERE]
UNSUPERVISED = [name for name in PRESETS if not combine({"method": name}).supervised]


@pytest.fixture(scope="module")
def _server():
    # One address for all, so that equal requests come from the cache.
    with ModelServer(scripted) as server:
        yield server


@pytest.fixture
def preset(project, _server, monkeypatch):
    monkeypatch.setattr(blend, "FIRST_SHARES", (0.0, 1.0))
    monkeypatch.setattr(blend, "PROBES", 3)

    def run(method, out="out", **more):
        shape = {"search.candidates": min(2, combine({"method": method}).search.candidates)}
        return search(out, served(_server), judged(_server), shape, method=method, **more)

    return run


def all_calls(out):
    records = [read(round) for round in (1, 2) for read in (files(out).proposals, files(out).verdicts)]
    holders = [*records, *(c for record in records for c in record.candidates), *map(files(out).evaluations, (1, 2))]
    return [call for holder in holders for call in holder.calls]


@pytest.mark.slow
@pytest.mark.parametrize("method", PRESETS)
def test_two_rounds_with_a_model(preset, method):
    summary = preset(method)
    assert {candidate.round for candidate in summary.candidates} == {1, 2}
    assert {candidate.status for candidate in summary.candidates} <= {"trained", "screened"}
    assert summary.winner.confirmed is not None
    assert summary.cost.model_calls >= 2
    assert any(candidate.parents for candidate in summary.candidates) == (method != "best-of-n")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["revolve", "card", "rf-agent", "r-star", "limen", "diagnostic", "era-u"])
def test_two_rounds_with_the_grammar(project, _server, method):
    summary = search("out", judged(_server), {"generate.safety": True}, method=method)
    assert {candidate.status for candidate in summary.candidates} <= {"trained", "screened"}
    assert (summary.model, summary.cost.model_calls > 0) == (None, method == "era-u")
    assert "No effect, because the grammar reads no prompt: generate.safety." in summary.notes


@pytest.mark.slow
@pytest.mark.parametrize("method", [*UNSUPERVISED, "era-s"])
def test_scrambling_the_benchmark_changes_no_unsupervised_prompt_or_choice(preset, monkeypatch, method):
    honest = preset(method, "honest")
    rng, score_all, train_all = random.Random(0), evaluate.score_all, train.train_all

    def noise(count):
        return tuple(rng.random() for _ in range(count))

    def scrambled_scores(*arguments):
        return {
            id: played.model_copy(update={"benchmark": Benchmark(scores=noise(2), final=(1.0, 0.0))})
            for id, played in score_all(*arguments).items()
        }

    def scrambled_curves(*arguments):
        done = train_all(*arguments)
        results = {
            id: t.result.model_copy(update={"task_curve": noise(len(t.result.task_curve))}) for id, t in done.items()
        }
        return {id: timed.model_copy(update={"result": results[id]}) for id, timed in done.items()}

    monkeypatch.setattr(evaluate, "score_all", scrambled_scores)
    monkeypatch.setattr(train, "train_all", scrambled_curves)
    scrambled = preset(method, "scrambled")
    assert honest.candidates[0].benchmark_score != scrambled.candidates[0].benchmark_score
    unchanged = all_calls("honest") == all_calls("scrambled"), files("honest").state(2) == files("scrambled").state(2)
    # era-s is the control: it shows that the scrambling would be noticed.
    assert unchanged == (method != "era-s",) * 2


def test_the_unsupervised_presets_are_the_expected_ones():
    assert {"era-u", "rda", "gran-turismo", "revolve-human", "text2reward"} <= set(UNSUPERVISED)


@pytest.mark.slow
def test_the_judges_reasons_and_revised_subtasks_reach_the_next_prompt(preset):
    summary = preset("rda")
    parent = files().state(1).members[summary.rounds[0].best]
    [*_, outcome] = prompts("out", 2)[0]
    assert parent.evaluation.subtasks[0].reason.startswith("reason-")
    assert parent.evaluation.subtasks[0].reason in outcome
    assert "2. Walk through the door." in outcome
    assert "success rate" not in outcome
    assert files().trainings(2).jobs["r2c1"].start_policy == parent.policy


@pytest.mark.slow
def test_rewards_filtered_by_alignment_never_train(preset, no_distances):
    summary = preset("gran-turismo", search__candidates=4)
    assert [c.status for c in summary.candidates[:4]] == ["trained", "trained", "screened", "screened"]
    assert sorted(c.status for c in summary.candidates[4:]) == ["screened", "screened", "trained", "trained"]
    assert all(c.env_steps == 0 for c in summary.candidates if c.status == "screened")
    assert "review-" in prompts("out", 2)[0][-1]


@pytest.mark.slow
def test_a_reward_that_prefers_failure_is_not_trained_but_heads_the_chain(project, no_distances):
    head = "def reward(s, a, n):\n    return "
    (project / "good.py").write_text(
        head + "n.has_key - s.has_key + n.door_unlocked - s.door_unlocked + n.at_goal - 0.01"
    )
    (project / "hopeless.py").write_text(head + "-n.has_key")
    with ModelServer(lambda body: head + "-n.at_goal") as server:
        settings = {"method": "card", "search.rounds": 3, "search.start_from": ["good.py", "hopeless.py"]}
        summary = search("out", served(server), settings, train__steps=10_000, report__steps=512, evaluate__episodes=5)
    assert [(c.status, c.env_steps) for c in summary.candidates[2:]] == [("screened", 0)] * 4
    assert summary.candidates[-1].parents == ("r2c1",)
    assert summary.winner.id == "r1c1"
    last = text_of(server.requests[-1])
    assert "The episode that earned most" in last
    assert "was not trained on" in last


@pytest.mark.slow
def test_splices_cost_no_call(preset, no_distances):
    summary = preset("r-star", search__candidates=4)
    [spliced] = [c for c in files().proposals(2).candidates if c.origin == "splice"]
    assert not spliced.calls
    assert spliced.reply.count('"near_') + spliced.reply.count("'near_") == 2
    assert summary.cost.model_calls == 4 + 3 + 5


@pytest.mark.slow
def test_the_policy_sees_what_the_candidate_defines(preset):
    summary = preset("limen")
    arrays, about = read_arrays(files().reports / summary.winner.policy_file)
    assert about["own_observation"]
    assert arrays["actor.0.weight"].shape[0] == 4


@pytest.mark.slow
def test_few_shot_shows_another_tasks_reward(preset):
    preset("text2reward", "zero")
    preset("text2reward-few-shot", "few")
    assert ["a reward for another task" in prompts(out, 1)[0][1] for out in ("zero", "few")] == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize(("method", "named"), [("diagnostic-metrics", 0), ("diagnostic", 1), ("diagnostic-static", 3)])
def test_the_diagnostic_controls_differ_in_the_faults_named(project, no_distances, method, named):
    dead = reward(5).replace("return {", "return {'never': 1.0 * (next_state.has_key > 2), ")
    with ModelServer(lambda body: dead) as server:
        summary = search("out", served(server), method=method, search__candidates=1, train__steps=1500)
    [[*_, outcome]] = prompts("out", 2)
    assert "never: non-zero on 0.0%" in outcome
    assert sum(text in outcome for text in TAXONOMY.values()) == named
    assert (summary.candidates[0].env_steps, files().confirmation().rewards["winner"][0].result.env_steps) == (
        500,
        1500,
    )


@pytest.mark.slow
def test_a_person_can_be_the_judge(lone_project, no_distances):
    settings = JUDGE | {"judge.name": "human", "method": "revolve-human", "search.rounds": 1}
    with pytest.raises(WaitingForReplies):
        search("out", settings)
    [page] = (lone_project / "exchange").glob("*.html")
    page.with_name(page.name.split(".")[0] + ".reply.txt").write_text("Better: B")
    assert sorted(candidate.fitness for candidate in search("out", settings).candidates) == [0, 1]


@pytest.mark.parametrize(("name", "repeated"), [("human", False), ("Human", False), ("a-model", True)])
def test_the_estimate_asks_a_person_each_question_once(name, repeated):
    once, thrice = (estimate(combine({"method": "era-u", "judge.name": name, "judge.repeats": n})) for n in (1, 3))
    assert (thrice.model_calls > once.model_calls) == repeated


@pytest.mark.slow
def test_the_judge_is_sent_frames(preset, _server):
    preset("era-u")
    graded = [body for body in _server.requests if "Grade the episode" in text_of(body)]
    assert {len(images_of(body)) for body in graded} == {2}
