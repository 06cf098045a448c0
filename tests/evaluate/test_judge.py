"""The judge and preference fitness, with real frames sent to a scripted server that looks at them."""

import base64
import io
from collections import Counter

import numpy as np
import pytest
from model_server import ModelServer, images_of, text_of
from painted import PaintedTask
from PIL import Image

from rewardsmith.config.model_settings import JudgeSettings, RequestSettings
from rewardsmith.config.settings import EvaluateSettings
from rewardsmith.errors import SetupError, WaitingForReplies
from rewardsmith.evaluate.evaluator import Round
from rewardsmith.evaluate.preferences import PreferenceFitness
from rewardsmith.methods.rda.subtasks import SubtaskJudge
from rewardsmith.models.connect import connect
from rewardsmith.records.evaluation import Benchmark, Evaluation, SubtaskScore, Supervision, TrainedCandidate
from rewardsmith.records.state import EvaluatedCandidate, SearchState
from rewardsmith.records.training import Curves
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.describe import describe

SUBTASKS = ("Start rising.", "Get bright.")


def levels(body):
    pictures = (Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in images_of(body))
    return [round(np.mean(picture)) for picture in pictures]


def brighter(body):
    a, b = np.reshape(levels(body), (2, -1))[:, -1]
    return f"A ends at {a} and B at {b}.\nBetter: {'A' if a > b else 'B'}"


def again(body):
    return "could not be read" in text_of(body)


class Bench:
    def __init__(self, task, folder, server):
        self.task, self.folder, self.server, self.store = task, folder, server, Store(folder / "cache")

    def judge(self, respond=None, **options):
        self.server.respond = respond
        settings = JudgeSettings(**{"name": "scripted", "base_url": self.server.url, "frames": 2} | options)
        model = connect(settings, RequestSettings(folder=str(self.folder / "exchange")), self.store)
        return SubtaskJudge(model, settings, describe(self.task.name, self.store), self.store, seed=0)

    def candidate(self, rise, **more):
        episodes = self.store.put_episodes([self.task.episode(rise, seed) for seed in (0, 10, 20)])
        return TrainedCandidate(id=f"rise{rise}", code=f"# $code {rise}", curves=Curves(), episodes=episodes, **more)

    def compare(self, judge, *rises):
        first, second = map(self.candidate, rises)
        return judge.compare([(first.id, second.id)], {e.id: e.episodes for e in (first, second)})[0]

    def rate(self, rises, respond=brighter, ranking="bradley_terry", **round):
        round = {"state": SearchState(), "judge": self.judge(respond)} | round
        evaluator = PreferenceFitness(EvaluateSettings(ranking=ranking))
        return evaluator.rate(Round([self.candidate(rise) for rise in rises], **round))

    def state(self, ratings):
        members = {
            id: EvaluatedCandidate(
                id=id,
                round=1,
                slot=0,
                evaluation=Evaluation(fitness=f, episodes=self.candidate(int(id[4:])).episodes),
            )
            for id, f in ratings.fitness.items()
        }
        return SearchState(round=1, members=members, preferences=tuple(ratings.preferences))


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return PaintedTask(tmp_path_factory.mktemp("task"))


@pytest.fixture
def runner(task, tmp_path):
    with ModelServer(None) as server:
        yield Bench(task, tmp_path, server)


def order(ratings):
    return sorted(ratings.fitness, key=lambda id: ratings.fitness[id].value)


def test_the_goal_is_split_from_its_words_its_fields_and_one_frame(runner):
    judge = runner.judge(lambda body: "Sure:\n1. Start rising.\n2. Get bright.")
    assert judge.split_goal() == SUBTASKS
    [body] = runner.server.requests
    assert "Make it bright." in text_of(body) and "level: brightness" in text_of(body)
    assert len(images_of(body)) == 1


def test_an_unreadable_split_falls_back_on_the_goal(runner):
    judge = runner.judge(lambda body: "A grey square.")
    assert judge.split_goal() == ("Make it bright.",)
    assert len(judge.calls) == 2


def test_scores_are_means_over_rollouts_and_repeats(runner):
    def respond(body):
        return f"1: 1 - rises\n2: {levels(body)[-1] / 200} - ends at {levels(body)[-1]}"

    judge = runner.judge(respond, scale="continuous", repeats=2)
    scores = judge.score_subtasks([runner.candidate(1), runner.candidate(8)], SUBTASKS)
    assert [(s.score, s.reason) for s in scores["rise1"]] == [(1, "rises"), (0.125, "ends at 20")]
    assert scores["rise8"][1].score == pytest.approx(0.825)
    assert len(runner.server.requests) == len(judge.calls) == 8
    assert sum("# $code 8" in text_of(body) for body in runner.server.requests) == 4


def test_the_three_point_scale_holds_whatever_is_answered(runner):
    scores = runner.judge(lambda body: "1: 0.9\n2: 0.4").score_subtasks([runner.candidate(1)], SUBTASKS)
    assert [score.score for score in scores["rise1"]] == [1, 0.5]


def test_an_unreadable_score_is_asked_again_and_then_missing(runner, caplog):
    judge = runner.judge(lambda body: "2: 0.5" if again(body) else "1: 1", rollouts=1)
    scores = judge.score_subtasks([runner.candidate(1)], (*SUBTASKS, "Stay."))
    assert [score.score for score in scores["rise1"]] == [1, 0.5, None]
    assert len(judge.calls) == 2
    assert "counts as missing" in caplog.text


