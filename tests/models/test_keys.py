"""A key goes only to the server that it was given for, and into no file or message."""

import json
import sys

import pytest
from model_server import Fault, ModelServer, Raw

from rewardsmith.config.resolve import resolve
from rewardsmith.config.values import parse_assignments
from rewardsmith.errors import InputError, SetupError
from rewardsmith.models.connect import connect, probe
from rewardsmith.models.model import Endpoint, with_address
from rewardsmith.records.calls import Message, Request
from rewardsmith.store.cache import Store

KEY, JUDGE_KEY = "model-key-0123456789", "judge-key-0123456789"
ACCOUNT = {
    "OPENAI_ORG_ID": "org-mine",
    "OPENAI_PROJECT_ID": "project-mine",
    "OPENAI_CUSTOM_HEADERS": "X-Gateway: gateway-mine\nauthorization: Bearer custom-mine",
}


@pytest.fixture
def ask(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    def ask(section, values):
        settings = resolve(values)
        model = connect(getattr(settings, section), settings.requests, Store(tmp_path))
        request = Request(purpose=section, messages=(Message(role="user", text="hello"),), seed=0)
        return model.ask([request])[0]

    return ask


def at(section, server):
    return {f"{section}.name": "scripted", f"{section}.base_url": server.url}


@pytest.fixture
def own():
    with ModelServer(lambda body: "ok") as server:
        yield server


@pytest.fixture
def other():
    with ModelServer(lambda body: "ok") as server:
        yield server


def test_a_judge_shares_the_key_only_at_the_models_address(ask, own, other, monkeypatch):
    ask("model", at("model", own))
    ask("judge", at("model", own) | at("judge", own))
    ask("judge", at("model", own) | at("judge", other))
    ask("judge", at("judge", other) | {"judge.name": "without a model"})
    ask("judge", at("judge", other) | {"judge.name": "on request", "requests.key_for": other.url})
    monkeypatch.setenv("REWARDSMITH_JUDGE_API_KEY", JUDGE_KEY)
    ask("judge", at("model", own) | at("judge", other) | {"judge.name": "with its own key"})
    assert (own.keys, other.keys) == ([KEY, KEY], ["none", "none", KEY, JUDGE_KEY])


def test_the_default_server_is_not_sent_the_key_of_the_models_server(ask, own, other, monkeypatch):
    values = at("model", own) | {"judge.name": "scripted"}
    settings = resolve(values)
    with pytest.raises(SetupError, match="Set REWARDSMITH_JUDGE_API_KEY"):
        Endpoint.of(settings.judge, settings.requests.key_for).key()
    monkeypatch.setenv("OPENAI_BASE_URL", other.url)
    ask("judge", values)
    assert other.keys == ["none"]


def test_a_stored_address_is_not_sent_the_key_of_a_new_default_server(own, other, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", own.url)
    stored = Endpoint.of(with_address(resolve({"model.name": "m"}).model))
    assert stored.key() == KEY
    monkeypatch.setenv("OPENAI_BASE_URL", other.url)
    assert stored.key() == ""


def test_the_accounts_headers_go_only_to_the_default_server(ask, own, other, monkeypatch):
    for name, value in (ACCOUNT | {"OPENAI_BASE_URL": own.url}).items():
        monkeypatch.setenv(name, value)
    values = {"model.name": "scripted"} | at("judge", other)
    ask("model", values)
    ask("judge", values)
    other.models = Fault(401)
    with pytest.raises(SetupError, match="No key is sent"):
        probe(resolve(values).judge, resolve(values).requests)
    assert all(f"{name}-mine" in own.headers[0] for name in ("org", "project", "gateway"))
    assert len(other.headers) == 3
    assert not [headers for headers in other.headers if "-mine" in headers or KEY in headers]


def test_no_redirect_is_followed(ask, own, other):
    own.models = Fault(307, headers={"Location": f"{other.url}/models"})
    own.respond = lambda body: Fault(307, headers={"Location": f"{other.url}/chat/completions"})
    settings = resolve(at("model", own))
    for attempt in (lambda: ask("model", at("model", own)), lambda: probe(settings.model, settings.requests)):
        with pytest.raises(SetupError, match=f"{other.url}.*model.base_url"):
            attempt()
    assert other.headers == []


@pytest.mark.parametrize(
    ("section", "more", "seen"),
    [
        ("model", {}, ["MY_KEY"]),
        ("model", {"requests.key_for": "command"}, ["MY_KEY", "OPENAI_API_KEY"]),
        ("judge", {}, ["MY_KEY", "REWARDSMITH_JUDGE_API_KEY"]),
    ],
)
def test_a_command_gets_only_its_own_keys(ask, monkeypatch, section, more, seen):
    monkeypatch.setenv("REWARDSMITH_JUDGE_API_KEY", JUDGE_KEY)
    monkeypatch.setenv("MY_KEY", "own-key-0123456789")
    names = ["MY_KEY", "OPENAI_API_KEY", "REWARDSMITH_JUDGE_API_KEY"]
    code = f"import os, json; print(json.dumps({{n: os.environ[n] for n in {names} if n in os.environ}}))"
    call = ask(section, {f"{section}.command": [sys.executable, "-S", "-c", code], f"{section}.name": "mine"} | more)
    assert json.loads(call.reply) == dict.fromkeys(seen, "[key]")


def test_a_key_that_a_reply_echoes_is_not_stored(ask, own, tmp_path):
    choice = {"message": {"content": f"x = 1  # {KEY}"}, "finish_reason": KEY}
    own.respond = lambda body: Raw(json.dumps({"model": KEY, "choices": [choice]}).encode())
    assert ask("model", at("model", own)).reply == "x = 1  # [key]"
    assert not [path for path in tmp_path.rglob("*.json") if KEY in path.read_text()]


def test_a_placeholder_key_changes_no_reply(ask, own, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "anything")
    own.respond = lambda body: "anything = 1"
    assert ask("model", at("model", own)).reply == "anything = 1"


@pytest.mark.parametrize(
    "assignment",
    [
        "model.command=python m.py --api-key hunter2222",
        "model.command=python m.py --token=hunter2222",
        "model.command=[python, m.py, --password, hunter2222]",
        "judge.command=env MY_API_KEY=hunter2222 python m.py",
        "model.command=curl -H 'Authorization: Bearer hunter2222' http://127.0.0.1:1",
        "model.command=python m.py --url http://me:hunter2222@127.0.0.1:1",
        "model.command=python m.py sk-proj-hunter2222hunter2222hunter2222",
        "model.command=python m.py -k env-hunter2222 'unclosed",
        "model.options.api_key=hunter2222",
        "model.options={api-key: hunter2222}",
        "judge.options.extra_headers={X-Api-Key: hunter2222}",
        "model.options.user=env-hunter2222",
        "model.api_key=hunter2222",
        "model.base_url=http://127.0.0.1:1/env-hunter2222/v1",
        "model.name=env-hunter2222",
    ],
)
def test_a_setting_that_holds_a_key_is_refused_without_repeating_it(monkeypatch, assignment):
    monkeypatch.setenv("PROVIDER_TOKEN", "env-hunter2222")
    with pytest.raises(InputError, match=r"holds? a key.*OPENAI_API_KEY") as raised:
        resolve(parse_assignments([assignment]))
    assert "hunter2222" not in str(raised.value)


@pytest.mark.parametrize(
    "assignment",
    [
        "model.command=python m.py --max-tokens 100000 --tokenizer gpt2-large --stop-token <|endoftext|>",
        "model.command=python m.py --api-key-file secrets/key.txt --api-key EMPTY",
        "model.command=sh -c 'python m.py --api-key \"$PROVIDER_TOKEN\"'",
        "model.options.prompt_cache_key=my-search",
        "search.guidance.2=The key: pick-it-up first. Bearer robots carry it.",
        "task=tasks/risk-0123456789-of-a-very-long-name.py",
    ],
)
def test_words_that_only_resemble_a_key_are_taken(assignment):
    assert resolve(parse_assignments([assignment])) != resolve()
