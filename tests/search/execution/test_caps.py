import shutil
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_server import Fault, ModelServer, Reply
from tiny import BROKEN, TASK, TINY, files, reward, scripted, search, served

from rewardsmith import api
from rewardsmith.config.model_settings import CapSettings, JudgeSettings, ModelSettings
from rewardsmith.config.resolve import resolve
from rewardsmith.errors import InputError, NoWinner, SetupError
from rewardsmith.records.calls import Message, ModelCall, Request
from rewardsmith.records.training import TrainJob
from rewardsmith.search.execution.caps import CapReached, Meter, no_tighter
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.train.job import STEP_CAP, train

MODEL = ModelSettings(name="m", max_tokens=100)


class Counted:
    """Charges these tokens for each call, and notes the size of each wave."""

    def __init__(self, prompt=50, reply=10):
        self.usage, self.waves = {"prompt_tokens": prompt, "completion_tokens": reply}, []

    def ask(self, requests):
        self.waves.append(len(requests))
        return [ModelCall(request=request, model="m", reply=str(request.seed), **self.usage) for request in requests]


def requests(*seeds):
    """Each may cost 100 bytes + 100 for the template + 100 for the reply."""
    return [Request(purpose="propose", messages=(Message(role="user", text="é" * 50),), seed=seed) for seed in seeds]


def test_what_replies_leave_unused_makes_room_for_the_next_wave():
    meter, model = Meter(CapSettings(tokens=710)), Counted()
    assert [call.reply for call in meter.ask(model, MODEL, requests(*range(7)))] == list("0123456")
    assert model.waves == [1, 2, 1, 1, 1, 1]
    with pytest.raises(CapReached, match="tokens"):  # 420 are used, and 300 more would not fit
        meter.ask(model, MODEL, requests(7))
    assert len(meter.ask(model, MODEL, requests(0, 1))) == 2
    assert meter.stopped("tokens", 1).spent.tokens == 420


def test_a_batch_that_has_too_many_calls_is_not_begun():
    model = Counted()
    with pytest.raises(CapReached, match="model_calls"):
        Meter(CapSettings(model_calls=2)).ask(model, MODEL, requests(1, 2, 3))
    assert model.waves == []


def test_money_by_hand_with_the_judges_own_prices_and_missing_usage():
    prices = {"model_prompt_price": 2, "model_reply_price": 10, "judge_prompt_price": 100, "judge_reply_price": 1000}
    meter = Meter(CapSettings(usd=0.2, **prices))
    meter.ask(Counted(), MODEL, requests(1))
    judge = JudgeSettings(name="j", max_tokens=100)
    meter.ask(Counted(None, None), judge, requests(1))
    assert meter.stopped("usd", 1).spent.usd == pytest.approx((50 * 2 + 10 * 10 + 200 * 100 + 100 * 1000) / 1e6)
    with pytest.raises(CapReached, match="usd"):
        meter.ask(Counted(), judge, requests(2))


def test_a_resumed_training_counts_only_its_new_steps():
    first = Meter(CapSettings(env_steps=100))
    first.trained("a", 60)
    meter = Meter(CapSettings(env_steps=100), [first.added])
    meter.before_training({"a": 90, "b": 10})
    with pytest.raises(CapReached, match="env_steps"):
        meter.before_training({"a": 90, "b": 11})


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(1, 3000), st.integers(1, 200), st.integers(1, 100), st.lists(st.integers(0, 6), max_size=6))
def test_no_run_of_batches_passes_a_token_cap(cap, prompt, reply, sizes):
    model, earlier = Counted(prompt, reply), []
    for batch, size in enumerate(sizes):
        meter = Meter(CapSettings(tokens=cap), earlier)
        try:
            meter.ask(model, MODEL, requests(*range(10 * batch, 10 * batch + size)))
        except CapReached:
            assert sum(model.waves) * (prompt + reply) + 300 > cap
        earlier.append(meter.added)
    assert sum(model.waves) * (prompt + reply) <= cap


def test_which_changes_keep_finished_stages():
    old = CapSettings(usd=1, model_prompt_price=1)
    assert no_tighter(old, old) and no_tighter(CapSettings(), old)
    assert no_tighter(CapSettings(usd=2, model_prompt_price=1), old)
    assert not no_tighter(CapSettings(usd=2, model_prompt_price=9), old)
    assert not no_tighter(CapSettings(tokens=10**9), old)


@pytest.mark.parametrize(
    ("values", "fix"),
    [
        ({"caps.model_prompt_price": 2.5e-6}, "per million tokens.*per token, write 2.5;"),
        ({"caps.judge_reply_price": 0.0025}, "per thousand, 2.5"),
        ({"caps.tokens": 9}, "Set model.max_tokens"),
        ({"caps.usd": 9, "model.max_tokens": 9}, "Set caps.model_prompt_price"),
        ({"caps.tokens": 9, "model.max_tokens": 9, "method": "era-u", "judge.name": "j"}, "Set judge.max_tokens"),
    ],
)
def test_a_cap_that_could_not_hold_is_refused(values, fix):
    with pytest.raises(InputError, match=fix):
        resolve({"model.name": "m"} | values)


