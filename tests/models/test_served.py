import base64
import json
import logging
import signal
import subprocess
import sys
import threading
import time
from multiprocessing.pool import ThreadPool
from types import SimpleNamespace

import pytest
from model_server import Fault, ModelServer, Raw, Reply, Stall, images_of, stopped_server, text_of

from rewardsmith.config.model_settings import JudgeSettings, ModelSettings, RequestSettings
from rewardsmith.errors import InputError, SetupError
from rewardsmith.models import served
from rewardsmith.models.connect import connect, probe
from rewardsmith.models.model import MAX_RESPONSE_BYTES, Endpoint
from rewardsmith.records.calls import Message, Request
from rewardsmith.store.cache import Store

KEY = "sk-test-0123456789"


@pytest.fixture(autouse=True)
def clean(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "REWARDSMITH_JUDGE_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(served, "FIRST_WAIT_S", 0.001)


def request(text="hello", seed=0):
    return Request(purpose="propose", messages=(Message(role="user", text=text),), seed=seed)


def model(server, folder, travel=None, kind=ModelSettings, **settings):
    chosen = kind(**{"name": "scripted", "base_url": server.url} | settings)
    return connect(chosen, RequestSettings(key_for=server.url, **travel or {}), Store(folder))


def in_turn(*answers):
    remaining = iter(answers)
    return lambda body: next(remaining)


def script(server, folder):
    return f"""
import sys
from rewardsmith.config.model_settings import ModelSettings, RequestSettings
from rewardsmith.models.connect import connect
from rewardsmith.records.calls import Request
from rewardsmith.store.cache import Path, Store
settings = ModelSettings(name="scripted", base_url={server.url!r})
model = connect(settings, RequestSettings(), Store(Path({str(folder)!r})))
print(model.ask([Request(**{request().model_dump()})])[0].reply, "openai" in sys.modules)
"""


def test_requests_are_in_flight_together_and_replies_keep_their_order(tmp_path):
    together = threading.Barrier(4, timeout=60)
    with ModelServer(lambda body: (together.wait(), text_of(body).upper())[1]) as server:
        calls = model(server, tmp_path).ask([request(text) for text in "abcd"])
    assert [call.reply for call in calls] == list("ABCD")


def test_only_what_the_user_set_is_sent_and_it_is_recorded(tmp_path):
    chosen = {
        "temperature": 0,
        "max_tokens": 9,
        "max_tokens_name": "max_completion_tokens",
        "send_seed": True,
    }
    with ModelServer(lambda body: "ok") as server:
        model(server, tmp_path).ask([request()])
        [call] = model(server, tmp_path, **chosen).ask([request(seed=7)])
    plain = {"model": "scripted", "messages": [{"role": "user", "content": "hello"}]}
    assert call.parameters == {"temperature": 0, "max_completion_tokens": 9, "seed": 7}
    assert server.requests == [plain, plain | call.parameters]


def test_a_reply_is_reused_only_for_the_same_server_model_parameters_prompt_and_seed(tmp_path):
    with ModelServer(lambda body: "ok") as server, ModelServer(lambda body: "other") as other:
        first = model(server, tmp_path).ask([request(), request()])
        assert model(server, tmp_path, {"parallel": 1}, base_url=server.url + "/").ask([request()]) == first[:1]
        assert len(server.requests) == 1
        model(server, tmp_path).ask([request(seed=1), request("bye")])
        model(server, tmp_path, name="second").ask([request()])
        model(server, tmp_path, temperature=1).ask([request()])
        assert len(server.requests) == 5
        assert model(other, tmp_path).ask([request()])[0].reply == "other"


def test_saved_replies_replay_without_the_server_or_the_sdk(tmp_path):
    with ModelServer(lambda body: "saved") as server:
        model(server, tmp_path).ask([request()])
    done = subprocess.run([sys.executable, "-c", script(server, tmp_path)], capture_output=True, text=True)
    assert done.stdout == "saved False\n", done.stderr


def test_a_damaged_saved_reply_is_asked_again(tmp_path):
    with ModelServer(in_turn("one", "two")) as server:
        model(server, tmp_path).ask([request()])
        next(tmp_path.glob("replies/*")).write_text('{"format": 1, "requ')
        assert model(server, tmp_path).ask([request()])[0].reply == "two"


def test_replies_in_flight_are_saved_when_a_sibling_fails(tmp_path):
    together = threading.Barrier(3, timeout=60)

    def respond(body):
        together.wait()
        return Fault(400) if text_of(body) == "b" else "first"

    with ModelServer(respond) as server:
        with pytest.raises(SetupError):
            model(server, tmp_path).ask([request(text) for text in "abc"])
        server.respond = lambda body: "second"
        calls = model(server, tmp_path).ask([request(text) for text in "abc"])
    assert [call.reply for call in calls] == ["first", "second", "first"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_does_not_wait_for_a_stalled_server(tmp_path):
    arrived = threading.Event()
    with ModelServer(lambda body: (arrived.set(), Stall())[1]) as server:
        code = "import signal; signal.signal(2, signal.default_int_handler)" + script(server, tmp_path)
        with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE) as child:
            assert arrived.wait(120)
            child.send_signal(signal.SIGINT)
            try:
                assert b"KeyboardInterrupt" in child.communicate(timeout=120)[1]
            finally:
                child.kill()


@pytest.mark.parametrize(
    ("answer", "reply", "finish_reason"),
    [
        (Reply("", "length"), "", "length"),
        (Reply("def rew", "length"), "def rew", "length"),
        (Reply(None), "", "stop"),
        (Reply(None, refusal="I cannot."), "I cannot.", "refusal"),
        (Reply(None, "content_filter"), "", "content_filter"),
        (Fault(400, code="content_filter"), "", "content_filter"),
        (Reply([{"type": "thinking"}, {"type": "text", "text": "parts"}]), "parts", "stop"),
        (Reply("half \ud83d"), "half ?", "stop"),
        (Raw(b'{"choices": [{"index": 0, "finish_reason": "content_filter: SAFETY"}]}'), "", "content_filter: SAFETY"),
        (Raw(b'{"choices": [{"message": null, "finish_reason": "length"}]}'), "", "length"),
        (Raw(b'{"choices": [], "usage": {"prompt_tokens": 9}}'), "", None),
        (Raw(b'{"usage": {"prompt_tokens": 9}}'), "", None),
        (Raw(b'{"object": "chat.completion", "choices": null}'), "", None),
    ],
)
def test_poor_replies_are_results_and_are_paid_for_once(tmp_path, answer, reply, finish_reason):
    with ModelServer(in_turn(answer)) as server:
        [call] = model(server, tmp_path).ask([request()])
        assert model(server, tmp_path).ask([request()]) == [call]
    assert (call.reply, call.finish_reason) == (reply, finish_reason)


def test_tokens_are_the_servers_or_missing(tmp_path):
    counted = Reply("a", usage={"prompt_tokens": 5, "completion_tokens": 2})
    with ModelServer(in_turn(counted, Reply("b", usage=None))) as server:
        calls = model(server, tmp_path, {"parallel": 1}).ask([request("a"), request("b")])
    assert [(call.prompt_tokens, call.completion_tokens) for call in calls] == [(5, 2), (None, None)]


@pytest.mark.parametrize(
    "fault",
    [
        Fault(429),
        Fault(500),
        Fault(503, headers={"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}),
        Fault(408, headers={"Retry-After": "soon"}),
        Raw(b'{"choices": [', length=500),
        Raw(b'{"choices": []}'),
        Raw(b"<html>Bad gateway</html>"),
        Reply("half", "error"),
        Reply("half", "insufficient_system_resource"),
        Reply("half", "aborted"),
        Fault(402, headers={"Retry-After": 0}),
        Raw(b'{"error": {"code": 429, "message": "slow down"}}'),
    ],
)
def test_passing_faults_are_tried_again_a_bounded_number_of_times(tmp_path, fault):
    with ModelServer(in_turn(fault, fault, fault, "ok")) as server:
        with pytest.raises(SetupError, match="Gave up after try 2"):
            model(server, tmp_path, {"retries": 1}).ask([request()])
        assert model(server, tmp_path, {"retries": 1}).ask([request()])[0].reply == "ok"


@pytest.mark.parametrize("trickle", [False, True])
def test_a_stall_ends(tmp_path, trickle):
    with ModelServer(lambda body: Stall(trickle)) as server, pytest.raises(SetupError, match="timeout_s"):
        model(server, tmp_path, {"retries": 0, "timeout_s": 0.2}).ask([request()])


GEMINI_BUSY = [{"error": {"code": 429, "details": [{"@type": "google.rpc.RetryInfo", "retryDelay": "42s"}]}}]


@pytest.fixture
def waits(monkeypatch):
    """The seconds waited before each try, with the real backoff, on a clock that does not run."""

    class Clock(list):
        wait, set = list.append, lambda self: None

    clock = Clock()
    monkeypatch.setattr(served, "FIRST_WAIT_S", 1.0)
    monkeypatch.setattr(served, "threading", SimpleNamespace(Event=lambda: clock))
    return clock


@pytest.mark.parametrize(
    "fault",
    [
        Fault(429, headers={"Retry-After": 42}),
        Fault(402, headers={"Retry-After": 42}),
        Fault(429, headers={"retry-after-ms": 42000}),
        Fault(429, "Rate limit reached for 30000 tokens. Please try again in 42s. Visit our site."),
        Fault(429, "Please try again in 0m42.0s."),
        Fault(429, "Please try again in 42000ms."),
        Fault(429, "You have exceeded the call rate limit. Please retry after 42 seconds."),
        Fault(503, "Busy. Please wait 42 seconds before retrying."),
        Raw(b'{"error": {"code": 429, "message": "slow down", "retry_after": 42}}'),
        Raw(json.dumps(GEMINI_BUSY).encode(), status=429),
    ],
)
def test_the_server_sets_the_wait(tmp_path, waits, fault):
    with ModelServer(in_turn(fault, "ok")) as server:
        assert model(server, tmp_path).ask([request()])[0].reply == "ok"
    assert waits == [0, 42]


@pytest.mark.parametrize("fault", [Fault(503, "Loading model"), Fault(429), Fault(429, headers={"retry-after-ms": 20})])
def test_a_busy_server_is_waited_for_over_a_minute(tmp_path, waits, fault):
    with ModelServer(lambda body: "ok" if sum(waits) > 65 else fault) as server:
        assert model(server, tmp_path).ask([request()])[0].reply == "ok"


VLLM = "This model's maximum context length is 4096 tokens"


@pytest.mark.parametrize(
    ("fault", "fix"),
    [
        (Fault(400, f"'max_tokens' or 'max_completion_tokens' is too large: 8000. {VLLM}"), "Lower model.max_tokens"),
        (Fault(400, f"{VLLM}. You requested 9000 (1000 in the messages, 8000 in the completion)"), "Lower model.max_t"),
        (Fault(400, f"{VLLM}. However, your request has 5000 input tokens"), "generate.history"),
        (Fault(402, "This request requires more credits, or fewer max_tokens."), "a lower model.max_tokens"),
        (Fault(400, "max_tokens: 8000 > 4096, the most for this model"), "model.max_tokens to a value"),
        (Fault(400, "Unsupported parameter: 'max_tokens'"), "model.max_tokens_name"),
    ],
)
def test_a_refusal_about_the_reply_limit_names_the_right_setting(tmp_path, fault, fix):
    with ModelServer(lambda body: fault) as server, pytest.raises(SetupError, match=fix):
        model(server, tmp_path, max_tokens=8000).ask([request()])


@pytest.mark.parametrize(
    ("fault", "fix"),
    [
        (Fault(429, code="insufficient_quota"), "credit"),
        (Fault(429, headers={"Retry-After": 86400}), "86,400 s"),
        (Fault(401, f"Incorrect key: {KEY}"), "OPENAI_API_KEY"),
        (Fault(404, "no such model"), "model.name"),
        (Fault(400, "This model's maximum context length is 8 tokens"), "generate.history"),
        (Raw(b'{"error": {"code": 400, "message": "maximum context length exceeded"}}'), "generate.history"),
        (Raw(b'{"choices": [{"error": {"code": "402"}}]}'), "credit"),
        (Fault(402), "credit"),
        (Fault(400, "API key not valid. Please pass a valid API key."), "OPENAI_API_KEY"),
        (Fault(500, "the request exceeds the available context size"), "context size"),
        (Fault(400, "Unsupported value: 'temperature'"), "model.temperature"),
        (Fault(400, "Unknown name seed"), "model.send_seed"),
        (Raw(b" " * (MAX_RESPONSE_BYTES + 1)), "model.max_tokens"),
    ],
)
def test_lasting_faults_stop_at_once_with_a_fix_and_without_the_key(tmp_path, monkeypatch, fault, fix):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ModelServer(lambda body: fault) as server, pytest.raises(SetupError, match=fix) as raised:
        model(server, tmp_path, {"parallel": 1}).ask([request("a"), request("b")])
    assert len(server.requests) == 1
    assert KEY not in str(raised.value)
    assert not list(tmp_path.glob("replies/*"))


def test_a_judge_may_have_its_own_key_and_no_key_is_stored(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\r\n")
    with ModelServer(in_turn(Fault(500, KEY), "a", "b", "c", "d")) as server:
        model(server, tmp_path, kind=JudgeSettings).ask([request("a")])
        monkeypatch.setenv("REWARDSMITH_JUDGE_API_KEY", "judge-key")
        model(server, tmp_path, kind=JudgeSettings).ask([request("b")])
        model(server, tmp_path).ask([request("c")])
        monkeypatch.setenv("REWARDSMITH_JUDGE_API_KEY", "")
        model(server, tmp_path, kind=JudgeSettings).ask([request("d")])
    assert server.keys == [KEY, KEY, "judge-key", KEY, "none"]
    assert KEY not in caplog.text + "".join(path.read_text() for path in tmp_path.glob("replies/*"))


def test_openai_itself_needs_a_key_and_a_key_must_be_plain(monkeypatch):
    endpoint = Endpoint.of(ModelSettings(name="any"))
    with pytest.raises(SetupError, match="OPENAI_API_KEY is unset"):
        endpoint.key()
    monkeypatch.setenv("OPENAI_API_KEY", "sk-\N{HORIZONTAL ELLIPSIS}")
    with pytest.raises(SetupError, match="Copy the key again"):
        endpoint.key()


def test_the_address_may_come_from_the_environment_but_not_with_a_password(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1/")
    assert Endpoint.of(ModelSettings(name="any")).url == "http://127.0.0.1:1/v1"
    monkeypatch.setenv("OPENAI_BASE_URL", "http://me:hunter2@127.0.0.1:1/v1")
    with pytest.raises(InputError, match="OPENAI_BASE_URL") as raised:
        Endpoint.of(ModelSettings(name="any"))
    assert "hunter2" not in str(raised.value)


def test_images_travel_as_data_urls_between_their_texts(tmp_path):
    blob = Store(tmp_path).put(b"jpeg bytes", ".jpg")
    messages = (Message(role="user", text="before", images=(blob,)), Message(role="user", text="after"))
    with ModelServer(lambda body: "ok") as server:
        model(server, tmp_path).ask([Request(purpose="judge", messages=messages, seed=0)])
    [message] = server.requests[0]["messages"]
    assert [part["type"] for part in message["content"]] == ["text", "image_url", "text"]
    assert images_of(server.requests[0]) == ["data:image/jpeg;base64," + base64.b64encode(b"jpeg bytes").decode()]


def with_context(tokens):
    """A server that counts a token for each word of the prompt, and silently drops those past its context."""
    return lambda body: Reply("ok", usage={"prompt_tokens": min(tokens, len(text_of(body).split()))})


@pytest.mark.parametrize("context", [2048, 2050, 3000, 4095])
def test_a_cut_prompt_stops_the_search_and_its_reply_is_not_kept(tmp_path, context):
    with ModelServer(with_context(context)) as server:
        with pytest.raises(SetupError, match=f"cut the prompt to {context:,} tokens.*OLLAMA_CONTEXT_LENGTH"):
            model(server, tmp_path).ask([request("word " * 5000)])
        server.respond = with_context(10_000)
        assert model(server, tmp_path).ask([request("word " * 5000)])[0].prompt_tokens == 5000


def test_a_whole_prompt_of_a_round_length_is_kept_and_its_check_is_counted(tmp_path):
    with ModelServer(with_context(10_000)) as server:
        [call] = model(server, tmp_path).ask([request("word " * 2048)])
    assert (call.reply, call.prompt_tokens, server.requests[1]["max_tokens"]) == ("ok", 2048 + 2148, 16)


@pytest.mark.parametrize(("tokens", "warned"), [(100, True), (4500, False), (None, False)])
def test_a_count_too_low_for_any_context_is_warned_of(tmp_path, caplog, tokens, warned):
    with ModelServer(lambda body: Reply("ok", usage={"prompt_tokens": tokens})) as server:
        model(server, tmp_path).ask([request("word " * 4000)])
    assert ("may have cut it" in caplog.text, len(server.requests)) == (warned, 1)


@pytest.mark.parametrize(
    ("models", "words"),
    [
        (["scripted"], "would show if one is needed)"),
        (["scripted-2", "zzz"], "Did you mean 'scripted-2'?)"),
        (Fault(404), "lists no models)"),
        (Raw(b"<html>"), "lists no models)"),
    ],
)
def test_the_probe_is_free(models, words):
    with ModelServer(None, models) as server:
        assert probe(ModelSettings(name="scripted", base_url=server.url), RequestSettings()).endswith(words)
    assert server.requests == []


def test_the_probe_confirms_a_key_only_if_the_list_needs_it(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ModelServer(None) as server:
        settings = ModelSettings(name="scripted", base_url=server.url), RequestSettings(key_for=server.url)
        assert "the key is unconfirmed" in probe(*settings)
        server.models = lambda headers: ["scripted"] if KEY in headers["Authorization"] else Fault(401)
        assert probe(*settings) == f"scripted at {server.url}"


def test_the_probe_finds_a_refused_key_and_a_stopped_server():
    with ModelServer(None, Fault(401)) as server, pytest.raises(SetupError, match="REWARDSMITH_JUDGE_API_KEY"):
        probe(JudgeSettings(name="scripted", base_url=server.url), RequestSettings())
    with stopped_server() as url, pytest.raises(SetupError, match=r"Cannot reach .* judge\.base_url"):
        probe(JudgeSettings(name="scripted", base_url=url), RequestSettings())


@pytest.mark.parametrize("usage", ["many", {"prompt_tokens": "?", "completion_tokens": -1}, {"prompt_tokens": []}])
def test_a_reply_with_garbled_usage_is_kept(tmp_path, usage):
    with ModelServer(lambda body: Reply("ok", usage=usage)) as server:
        [call] = model(server, tmp_path).ask([request()])
    assert (call.reply, call.prompt_tokens, call.completion_tokens, len(server.requests)) == ("ok", None, None, 1)


def test_two_searches_that_ask_the_same_at_once_pay_once_and_agree(tmp_path):
    both = threading.Barrier(2, timeout=60)

    def respond(body):
        time.sleep(0.2)
        return f"reply {len(server.requests)}"

    def ask(_):
        both.wait()
        return model(server, tmp_path).ask([request()])[0].reply

    with ModelServer(respond) as server, ThreadPool(2) as pool:
        assert pool.map(ask, range(2)) == ["reply 1", "reply 1"]
    assert len(server.requests) == 1


def test_the_name_that_the_server_gives_back_is_recorded(tmp_path):
    with ModelServer(lambda body: Raw(b'{"model": "big-v2", "choices": [{"message": {"content": "ok"}}]}')) as server:
        assert model(server, tmp_path).ask([request()])[0].model == "big-v2"
