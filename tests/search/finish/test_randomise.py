"""The physics phase, on a real MuJoCo model whose success test is rigged to the friction."""

from pathlib import Path
from types import SimpleNamespace

import mujoco
import pytest
from model_server import ModelServer, text_of
from tiny import files, search, served

from rewardsmith.methods.dreureka.ranges import bounded, draw_ranges, read_ranges
from rewardsmith.records.summary import RANDOMISATION_FILE, Randomisation
from rewardsmith.store.files import read_record
from rewardsmith.tasks.sim.physics import Physics

TASK = """
from rewardsmith import Field, Task

task = Task(
    env="Reacher-v5",
    goal="Keep the arm still.",
    fields={
        "speed": Field(obs=6, kind="velocity"),
        "friction": Field(get=lambda env: env.model.geom_friction[0, 0], kind="other"),
        "effort": Field(get=lambda env: abs(env.data.ctrl).sum(), kind="other"),
    },
    # Any policy but an idle one passes. A search refuses a test that doing nothing passes.
    success=lambda state: (state.friction >= LOWEST) & (state.friction <= 5) & (state.effort > 0),
    max_steps=8,
)
"""
REWARD = "def reward(state, action, next_state):\n    return {'calm_4711': -next_state.speed ** 2}\n"
BOUNDS = {"friction": (0.5, 5.0), "mass": (1.0, 2.0)}


def run(*more, lowest=0.5, **named):
    Path("arm.py").write_text(TASK.replace("LOWEST", str(lowest)))
    shape = {"method": "dreureka", "task": "arm.py", "search.rounds": 1, "search.candidates": 1, "train.steps": 128}
    return search("out", shape, *more, **named)


def found():
    return read_record(files().winner_folder / RANDOMISATION_FILE, Randomisation)


@pytest.mark.slow
def test_the_model_is_given_the_swept_bounds_and_each_proposal_is_trained(project):
    answers = iter(['{"friction": [0.1, 3], "mass": [0.9, 1.1]}', "I would rather not.", '{"motor": [0.5, 0.6]}'])
    with ModelServer(lambda body: next(answers) if "four multipliers" in text_of(body) else REWARD) as server:
        summary = run(served(server), requests__parallel=1)
    proposing, ranging = text_of(server.requests[0]), text_of(server.requests[-1])
    assert "meant for a real robot" in proposing
    assert "friction: 0.5 to 5 " in ranging
    assert "damping: 0.01 to 10 " in ranging
    assert "calm_4711" not in ranging
    assert files().trainings(1).jobs["r1c1"].physics == {}

    cut, unread, weak = found().proposals
    assert cut.ranges == {"friction": (0.5, 3.0), "mass": (0.9, 1.1)}
    assert cut.message == "Cut to the bounds: friction."
    assert (unread.policy_file, unread.scores) == (None, None)
    # All three share a seed, so only the physics can have made them differ.
    policies = [summary.winner.policy_file, cut.policy_file, weak.policy_file]
    assert len({(files().reports / name).read_bytes() for name in policies}) == 3
    assert len(found().randomised.held_out.seeds) == 2
    assert summary.cost.model_calls == 4
    assert summary.cost.confirmation_steps > found().env_steps > 2 * 128
    assert any("held-out physics" in note and "2 of 3 proposals" in note for note in summary.notes)


@pytest.mark.slow
def test_without_a_model_ranges_are_drawn_and_held_out_physics_differs_from_the_tasks(project):
    summary = run(lowest=1, report__episodes=20, report__randomisations=1)
    assert (found().model, summary.cost.model_calls) == (None, 0)
    assert any("drawn at random" in note for note in summary.notes)
    assert found().sweep.bounds["friction"] == (1.0, 5.0)
    # About half of the held-out episodes draw a friction below 1, and both policies meet the same ones.
    assert found().plain.nominal.mean == 1
    assert 0.2 < found().plain.held_out.mean == found().randomised.held_out.mean < 0.8

    run(lowest=1, report__episodes=20, report__randomisations=0)
    assert not [*files().winner_folder.glob("randomis*")]


@pytest.mark.slow
def test_a_policy_that_never_succeeds_bounds_nothing(project):
    assert any("never succeeds" in note for note in run(lowest=3).notes)
    assert not (files().winner_folder / RANDOMISATION_FILE).exists()


def test_bounds_ignore_gaps_and_allow_for_negative_scores():
    sweep = bounded(-10.0, {"mass": {0.5: -12.0, 0.9: -50.0, 2.0: -12.1}})
    assert (sweep.threshold, sweep.bounds) == (-12.0, {"mass": (0.5, 1.0)})


@pytest.mark.parametrize(
    ("reply", "ranges"),
    [
        ('Not {"mass": [1, 1]} but\n```json\n{"friction": [2, 1]}\n```', {"friction": (1.0, 2.0)}),
        ('{"mass": [7, 9]}', {"mass": (2.0, 2.0)}),
        ('<think>{"mass": [1, 2]}</think>No.', {}),
        ('{"gravity": [1, 2]}', {}),
        ('{"mass": [1, NaN]}', {}),
        ('{"mass": 1}', {}),
        ("{}", {}),
    ],
)
def test_reading_ranges(reply, ranges):
    proposal = read_ranges(reply, BOUNDS)
    assert proposal.ranges == ranges
    assert ranges or proposal.message


def test_drawn_ranges_differ_and_lie_around_1_within_the_bounds():
    drawn = [proposal.ranges for proposal in draw_ranges(BOUNDS, 50, seed=0)]
    assert len({str(ranges) for ranges in drawn}) == 50
    assert all(low <= r[name][0] <= 1 <= r[name][1] <= high for r in drawn for name, (low, high) in BOUNDS.items())


@pytest.mark.parametrize("force", [-1, 300])
def test_half_the_motor_halves_a_muscles_force(force):
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><body><joint name="j" range="-60 60"/><geom size="0.1"/></body></worldbody>'
        f'<actuator><muscle joint="j" force="{force}" lengthrange="-1 1"/></actuator></mujoco>'
    )
    data, forces = mujoco.MjData(model), []
    physics = Physics(SimpleNamespace(env=SimpleNamespace(unwrapped=SimpleNamespace(model=model, data=data))))
    for motor in (1, 0.5):
        physics.set(motor=motor)
        data.act[:], data.qpos[:] = 1, 0.8
        mujoco.mj_forward(model, data)
        forces.append(data.actuator_force[0])
    assert forces[1] == pytest.approx(forces[0] / 2) != 0
