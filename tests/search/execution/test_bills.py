"""Caps hold against what a server bills, which is more than what it answers."""

import shutil
from contextlib import suppress

import pytest
from model_server import Fault, ModelServer, Reply, Stall

from rewardsmith.config.model_settings import CapSettings, JudgeSettings, ModelSettings, RequestSettings
from rewardsmith.errors import SetupError
from rewardsmith.models import served
from rewardsmith.records.calls import Message, Request
from rewardsmith.search.execution.caps import CapReached, Meter
from rewardsmith.search.execution.resources import Resources
from rewardsmith.store.cache import Store

USAGE = {"prompt_tokens": 50, "completion_tokens": 50}


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(served, "FIRST_WAIT_S", 0.001)


def spend(server, folder, caps, count, kind=ModelSettings, max_tokens=100, **travel):
    """As a new process would. Each request may cost 100 bytes + 100 for the template + `max_tokens`."""
    meter = Meter(CapSettings(**caps))
    resources = Resources(Store(folder), requests=RequestSettings(**travel), meter=meter)
    model = resources.model(kind(name="m", base_url=server.url, max_tokens=max_tokens, send_seed=True))
    messages = (Message(role="user", text="x" * 100),)
    with suppress(CapReached):
        model.ask([Request(purpose="propose", messages=messages, seed=seed) for seed in range(count)])
    return meter.stopped("usd" if "usd" in caps else "tokens", 1).spent


@pytest.mark.parametrize(("kind", "role"), [(ModelSettings, "model"), (JudgeSettings, "judge")])
def test_thinking_past_max_tokens_stays_within_a_dollar(tmp_path, kind, role):
    usage = {"prompt_tokens": 1000, "completion_tokens": 500, "total_tokens": 8000}
    caps = {"usd": 1, f"{role}_prompt_price": 1.25, f"{role}_reply_price": 10}
    with ModelServer(lambda body: Reply("ok", usage=usage)) as server:
        spent = spend(server, tmp_path, caps, 200, kind, max_tokens=500, parallel=64)
        assert spend(server, tmp_path, caps, 200, kind, max_tokens=500) == spent
    assert 0.8 < spent.usd == pytest.approx(len(server.requests) * 0.07125)
    assert spent.usd <= 1


def test_interrupted_replies_count_across_restarts_until_no_retry_fits(tmp_path):
    with ModelServer(lambda body: Reply("half", "aborted", usage=USAGE)) as server:
        with pytest.raises(SetupError, match="Gave up"):
            spend(server, tmp_path, {"tokens": 1000}, 3)
        for _ in range(2):
            spent = spend(server, tmp_path, {"tokens": 1000}, 3)
    assert (len(server.requests), spent.tokens, spent.model_calls) == (8, 800, 0)


def test_a_retry_that_does_not_fit_beside_its_siblings_goes_after_them(tmp_path):
    def respond(body):
        first_try = [seen["seed"] for seen in server.requests].count(body["seed"]) == 1
        return Reply("ok", "error" if body["seed"] == 1 and first_try else "stop", usage=USAGE)

    with ModelServer(respond) as server:
        spent = spend(server, tmp_path, {"tokens": 1000}, 4, parallel=1)
    assert (len(server.requests), spent.tokens, spent.model_calls) == (5, 500, 4)


@pytest.mark.parametrize(("fault", "tokens"), [(Stall(), 400), (Fault(504), 400), (Fault(429), 100), (Fault(500), 100)])
def test_a_try_that_may_have_been_finished_unseen_counts_at_its_most(tmp_path, fault, tokens):
    answers = iter([fault, Reply("ok", usage=USAGE)])
    with ModelServer(lambda body: next(answers)) as server:
        timeout_s = 1 if isinstance(fault, Stall) else 60
        assert spend(server, tmp_path, {"tokens": 1000}, 1, timeout_s=timeout_s).tokens == tokens


def test_a_try_counts_from_before_it_is_sent_in_case_we_are_killed(tmp_path):
    def respond(body):
        if len(server.requests) == 1:  # A copy of the cache is what a kill at this moment would leave.
            shutil.copytree(tmp_path / "cache", tmp_path / "killed")
        return Reply("ok", usage=USAGE)

    with ModelServer(respond) as server:
        assert [spend(server, tmp_path / name, {"tokens": 1000}, 1).tokens for name in ("cache", "killed")] == [
            100,
            400,
        ]
