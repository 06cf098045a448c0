"""Language to Rewards: the reward API, and the planner that solves its rewards."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from model_server import ModelServer, text_of
from tiny import files, search, served

from rewardsmith.errors import RewardFault
from rewardsmith.methods.l2r.controller import Controller
from rewardsmith.methods.l2r.reward_api import compile_calls
from rewardsmith.records.arrays import Transitions
from rewardsmith.records.training import Limits
from rewardsmith.rewards.source import RewardSource
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store, read_arrays
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.rollout import rollout
from rewardsmith.tasks.sim.start import make_simulator

L2R = {"method": "l2r", "task": "mujoco/reacher", "search.rounds": 1, "search.candidates": 1, "evaluate.episodes": 1}
CALLS = '```python\nbring_together("fingertip_pos", "goal_pos", weight=2)\nlimit_effort(0.2)\n```'


@pytest.fixture
def reacher(project):
    return describe("mujoco/reacher", Store.default())


def describing(body):
    return "You describe how" in text_of(body)


@pytest.mark.slow
def test_the_coder_sees_only_the_description_and_nothing_is_learned(project):
    def reply(body):
        return f"<think>musing</think>motion-{len(body['messages'])}" if describing(body) else CALLS

    with ModelServer(reply) as server:
        summary = search("out", L2R, served(server), search__rounds=2, search__guidance={2: "Go more slowly."})
    first, coder, second, later_coder = map(text_of, server.requests)
    assert "Bring the two-link arm" in first
    assert "motion-2" in second
    assert "Go more slowly." in second
    assert coder.endswith("motion-2")
    assert later_coder == coder.replace("motion-2", "motion-4")
    assert "two-link" not in coder
    assert "musing" not in coder

    arrays, about = read_arrays(files().reports / summary.winner.policy_file)
    assert not arrays
    assert about["planner"]["reward"] == (files().reports / summary.winner.reward_file).read_text()
    assert (summary.winner.id, summary.cost.model_calls) == ("r2c1", 4)
    # Random actions score about -43.
    assert summary.winner.confirmed.mean > -15
    assert summary.cost.evaluation_steps > 2 * 30 * 50


@pytest.mark.slow
def test_code_outside_the_api_is_refused_also_in_a_repair(project):
    program = "```python\ndef reward(s, a, n):\n    return -n.joint_angles[:, 0]\n```"
    answers = iter([program, program, CALLS])
    with ModelServer(lambda body: "Reach it." if describing(body) else next(answers)) as server:
        search("out", L2R, served(server), seed=1)
    [verified] = files().verdicts(1).candidates
    assert [refusal.cause for refusal in verified.refusals] == ["forbidden"] * 2
    assert "Only calls to these are allowed" in text_of(server.requests[-1])
    assert verified.verdict.components == ("fingertip_pos_to_goal_pos", "effort")


@pytest.mark.slow
def test_without_a_model_the_planner_solves_the_grammars_reward_and_the_baselines(project):
    summary = search("out", L2R, report__baselines=True, report__episodes=1)
    assert (summary.proposer, summary.cost.model_calls) == ("grammar", 0)
    assert summary.baselines["reference"].mean > -15
    assert any("Nothing was learned" in note for note in summary.notes)


def test_calls_compile_to_the_terms_they_name(reacher):
    calls = """
bring_together("fingertip_pos", "goal_pos", offset=[0, 1], weight=2)  # 2 * |(3, 4)|
set_target("joint_angles", [1, -1])
set_target("joint_angles", 0.5, 1, 3)
maximise("joint_velocities", index=0)
minimise("joint_velocities", 1, weight=-0.5)
limit_effort(weight=0.1); stay_alive()
"""
    row = np.array([[4.0, 6.0, 1.0, 1.0, 1.0, 2.0, 7.0, 8.0]])
    with Program(compile_calls(calls, reacher), reacher, Limits()) as program:
        parts = program.components(Transitions(0 * row, np.array([[1.0, 3.0]]), row))
    assert [part.item() for part in parts.values()] == [-10, -3, -4.5, 7, 4, -0.5, 1]


@pytest.mark.parametrize(
    ("calls", "cause", "said"),
    [
        ("import os", "forbidden", "Only calls"),
        ("print('hello')", "forbidden", "Only calls"),
        ("api.stay_alive()", "forbidden", "Only calls"),
        ("for _ in [1]: stay_alive()", "forbidden", "Only calls"),
        ("stay_alive(weight=len('ab'))", "forbidden", "written out"),
        ("maximise(goal_pos)", "forbidden", "written out"),
        ("maximise('goal')", "signature", "Did you mean 'goal_pos'"),
        ("maximise('goal_pos')", "signature", "index="),
        ("maximise('goal_pos', index=2)", "signature", "from 0 to 1"),
        ("maximise('goal_pos', index='0] + x[0')", "signature", "whole number"),
        ("set_target('goal_pos', [1, 2, 3])", "signature", "list of 2"),
        ("set_target('goal_pos', '1 + x')", "signature", "must be a number"),
        ("stay_alive(weight=1e999)", "signature", "must be a number"),
        ("stay_alive(speed=1)", "signature", "speed"),
        ("stay_alive(", "syntax", "not Python"),
    ],
)
def test_anything_else_is_refused_with_its_line(reacher, calls, cause, said):
    with pytest.raises(RewardFault, match=said) as refusal:
        compile_calls(f"limit_effort()\n{calls}", reacher)
    assert (refusal.value.cause, refusal.value.line) == (cause, 2)


@pytest.mark.parametrize(("name", "steps"), [("metaworld/reach", 120), ("mujoco/hopper", 24)])
def test_the_planner_foresees_what_happens_and_leaves_the_episode_replayable(name, steps):
    task, imagined = load_task(name), []
    with closing(make_simulator(task, original=True)) as sim, closing(make_simulator(task)) as twin:

        def pay(batch):
            imagined.append(batch.next_state)
            state = twin.spec.named(batch.next_state)
            if name == "mujoco/hopper":
                return state.forward_velocity
            return -np.linalg.norm(state.fingertip_pos - state.goal_pos, axis=1)

        planner = Controller(
            twin,
            RewardSource("", SimpleNamespace(components=lambda batch: {"pay": pay(batch)})),
            samples=12,
            segments=3,
        )
        planner.begin(3)
        played = rollout(sim, planner, 3, action_repeat=planner.action_repeat, limit=steps)
        replayed = rollout(sim, lambda sim, row: played.episode.actions[sim.steps], 3, limit=steps)
    assert np.array_equal(replayed.episode.states, played.episode.states)
    for turn, rows in enumerate(imagined):
        reached = played.episode.states[(turn + 1) * planner.action_repeat]
        assert np.abs(rows - reached).max(axis=1).min() < 1e-4
    assert played.step_score[80:].all() if name == "metaworld/reach" else played.step_score.mean() > 1
