"""The contract that every built-in task keeps."""

import os
import subprocess
import sys
from collections import Counter
from contextlib import closing

import numpy as np
import pytest

from rewardsmith.errors import InputError
from rewardsmith.tasks.field_source import field_source
from rewardsmith.tasks.loading.catalog import BUILT_IN, load_task, task_files, task_ref
from rewardsmith.tasks.sim.rollout import random_actor, rollout
from rewardsmith.tasks.sim.start import make_simulator

HERE = [name for name in BUILT_IN if name.startswith(("metaworld/", "mujoco/", "minigrid/"))]
MINIGRID = [name for name in BUILT_IN if name.startswith("minigrid/")]


def metaworld_truth(env, before):
    positions, quats, body = env._get_pos_objects(), env._get_quat_objects(), env.data.body
    truth = {
        "hand_pos": body("hand").xpos,
        "fingertip_pos": (env.data.site("leftEndEffector").xpos + env.data.site("rightEndEffector").xpos) / 2,
        "gripper_opening": min(1, np.linalg.norm(body("leftclaw").xpos - body("rightclaw").xpos) / 0.1),
        "object_pos": positions[:3],
        "object_quat": quats[:4],
        "goal_pos": env._target_pos,
    }
    if len(positions) > 3:
        truth |= {"second_object_pos": positions[3:], "second_object_quat": quats[4:]}
    return truth


def centre(env):
    """The point whose speed each runner's own reward pays for."""
    if env.spec.name == "Humanoid":
        return np.average(env.data.xipos, axis=0, weights=env.model.body_mass)[:2]
    return env.data.body("torso").xpos[:2].copy() if env.spec.name == "Ant" else env.data.qpos[:2].copy()


def mujoco_truth(env, before):
    q, v, name = env.data.qpos, env.data.qvel, env.spec.name
    if name == "InvertedPendulum":
        return {"cart_position": q[0], "pole_angle": q[1], "cart_velocity": v[0], "pole_angular_velocity": v[1]}
    if name == "Reacher":
        tip, goal = (env.get_body_com(body)[:2] for body in ("fingertip", "target"))
        return {"fingertip_pos": tip, "goal_pos": goal, "joint_angles": q[:2], "joint_velocities": v[:2]}
    forward, sideways = (centre(env) - before) / env.dt
    truth = {"forward_velocity": forward, "joint_angles": q[-env.model.nu :]}
    truth["joint_velocities"] = v[-env.model.nu :]
    if name == "Swimmer":
        return truth | {"sideways_velocity": sideways, "heading": q[2], "heading_velocity": v[2]}
    if name in ("Ant", "Humanoid"):
        w, x, y, z = q[3:7]
        truth |= {"sideways_velocity": sideways, "vertical_velocity": v[2], "torso_height": q[2]}
        upright = w * w - x * x - y * y + z * z
        return truth | {"torso_quat": q[3:7], "torso_upright": upright, "torso_angular_velocity": v[3:6]}
    truth |= {"torso_height": q[1], "torso_pitch": q[2]}
    return truth | {"vertical_velocity": v[1], "torso_pitch_velocity": v[2]}


def minigrid_truth(env, before):
    """From the encoded grid. `before` is the cell of the door that was locked at the start."""
    from minigrid.core.constants import OBJECT_TO_IDX

    grid, here = env.grid.encode(), np.array(env.agent_pos)

    def cell(*kinds):
        found = np.argwhere(np.isin(grid[..., 0], [OBJECT_TO_IDX[kind] for kind in kinds]))
        return found[0] if len(found) else here

    door, goal = env.grid.get(*before), cell("goal", "ball")
    return {
        "agent_pos": here,
        "facing": env.dir_vec,
        "key_pos": cell("key"),
        "door_pos": before,
        "goal_pos": goal,
        "has_key": bool(env.carrying) and env.carrying.type == "key",
        "door_unlocked": not door.is_locked,
        "door_open": door.is_open,
        "at_goal": (goal == here).all(),
    }


TRUTH = {"metaworld": metaworld_truth, "mujoco": mujoco_truth, "minigrid": minigrid_truth}


def assert_fields_match(sim, row, before):
    truth = TRUTH[sim.task.suite](sim.env.unwrapped, before)
    fields = vars(sim.spec.named(row[None]))
    assert fields.keys() == truth.keys()
    for name, value in truth.items():
        np.testing.assert_allclose(fields[name][0], value, atol=1e-9, err_msg=name)


def locked_door(env):
    return np.argwhere(env.grid.encode()[..., 2] == 2)[0]


def wander(sim, seed, steps=12):
    return rollout(sim, random_actor(sim.action, np.random.default_rng(0)), seed, limit=steps)


