"""The loop against a scripted server."""

import re

import pytest
from model_server import ModelServer, text_of
from task_files import WALKER, WALKER_ENV, save
from tiny import BROKEN, TASK, files, prompts, reward, scripted, search, served

from rewardsmith import api
from rewardsmith.errors import NoWinner, SetupError, WaitingForReplies

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_distances")]


@pytest.fixture
def server():
    with ModelServer(scripted) as server:
        yield server


def test_eureka_feeds_back_the_winners_components_and_keeps_every_call(project, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    summary = search("out", served(server))
    parent = files().state(1).members[summary.rounds[0].best]
    for _system, _task, answer, outcome in prompts("out", 2):
        assert parent.code in answer
        assert re.search(r"- near_\d+: .*\(max .*, mean .*, min ", outcome)
        assert "success rate" in outcome
    assert (summary.cost.model_calls, len(server.requests), summary.model) == (4, 4, "scripted")
    calls = [call for round in (1, 2) for c in files().proposals(round).candidates for call in c.calls]
    assert summary.cost.tokens == sum(call.prompt_tokens + call.completion_tokens for call in calls) > 0
    assert not any(b"very-secret" in path.read_bytes() for path in project.rglob("*") if path.is_file())


def test_best_of_n_asks_the_same_question_every_time(project, server):
    summary = search("out", served(server), method="best-of-n")
    assert len({text_of(body) for body in server.requests}) == 1
    assert len({member.code for member in files().state(2).members.values()}) == 4
    assert not any(candidate.parents for candidate in summary.candidates)


def test_a_search_replays_with_its_server_gone(project):
    with ModelServer(scripted) as server:
        first = search("out", served(server))
    assert search("again", served(server)) == first


def test_guidance_reaches_only_later_rounds_and_repeats_no_call(project, server):
    search("out", served(server), search__rounds=1)
    search("out", served(server), {"search.guidance.2": "Mind the {{ door }}."})
    assert ["Mind the {{ door }}." in text_of(body) for body in server.requests] == [False, False, True, True]


def test_history_summaries_and_the_design_thought(project, server):
    choices = {"generate.history": 2, "feedback.summarise": True, "generate.design_thought": True}
    summary = search("out", served(server), choices, search__rounds=4, search__candidates=1)
    [[_, task, *turns]] = prompts("out", 4)
    members = files().state(3).members
    assert [
        members[id].code in text and members[id].idea in text
        for id, text in zip(("r2c1", "r3c1"), turns[::2], strict=True)
    ] == [True, True]
    assert members["r1c1"].code not in "".join(turns)
    assert all("summary-" in text and "mean per step" not in text for text in turns[1::2])
    assert members["r3c1"].idea.startswith("idea-")
    assert "Pick up the key" in task
    assert summary.cost.model_calls == len(server.requests) == 4 + 3


@pytest.mark.parametrize(("repair", "shown"), [("trace", True), ("resample", False)])
def test_a_bad_then_a_good_reply_give_one_candidate_and_two_calls(project, repair, shown):
    replies = iter([BROKEN, reward(5)])
    with ModelServer(lambda body: next(replies)) as server:
        summary = search("out", served(server), verify__repair=repair, search__rounds=1, search__candidates=1)
    assert ([c.status for c in summary.candidates], summary.cost.model_calls) == (["trained"], 2)
    assert ("no_such_field" in text_of(server.requests[1])) == shown
    assert files().verdicts(1).candidates[0].refusals[0].cause == "error"


def test_repair_is_bounded_and_a_search_of_failures_has_no_winner(project):
    with ModelServer(lambda body: BROKEN) as server, pytest.raises(NoWinner, match="no_such_field"):
        search("out", served(server), verify__repair="trace", verify__attempts=2, search__candidates=1)
    assert len(server.requests) == 2 * 3
    summary = files().summary()
    assert summary.winner is None
    assert [(c.status, c.fitness) for c in summary.candidates] == [("refused", None)] * 2


@pytest.mark.parametrize("context", ["fields", "class", "source"])
def test_the_environments_own_reward_reaches_no_prompt(project, server, context):
    env = WALKER_ENV.replace("-1.0, False, False, {", '-7.654321, False, False, {"secret_reward": 7.654321, ')
    task = save(project, WALKER.replace("from walker_env import Walker", env))
    server.respond = lambda body: "def reward(s, a, n):\n    return n.x\n"
    search("out", served(server), task=task, generate__context=context)
    sent = "".join(map(text_of, server.requests))
    assert "last_move" in sent
    assert ("class State" in sent, "state.x = " in sent) == (context == "class", context == "source")
    assert "7.65" not in sent
    assert "secret_reward" not in sent


def test_a_broken_environment_costs_no_call_and_names_the_users_line(project, server):
    env = WALKER_ENV.replace('print("stepping")', "1 / (15 - self.steps)")
    line = env.splitlines().index("        1 / (15 - self.steps)") + 1
    with pytest.raises(SetupError, match=rf"walker_env.py, line {line}"):
        search("out", served(server), task=save(project, WALKER, walker_env=env))
    assert server.requests == []


def test_check_tries_everything_and_its_estimate_is_met(project, server):
    settings = served(server) | {"method": "eureka", "search.rounds": 2, "search.candidates": 2, "train.steps": 512}
    checked = api.check(TASK, settings)
    assert {"environment", "fields", "learner", "rendering", "model"} <= set(checked.findings)
    assert server.requests == []
    cost = search("out", served(server)).cost
    assert (checked.estimate.env_steps, checked.estimate.model_calls) == (cost.env_steps, cost.model_calls)
    assert cost.tokens / 3 < checked.estimate.tokens < cost.tokens * 3


def test_the_file_exchange_waits_and_resumes(lone_project):
    for round in (1, 2):
        with pytest.raises(WaitingForReplies) as waiting:
            search(model__name="exchange")
        wanted = sorted(set(re.findall(r"\S+\.reply\.txt", str(waiting.value))))
        assert len(wanted) == 2, str(waiting.value)
        for i, name in enumerate(wanted):
            (lone_project / "exchange" / name.rpartition("/")[2]).write_text(f"```python\n{reward(10 * round + i)}```")
    assert [c.status for c in search(model__name="exchange").candidates] == ["trained"] * 4