@pytest.mark.slow
def test_a_cap_gives_a_report_holds_across_restarts_and_can_be_raised(project, monkeypatch):
    with ModelServer(scripted) as server:
        capped = TINY | served(server) | {"caps.model_calls": 3}
        first = api.run("out", capped, track=False)
        assert (first.stopped_by, len(first.rounds), first.winner.id[:2]) == ("caps.model_calls", 1, "r1")
        assert "caps.model_calls (3)" in (project / "out/index.html").read_text()
        assert search("out", capped) == first
        assert len(server.requests) == first.cost.model_calls == 2

        with monkeypatch.context() as patch:  # The folder alone is enough.
            patch.setenv("REWARDSMITH_CACHE", "empty")
            raised = search("out", capped, caps__model_calls=4)
        assert (raised.stopped_by, len(raised.rounds), len(server.requests)) == (None, 2, 4)
        # EPIC is measured at the end, on the episodes of all the search's policies.
        kept = [[c.model_dump(exclude={"epic"}) for c in each.candidates[:2]] for each in (raised, first)]
        assert kept[0] == kept[1]
        assert search("out", capped) == first
        assert len(server.requests) == 4


@pytest.mark.slow
def test_calls_before_a_crash_count_after_it_and_repairs_count_too(project):
    replies = iter([reward(1), BROKEN, Fault(401), BROKEN])
    with ModelServer(lambda body: next(replies)) as server:
        capped = served(server) | {"caps.model_calls": 3, "verify.repair": "trace", "search.candidates": 1}
        with pytest.raises(SetupError, match="401"):
            search("out", capped)
        summary = search("out", capped)
    assert (summary.stopped_by, summary.winner.id, summary.cost.model_calls) == ("caps.model_calls", "r1c1", 3)
    assert summary.cost.tokens == files().stop().spent.tokens > summary.rounds[0].cost.tokens


@pytest.mark.slow
def test_a_step_cap_buys_no_reward_that_it_cannot_train(project):
    with ModelServer(scripted) as server:
        summary = search("out", served(server), caps__env_steps=1024)
    assert (summary.stopped_by, summary.cost.env_steps, len(server.requests)) == ("caps.env_steps", 1024, 2)
    summary = search("grammar", caps__env_steps=2047)
    assert (len(summary.rounds), files("grammar").stop().spent.env_steps) == (1, 1024)


@pytest.mark.slow
def test_a_cap_within_the_first_round_says_so_and_loses_nothing(project):
    with ModelServer(lambda body: Reply(scripted(body), usage=None)) as server:
        limited = served(server) | {"model.max_tokens": 20_000, "search.rounds": 1}
        with pytest.raises(NoWinner, match=r"No round finished.*caps.tokens \(30,000\).*1 model calls"):
            api.run("out", TINY | limited | {"caps.tokens": 30_000}, track=False)
        assert (files().summary().stopped_by, files().summary().cost.model_calls) == ("caps.tokens", 1)
        assert "No round finished." in (project / "out/index.html").read_text()
        shutil.rmtree("out")
        assert search("out", limited, caps__tokens=60_000).stopped_by is None
        assert len(server.requests) == 2


@pytest.mark.slow
@pytest.mark.parametrize(("cap", "method"), [(10, "eureka"), (1023, "eureka"), (500, "racing")])
def test_no_reply_is_bought_if_the_first_round_cannot_be_trained(project, cap, method):
    settings = {"method": method, "caps.env_steps": cap} | ({"train.max_steps": 3000} if method == "racing" else {})
    with ModelServer(scripted) as server, pytest.raises(NoWinner, match=r"caps.env_steps.*at least 1,0\d\d more"):
        search("out", served(server), settings)
    assert (len(server.requests), files().stop().spent.env_steps) == (0, 0)


@pytest.mark.slow
def test_a_race_with_pauses_tests_and_repeated_actions_stays_within_any_step_cap(lone_project):
    race = {"method": "racing", "search.rounds": 1, "train.max_steps": 600, "train.options.action_repeat": 3}
    race |= {"train.options.num_envs": 2, "train.options.num_steps": 16}
    for cap in (500, 1500, 100_000):
        with suppress(NoWinner):
            search("out", race, caps__env_steps=cap)
        assert 0 < files().summary().cost.env_steps <= cap
    assert files().summary().stopped_by is None
    assert sum(files().spending("train", 1).env_steps.values()) == files().summary().cost.env_steps


@pytest.mark.slow
@pytest.mark.parametrize("step_cap", [50, 300])
def test_a_training_stops_before_its_steps_and_tests_pass_its_cap(project, step_cap):
    info = describe(TASK, Store.default())
    job = TrainJob(task=info.ref, reward="sparse", steps=4000, seed=0, until_solved=True, options={"num_steps": 16})
    result, _ = train(job, info, Store.default(), step_cap)
    assert result.cause == STEP_CAP
    assert 0 < result.env_steps + result.extra_steps <= step_cap