@pytest.mark.slow
@pytest.mark.parametrize("name", HERE)
def test_contract(name):
    task = load_task(name)
    assert name.startswith(f"{task.suite}/") and task.goal.endswith(".") and task.action_doc
    assert all(field.doc and field.kind for field in task.fields.values())
    assert task.measure == ("score" if task.suite == "mujoco" else "success")
    with closing(make_simulator(task)) as sim:
        env, first = sim.env.unwrapped, wander(sim, 1)
        starts, seen = [], []
        for seed in (2, 3, 4):
            starts.append(sim.reset(seed))
            seen.append(sim.observation())
        assert len({start.tobytes() for start in starts}) > 1, "different seeds, different starts"
        if task.suite == "minigrid":
            assert len(np.unique(seen, axis=0)) == len(np.unique(starts, axis=0))
        elif "goal_pos" in task.fields:
            goal = sim.spec.named(starts[-1][None]).goal_pos[0]
            assert goal.any() and np.isin(goal, seen[-1]).all(), "the policy sees the goal"

        before = {"mujoco": lambda: centre(env), "minigrid": lambda: locked_door(env)}.get(task.suite, list)()
        row, *_ = sim.step(first.episode.actions[0])
        assert_fields_match(sim, row, before)

        again = wander(sim, 1)
        np.testing.assert_array_equal(again.episode.states, first.episode.states)
        np.testing.assert_array_equal(again.reference, first.reference)

    assert not any("reward" in f"{name} {field_source(field)}" for name, field in task.fields.items())
    if np.ptp(first.reference) > 0:
        columns = first.episode.states[1:].T
        assert not any(np.allclose(column, first.reference) for column in columns), "the reward leaks"
    if task.suite == "metaworld":
        read = np.concatenate([np.arange(39)[field.obs] for field in task.fields.values() if not field.get], None)
        assert not np.isin(read, range(18, 36)).any(), "the previous frame leaks"
        moved = sim.spec.named(np.diff(first.episode.states[:2], axis=0))
        assert np.abs([moved.object_pos, moved.goal_pos]).max() < 0.02, "the first state is stale"


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name.startswith("physical/")])
def test_a_physical_score_is_in_metres(name):
    with closing(make_simulator(load_task(name))) as sim:
        env = sim.env.unwrapped
        sim.reset(1)
        start = None if name == "physical/reacher" else centre(env)[0]
        score = wander(sim, 1, steps=50).score
        if start is None:
            assert score == pytest.approx(
                -np.linalg.norm((env.get_body_com("fingertip") - env.get_body_com("target"))[:2])
            )
        else:
            assert score == pytest.approx(centre(env)[0] - start, abs=0.02)


def test_the_suites_are_whole():
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS

    assert Counter(name.partition("/")[0] for name in BUILT_IN) == {
        "metaworld": 50,
        "mujoco": 8,
        "minigrid": 3,
        "gridworld": 1,
        "humanoid-bench": 2,
        "assistax": 3,
        "quadruped": 4,
        "limits": 8,
        "physical": 7,
    }
    assert {f"metaworld/{name.removesuffix('-v3')}" for name in ALL_V3_ENVIRONMENTS} <= BUILT_IN.keys()
    assert len({task_ref(name).fingerprint for name in HERE}) == 61
    endless = {name for name in HERE if not BUILT_IN[name].can_terminate and BUILT_IN[name].suite != "metaworld"}
    assert endless == {"mujoco/half-cheetah", "mujoco/swimmer", "mujoco/reacher"}


def test_names_take_any_letter_case_and_suggest_the_nearest():
    assert task_ref(" MetaWorld/Window-Open ") == task_ref("metaworld/window-open")
    assert task_files("MUJOCO/ant") == []
    with pytest.raises(InputError, match="Did you mean 'mujoco/half-cheetah'"):
        load_task("mujoco/halfcheetah")


def test_a_simulator_is_imported_only_when_it_is_run():
    script = """
import sys
from rewardsmith.tasks.loading.catalog import task_names, task_ref, load_task
loaded = lambda: sorted({"metaworld", "mujoco", "minigrid"} & sys.modules.keys())
[load_task(name) if name.startswith(("assistax", "humanoid")) else task_ref(name) for name in task_names()]
print(loaded())
load_task("minigrid/door-key-5x5").make_env()
print(loaded())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["[]", "['minigrid']"]


def test_an_invalid_opengl_backend_does_not_stop_a_simulator():
    script = """
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.start import make_simulator
print([len(make_simulator(load_task(name)).reset(0)) for name in ("mujoco/hopper", "metaworld/reach")])
"""
    variables = os.environ | {"MUJOCO_GL": "nonsense"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True, env=variables)
    assert done.stdout == "[11, 17]\n" and done.stderr.count("Ignoring MUJOCO_GL=nonsense") == 1


@pytest.mark.parametrize("name", MINIGRID)
def test_the_minigrid_expert_succeeds_after_blunders_and_fields_follow_it(name):
    sim, rng = make_simulator(load_task(name)), np.random.default_rng(0)
    expert, blunder = sim.task.expert(), random_actor(sim.action, rng)
    for seed in range(12):
        row, door, terminated = sim.reset(seed), locked_door(sim.env.unwrapped), False
        while not terminated:
            blunders = sim.steps < 60 and rng.random() < 0.5
            row, terminated, truncated = sim.step(blunder(sim, row) if blunders else expert(sim))
            assert_fields_match(sim, row, door)
            reward, success = sim.outcome()
            assert not truncated and success == terminated == (reward > 0)
            assert sim.env.observation_space.contains(sim.observation())


def test_minigrid_offsets_are_in_the_agents_frame():
    sim = make_simulator(load_task("minigrid/door-key-8x8"))
    sim.reset(0)
    world = sim.env.unwrapped
    world.agent_pos, world.agent_dir = (6, 4), 0
    # Turning right faces down the grid, with the goal at (6, 6) straight ahead and the outer wall on the left.
    sim.step(np.array([1.0]))
    assert sim.observation()[8:12].tolist() == [2 / 8, 1, 0, 0]
    assert sim.observation()[24:28].tolist() == [1, 0, 0, 0]
    sim.step(np.array([0.0]))
    assert sim.observation()[8:12].tolist() == [0, 0, 2 / 8, 1]


def test_minigrid_renders_the_whole_grid():
    sim = make_simulator(load_task("minigrid/door-key-5x5"), render=True)
    sim.reset(0)
    frame = sim.render()
    assert frame.shape == (160, 160, 3)
    assert frame[112, 112].tolist() == [0, 255, 0]
