"""The fields of HumanoidBench and Assistax, against our own MuJoCo running the suite's model.

These run only when REWARDSMITH_SUITE_PYTHON names an interpreter that holds the suite.
"""

import os
import subprocess
from contextlib import closing
from pathlib import Path

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.start import make_simulator
from rewardsmith.tasks.suite_python import SUITE_PYTHON

PYTHON = os.environ.get(SUITE_PYTHON)
pytestmark = pytest.mark.skipif(not PYTHON, reason=f"{SUITE_PYTHON} is not set")


@pytest.fixture(autouse=True)
def _suite_python(monkeypatch):
    monkeypatch.setenv(SUITE_PYTHON, PYTHON)


def model_of(package, path):
    script = f"import importlib.util; print(importlib.util.find_spec({package!r}).origin)"
    found = subprocess.run([PYTHON, "-c", script], capture_output=True, text=True)
    if found.returncode:
        pytest.skip(f"{PYTHON} has no {package}")
    model = mujoco.MjModel.from_xml_path(str(Path(found.stdout.strip()).parent / path))
    return model, mujoco.MjData(model)


def named(sim, row):
    return {name: value[0] for name, value in vars(sim.spec.named(row[None])).items()}


def push_on(model, data, body):
    total, force = np.zeros(3), np.zeros(6)
    for index, contact in enumerate(data.contact):
        mujoco.mj_contactForce(model, data, index, force)
        sign = np.dot([-1, 1], model.geom_bodyid[contact.geom] == model.body(body).id)
        total += sign * force[:3] @ contact.frame.reshape(3, 3)
    return np.linalg.norm(total)


@pytest.mark.parametrize("name", ["walk", "crawl"])
def test_humanoid_fields(name):
    model, data = model_of("humanoid_bench", f"assets/envs/h1_pos_{name}.xml")
    low, high = model.actuator_ctrlrange.T
    with closing(make_simulator(load_task(f"humanoid-bench/{name}"))) as sim:
        start = sim.reset(3)
        assert sim.episode_steps == 1000 and (sim.reset(4) != start).any() and (sim.reset(3) == start).all()
        rng, state, forces = np.random.default_rng(0), named(sim, start), []
        assert_allclose([state["head_height"], state["torso_height"]], [1.68, 1.26], atol=0.02)
        pose = state["joint_angles"]
        for _ in range(30):
            data.qpos[:], data.qvel[:] = np.split(sim.observation(), [model.nq])
            action = (2 * (pose - low) / (high - low) - 1 + rng.normal(0, 0.02, 19)).astype(np.float32)
            data.ctrl[:] = (action + 1) / 2 * (high - low) + low
            mujoco.mj_step(model, data, 10)
            state = named(sim, sim.step(action)[0])
            velocity = data.sensor("pelvis_subtreelinvel").data
            expected = {
                "forward_velocity": velocity[0],
                "sideways_velocity": velocity[1],
                "vertical_velocity": velocity[2],
                "head_height": data.site("head").xpos[2],
                "torso_height": data.site("imu").xpos[2],
                "torso_sideways": data.site("imu").xpos[1],
                "torso_upright": data.body("torso_link").xmat[8],
                "foot_heights": [data.site(f"{side}_foot").xpos[2] for side in ("left", "right")],
                "contact_force": [push_on(model, data, f"{side}_ankle_link") for side in ("left", "right")],
                "joint_torques": data.actuator_force,
                "pelvis_pos": data.qpos[:3],
                "pelvis_quat": data.qpos[3:7],
                "pelvis_angular_velocity": data.qvel[3:6],
                "joint_angles": data.qpos[7:],
                "joint_velocities": data.qvel[6:],
            }
            assert expected.keys() == state.keys()
            for field, value in expected.items():
                assert_allclose(state[field], value, rtol=1e-3, atol=1e-3, err_msg=field)
            forces.append(state["contact_force"].sum())
    weight = 9.81 * model.body("pelvis").subtreemass[0]
    assert 0.5 * weight < np.mean(forces) < 1.5 * weight, "the soles carry the robot"


@pytest.mark.parametrize(
    ("name", "scene", "tip", "target"),
    [
        ("scratch-itch", "wheelchair_scene", "scratcher_point", "itch_pos"),
        ("bed-bathing", "bed_scene", "wiper_centre", "spot_pos"),
        ("arm-manipulation", "bed_scene_armmanip", "platform_center", "forearm_pos"),
    ],
)
def test_assistax_fields(name, scene, tip, target):
    """The tool is steered into the person's arm, so that there is a force to compare."""
    model, data = model_of("assistax", f"envs/assets/{scene}.xml")
    site, jacobian, norm = model.site(tip), np.zeros((3, model.nv)), np.linalg.norm
    with closing(make_simulator(load_task(f"assistax/{name}"))) as sim:
        start = sim.reset(3)
        assert (sim.reset(4) != start).any() and (sim.reset(3) == start).all()
        state, forces, suite_forces = named(sim, start), [], []
        seconds = 0.004 if name == "arm-manipulation" else 0.008
        while sim.steps < 400 and np.count_nonzero(forces) < 30:
            data.qpos[-7:] = state["joint_angles"]
            mujoco.mj_fwdPosition(model, data)
            mujoco.mj_jacSite(model, data, jacobian, None, site.id)
            # Positions lag the joints by one substep.
            assert_allclose(state["tool_pos"], data.site_xpos[site.id], atol=0.01)
            assert abs(state["tool_quat"] @ data.xquat[site.bodyid[0]]) > 0.999
            assert_allclose(state["tool_velocity"], jacobian[:, -7:] @ state["joint_velocities"], atol=0.5)
            # The pad reaches its spot without touching the arm, so from there it goes on to the elbow.
            gap = state["elbow_pos" if name == "bed-bathing" and sim.steps > 160 else target] - state["tool_pos"]
            move = np.linalg.pinv(jacobian[:, -7:], 0.05) @ gap * max(2, 0.1 / norm(gap))
            before, action = state, (state["joint_angles"] + np.clip(move, -0.3, 0.3)) / np.pi
            state = named(sim, sim.step(action)[0])
            obs, reward = sim.observation(), sim.outcome()[0]
            distance = norm(state[target] - state["tool_pos"])
            assert_allclose(state["tool_velocity"] * seconds, state["tool_pos"] - before["tool_pos"], atol=1e-6)
            forces.append(state["contact_force"])
            if name == "arm-manipulation":
                assert_allclose(obs[[18, 28]], [distance, (state["goal_pos"] - state["forearm_pos"])[0]], atol=1e-5)
                continue
            arm = obs[-18:]
            seen = [*state["shoulder_pos"], *state["elbow_pos"], *state["human_joint_angles"]]
            assert_allclose([*arm[:6], *arm[12:15]], seen)
            suite_forces.append(arm[6])
            if name == "scratch-itch":
                assert_allclose(obs[7:11], [distance, *state["itch_pos"]], atol=1e-5)
            elif (wiped := before["spots_left"] - state["spots_left"]) == 0:
                assert reward == pytest.approx(0.1 * np.exp(-(distance**2) / 0.1), abs=1e-4)
            else:
                assert int(reward) == wiped and state["contact_force"] > 0
    assert forces[0] == 0 and np.count_nonzero(forces) == 30
    if suite_forces:
        # The suite counts two of the tool's contacts, and the field counts all.
        assert (np.array(forces) >= np.array(suite_forces) - 1e-3).all()
        assert np.isclose(forces, suite_forces, rtol=1e-4)[np.flatnonzero(suite_forces)].any()