def test_only_the_frames_sent_are_rendered_and_none_twice(runner):
    judge = runner.judge(lambda body: "It rises.", frames=3)
    runner.task.drawn()
    assert judge.review(runner.candidate(4).episodes) == "It rises."
    assert [level for _, level, _ in runner.task.drawn()] == levels(runner.server.requests[0]) == [0, 40, 80]
    runner.compare(runner.judge(brighter, frames=3), 4, 5)
    assert [level for _, level, _ in runner.task.drawn()] == [50, 100]


@pytest.mark.parametrize("states", [False, True])
def test_states_are_shown_if_chosen(runner, states):
    runner.judge(lambda body: "Fine.", states=states).review(runner.candidate(3).episodes)
    assert ("frame 2: level=60" in text_of(runner.server.requests[0])) == states


def test_the_task_score_changes_no_question(runner):
    asked = []
    for scores in ((1, 0, 0), (0, 0, 1)):
        judge = runner.judge(lambda body: "1: 1\n2: 1", states=True)
        candidate = runner.candidate(7, supervision=Supervision(benchmark=Benchmark(scores=scores), curve=scores))
        judge.score_subtasks([candidate], SUBTASKS)
        judge.review(candidate.episodes)
        asked.append(judge.calls)
    assert asked[0] == asked[1]


def test_a_revision_sees_the_reasons_and_changes_one_subtask(runner):
    scores = [SubtaskScore(subtask=SUBTASKS[0], score=0.5, reason="too vague")]
    judge = runner.judge(lambda body: "Replace 1: Pass 50.")
    assert judge.revise_subtasks(SUBTASKS, scores) == ("Pass 50.", SUBTASKS[1])
    assert "too vague" in text_of(runner.server.requests[0])
    assert runner.judge(lambda body: "Hm.", name="other").revise_subtasks(SUBTASKS, scores) == SUBTASKS


def test_an_empty_review_is_missing(runner):
    assert runner.judge(lambda body: "<think>hm</think>").review(runner.candidate(1).episodes) is None


@pytest.mark.parametrize(
    ("respond", "share"),
    [
        (brighter, 0),
        (lambda body: "Better: A", 0.5),
        (lambda body: brighter(body) if again(body) else "Hm.", 0),
        (lambda body: "Better: A" if levels(body)[1] == 20 else "Hm.", None),
    ],
)
def test_a_pair_is_judged_in_both_orders(runner, respond, share):
    assert runner.compare(runner.judge(respond), 1, 2).share == share
    assert {tuple(levels(body)) for body in runner.server.requests} == {(0, 20, 0, 40), (0, 40, 0, 20)}


def test_a_person_is_asked_once(runner):
    judge = runner.judge(name="human")
    assert judge.split_goal() == ("Make it bright.",)
    with pytest.raises(WaitingForReplies):
        runner.compare(judge, 1, 2)
    [page] = (runner.folder / "exchange").glob("*.html")
    page.with_suffix(".reply.txt").write_bytes(b"\xef\xbb\xbfb, because it is brighter\r\n")
    preference = runner.compare(runner.judge(name="human"), 1, 2)
    assert (preference.share, preference.reason) == (0, "b, because it is brighter")


@pytest.mark.parametrize("ranking", ["bradley_terry", "elo"])
def test_fitness_follows_the_judge_whose_reasons_become_feedback(runner, ranking):
    ratings = runner.rate([2, 3, 1], ranking=ranking)
    assert order(ratings) == ["rise1", "rise2", "rise3"]
    assert len(ratings.preferences) == 3
    assert "Won as episode B. A ends at 40 and B at 60." in ratings.feedback["rise3"]


def test_rounds_are_linked_through_the_best_earlier_member_only_if_asked(runner):
    first = runner.rate([3, 4])
    linked = runner.rate([5, 6], state=runner.state(first), across_rounds=True)
    assert order(linked) == ["rise3", "rise4", "rise5", "rise6"]
    assert {p.second for p in linked.preferences} == {"rise6", "rise4"}
    assert order(runner.rate([5, 6], state=runner.state(first))) == ["rise5", "rise6"]


@pytest.mark.parametrize(("ranking", "middle"), [("bradley_terry", 0), ("elo", 0.5)])
def test_a_lone_candidate_has_a_fitness_and_no_candidate_is_no_fault(runner, ranking, middle):
    assert runner.rate([1], ranking=ranking).fitness["rise1"].value == middle
    assert runner.rate([], ranking=ranking).fitness == {}
    assert runner.server.requests == []


def test_an_candidate_with_no_readable_verdict_has_no_fitness(runner):
    ratings = runner.rate([1, 2, 3], lambda body: "Hm." if 60 in levels(body) else brighter(body))
    assert order(ratings) == ["rise1", "rise2"]


def test_a_big_round_gives_everyone_six_games(runner):
    ratings = runner.rate(range(1, 11))
    assert list(Counter(id for p in ratings.preferences for id in (p.first, p.second)).values()) == [6] * 10
    assert (order(ratings)[0], order(ratings)[-1]) == ("rise1", "rise10")


def test_without_frames_the_judge_stops_before_any_call(tmp_path):
    with ModelServer(None) as server, pytest.raises(SetupError, match="needs frames"):
        Bench(PaintedTask(tmp_path, frame="None"), tmp_path, server).judge()
    assert server.requests == []
