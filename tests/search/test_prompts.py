"""What the presets' prompts say, and what they must not."""

import re

import pytest
from model_server import ModelServer, text_of
from tiny import files, judged, prompts, scripted, search, served

from rewardsmith.config.resolve import combine
from rewardsmith.generate.model_proposer import ModelProposer
from rewardsmith.methods.text2reward.examples import library
from rewardsmith.records.candidates import Brief
from rewardsmith.records.state import SearchState
from rewardsmith.search.setup.configure import configure
from rewardsmith.store.workspace import Workspace


@pytest.fixture
def server():
    with ModelServer(scripted) as server:
        yield server


def first_prompt(folder, **values):
    settings = combine({"task": "minigrid/door-key-5x5", "model.name": "exchange"} | values)
    configure(settings, Workspace.of_run(folder))
    plan = Workspace.of_run(folder).plan("generate", 1)
    return "\n".join(message.text for message in ModelProposer(plan, None).messages(Brief(), SearchState()))


@pytest.fixture
def untried(monkeypatch):
    monkeypatch.setattr("rewardsmith.search.setup.configure.preflight", lambda *_, **__: None)


@pytest.mark.slow
def test_the_prompt_states_how_the_reward_will_really_be_trained(project, untried):
    chosen = {"train.learner": "ppo", "train.steps": 1_000_000, "train.profile": "standard"}
    standard = first_prompt(project / "a", **chosen)
    assert "PPO for up to 1,000,000 steps, in episodes of at most 250 steps. A new action is chosen" in standard
    assert "discount is 0.99 per action, so the learner looks about 100 steps ahead" in standard
    assert not re.search("small budget|little way", standard)
    options = {"train.options": {"gamma": 0.9, "action_repeat": 3, "episode_steps": 60}, "train.probe_share": 0.5}
    own = first_prompt(project / "b", **chosen | options)
    assert "up to 500,000 steps, in episodes of at most 60 steps. Each action is held for 3 steps" in own
    per_step = "(0.965489 per step, the figure to use in potential-based shaping)"
    assert f"discount is 0.9 per action {per_step}, so the learner looks about 30 steps ahead" in own


def test_the_prompt_guesses_no_discount_for_the_users_own_trainer(project, untried):
    (project / "mine.py").write_text("def train(env, steps, seed):\n    return lambda observation: 0\n")
    prompt = first_prompt(project / "a", **{"train.learner": "mine.py", "train.steps": 900})
    assert "the user's own trainer for up to 900 steps" in prompt
    assert "discount" not in prompt


def test_the_address_from_the_environment_is_stored_with_the_search(project, untried, monkeypatch):
    for port in (1, 2):
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{port}/v1")
        configure(combine({"task": "minigrid/door-key-5x5", "model.name": "m"}), files())
        stored = files().plan("generate", 1).model, files().report_plan().settings.model
        assert {model.base_url for model in stored} == {f"http://127.0.0.1:{port}/v1"}


def test_examples_measure_from_the_fingertips():
    codes = [example.code for example in library() if example.task.startswith("metaworld/")]
    assert [("fingertip_pos" in code, "hand_pos" in code) for code in codes] == [(True, False)] * 7


@pytest.mark.slow
def test_eureka_is_shown_its_whole_reply_and_asked_to_review_each_component(project, server, no_distances):
    server.respond = lambda body: f"<think>a draft</think>Some analysis.\n\n{scripted(body)}"
    search("out", served(server), search__candidates=1)
    [[first, _]], [[_, _, answer, outcome]] = prompts("out", 1), prompts("out", 2)
    assert answer == files().proposals(1).candidates[0].reply.removeprefix("<think>a draft</think>")
    assert all(words in outcome for words in ("wholly new one", "or drop it", "go through the components"))
    assert "Keep what worked" not in outcome
    assert "go through the components" not in first


@pytest.mark.slow
def test_era_restates_the_idea_and_shows_components_to_the_judge_alone(project, server, no_distances):
    server.respond = lambda body: (
        "<think>hm</think>Restated." if "Code often drifts" in text_of(body) else scripted(body)
    )
    summary = search("out", served(server), judged(server), method="era-u", search__candidates=1, judge__repeats=1)
    [[_, _, answer, outcome]] = prompts("out", 2)
    assert answer.startswith("Idea: Restated.\n\n```python")
    assert "near_" not in outcome
    graded = [text_of(body) for body in server.requests if "Grade the episode" in text_of(body)]
    assert [bool(re.search(r"frame 2: key=\S+; near_\d+=", text)) for text in graded] == [True, True]
    assert summary.cost.model_calls == len(server.requests)


def test_the_papers_decide_who_sees_the_components():
    seen = {name: combine({"method": name}) for name in ("rda", "era-u", "era-s", "gran-turismo")}
    assert [(s.feedback.components, s.judge.components) for s in seen.values()] == [(False, True)] * 3 + [(True, False)]
