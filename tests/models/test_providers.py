"""What real providers, proxies and certificates do differently, on a scripted server."""

import datetime
import ipaddress
import json
import ssl
import sys
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from model_server import Fault, ModelServer, Raw, Reply, stopped_server

from rewardsmith.config.model_settings import ModelSettings, RequestSettings
from rewardsmith.config.resolve import resolve
from rewardsmith.config.values import parse_assignments
from rewardsmith.errors import InputError, SetupError
from rewardsmith.models.connect import connect, probe
from rewardsmith.models.model import Endpoint
from rewardsmith.records.calls import Message, ModelCall, Request
from rewardsmith.store.cache import Store

REQUEST = Request(purpose="propose", messages=(Message(role="user", text="hello"),), seed=0)


def ask(server, folder, **more):
    settings = ModelSettings(**{"name": "scripted", "base_url": server.url} | more)
    return connect(settings, RequestSettings(retries=0), Store(folder)).ask([REQUEST])[0]


def probed(url):
    return probe(ModelSettings(name="scripted", base_url=url), RequestSettings(key_for=url))


@pytest.mark.parametrize(
    ("more", "billed"),
    [
        ({"total_tokens": 8000}, 7000),
        ({"total_tokens": 1500, "completion_tokens_details": {"reasoning_tokens": 400}}, 500),
        ({"completion_tokens_details": {"reasoning_tokens": 6500}}, 7000),
        ({"total_tokens": 0}, 500),
    ],
)
def test_thinking_counts_once_wherever_it_is_reported(tmp_path, more, billed):
    usage = {"prompt_tokens": 1000, "completion_tokens": 500} | more
    with ModelServer(lambda body: Reply("ok", usage=usage)) as server:
        assert ask(server, tmp_path).completion_tokens == billed


def test_asking_again_buys_only_what_was_cut_off_and_only_once(tmp_path, caplog):
    replies = iter([Reply("ha", "length"), Reply("half", "length"), "whole"])
    with ModelServer(lambda body: next(replies)) as server:
        got = [ask(server, tmp_path, ask_again=n).reply for n in (0, 0, 1, 1, 2, 3, 0)]
    assert got == ["ha", "ha", "half", "half", "whole", "whole", "ha"]
    assert "model.ask_again=2" in caplog.text


def test_options_are_sent_as_given_and_tell_replies_apart(tmp_path):
    typed = ["model.name=m", "model.options.reasoning_effort=low", "model.options.thinking={type: enabled}"]
    options = resolve(parse_assignments(typed)).model.options
    with ModelServer(lambda body: body.get("reasoning_effort", "none")) as server:
        replies = [ask(server, tmp_path, options=each).reply for each in ({}, options, options)]
    assert (replies, len(server.requests)) == (["none", "low", "low"], 2)
    assert server.requests[1]["thinking"] == {"type": "enabled"}


@pytest.mark.parametrize(
    ("values", "fix"),
    [
        ({"model.options.n": 4}, "`n`"),
        ({"judge.options": {"max_completion_tokens": 9}}, "`max_tokens`"),
        ({"model.reasoning_effort": "low"}, "model.options.reasoning_effort"),
        ({"model.base_url": "http://127.0.0.1:1/openai/deployments/x?api-version=2024-10-21"}, "/openai/v1"),
    ],
)
def test_settings_that_no_server_should_get_name_their_fix(values, fix):
    with pytest.raises(InputError, match=fix):
        resolve({"model.name": "m"} | values)


def test_openai_gets_its_own_name_for_the_limit_and_released_replies_are_still_found(tmp_path):
    settings = ModelSettings(name="m", max_tokens=9, temperature=0.5, send_seed=True)
    assert Endpoint.of(settings).parameters(REQUEST) == {"temperature": 0.5, "max_completion_tokens": 9, "seed": 0}
    assert "max_tokens" in Endpoint.of(settings.model_copy(update={"base_url": "http://127.0.0.1:1"})).parameters(
        REQUEST
    )
    # Without a key nothing can be sent, so the reply must come from the place where the first release filed it.
    Store(tmp_path).put_record(
        "replies", "55b8249d7fddd0deb5fc9b7cb69d1609", ModelCall(request=REQUEST, model="m", reply="old")
    )
    assert connect(settings, RequestSettings(), Store(tmp_path)).ask([REQUEST])[0].reply == "old"


def test_the_probe_names_a_key_that_is_refused_with_400():
    refusal = Raw(json.dumps([{"error": {"code": 400, "message": "API key not valid."}}]).encode(), status=400)
    with ModelServer(None, refusal) as server, pytest.raises(SetupError, match=r"'API key not valid.'.*OPENAI_API_KEY"):
        probed(server.url)


def test_the_probe_suggests_the_address_with_v1():
    with ModelServer(None) as server, pytest.raises(SetupError, match=f"model.base_url={server.url},"):
        probed(server.url.removesuffix("/v1"))


@pytest.mark.parametrize("status", [400, 401])
def test_the_probe_offers_the_key_in_anthropics_way_too(monkeypatch, status):
    def models(headers):
        return ["scripted"] if headers["anthropic-version"] and headers["x-api-key"] == "good" else Fault(status)

    monkeypatch.setenv("OPENAI_API_KEY", "good")
    with ModelServer(None, models) as server:
        assert probed(server.url) == f"scripted at {server.url}"
        server.models = Fault(403)
        assert "the key is unconfirmed" in probed(server.url)


def self_signed(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=loopback"), datetime.timedelta(1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate, pem = builder.add_extension(address, False).sign(key, hashes.SHA256()), serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


def test_an_untrusted_certificate_is_named_and_the_advice_works(tmp_path, monkeypatch):
    with ModelServer(lambda body: "ok", tls=self_signed(tmp_path / "own.pem")) as server:
        for attempt in (lambda: ask(server, tmp_path), lambda: probed(server.url)):
            with pytest.raises(SetupError, match=r"certificate .*self.signed.*SSL_CERT_FILE"):
                attempt()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "own.pem"))
        assert ask(server, tmp_path).reply == "ok"


@pytest.mark.parametrize(
    ("scheme", "fix"), [("socks5", "pip install socksio"), ("socks", "socks5://"), ("http", "A proxy is set")]
)
def test_a_proxy_that_cannot_work_gets_one_line(tmp_path, monkeypatch, scheme, fix):
    for name in ("NO_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    monkeypatch.setitem(sys.modules, "socksio", None)
    with stopped_server() as url:
        monkeypatch.setenv("ALL_PROXY", url.removesuffix("/v1").replace("http://", f"{scheme}://me:hunter2@"))
        with pytest.raises(SetupError, match=fix) as raised:
            ask(SimpleNamespace(url=url), tmp_path)
    assert "hunter2" not in str(raised.value)
