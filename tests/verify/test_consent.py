"""On a machine without seccomp, model-written code runs only after the user opts in."""

import sys
from pathlib import Path

import pytest
from model_server import ModelServer
from tiny import TASK, scripted, search, served

from rewardsmith import api
from rewardsmith.config.resolve import resolve
from rewardsmith.errors import SetupError
from rewardsmith.sandbox import process
from rewardsmith.verify.consent import OPT_IN, require_consent, sandbox_layers

ONE = {"search.rounds": 1, "search.candidates": 1}


@pytest.fixture
def unconfined(monkeypatch):
    monkeypatch.setattr(process, "protections", lambda: ("rlimits",))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_linux_needs_no_consent():
    require_consent(resolve({"model.name": "any"}))
    assert "seccomp" in sandbox_layers() and OPT_IN not in sandbox_layers()


@pytest.mark.parametrize("held", [("rlimits",), ("landlock", "rlimits")])
@pytest.mark.parametrize("value", ["", "0", "false"])
def test_only_seccomp_or_an_explicit_yes_lets_a_models_code_run(monkeypatch, held, value):
    monkeypatch.setattr(process, "protections", lambda: held)
    monkeypatch.setenv(OPT_IN, value)
    with pytest.raises(SetupError, match=f"{OPT_IN}=1"):
        require_consent(resolve({"model.name": "any"}))
    monkeypatch.setenv(OPT_IN, "1")
    require_consent(resolve({"model.name": "any"}))
    assert "runs unconfined" in sandbox_layers()


@pytest.mark.slow
@pytest.mark.usefixtures("unconfined")
def test_the_grammar_and_own_files_need_no_consent_but_a_models_reply_does(project):
    assert "no Landlock or seccomp" in api.check(TASK).findings["sandbox"]
    assert search("out", ONE).winner
    assert api.verify(["out/winner/reward.py"], TASK)[0].ok
    Path("reply.md").write_text(f"Try this.\n```python\n{Path('out/winner/reward.py').read_text()}```\n")
    with pytest.raises(SetupError, match=r"reply\.md was written by a model"):
        api.verify(["reply.md"], TASK)


@pytest.mark.slow
@pytest.mark.usefixtures("unconfined")
def test_a_models_search_is_refused_before_any_reply_and_its_winner_afterwards(lone_project, monkeypatch):
    with ModelServer(scripted) as server:
        for attempt in (lambda: search("out", ONE, served(server)), lambda: api.check(TASK, served(server))):
            with pytest.raises(SetupError, match=OPT_IN):
                attempt()
        assert not server.requests
        monkeypatch.setenv(OPT_IN, "1")
        assert search("out", ONE, served(server)).winner
    assert not any(b"unconfined" in path.read_bytes().lower() for path in Path("out").rglob("*.json"))
    monkeypatch.delenv(OPT_IN)
    for attempt in (
        lambda: api.audit("out/winner/reward.py", TASK, steps=64),
        lambda: search("next", ONE, search__after="out"),
        lambda: search("next", ONE, search__start_from=["out/winner/reward.py"]),
    ):
        with pytest.raises(SetupError, match=OPT_IN):
            attempt()
