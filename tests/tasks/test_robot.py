"""`Robot`: an MJCF file as a vector environment."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest
from robot_files import ARM, save_dog

from rewardsmith import Motor, Robot
from rewardsmith.errors import SetupError


@pytest.fixture
def dog(tmp_path):
    return Robot(
        save_dog(tmp_path),
        base="trunk",
        feet=["geom_4", "geom_7", "geom_10", "geom_13"],
        floor=True,
        pose={"* hip": 0.7, "* knee": -1.4},
        motors={"*": Motor(kp=8, kv=0.2, max_force=4, armature=0.002)},
        timestep=0.005,
        max_tilt=1.0,
        min_height=0.12,
    )


@pytest.fixture
def arm(tmp_path):
    (tmp_path / "arm.xml").write_text(ARM)
    points = {"tip": "tool"}
    return Robot(tmp_path / "arm.xml", keyframe="home", floor=True, points=points, ctrl_ranges={"elbow": (-2, 2)})


def hold(env, action, steps):
    """The last step's `terminated` and `info`."""
    env.reset(seed=0)
    for _ in range(steps):
        _, _, terminated, _, info = env.step(np.broadcast_to(action, env.action_space.shape))
    return terminated, info


def test_a_standing_robot_has_its_weight_on_its_feet(dog):
    env = dog(1)
    start = env.reset(seed=0)[1]
    assert not start["foot_contact"].any() and 0 < start["foot_heights"].min() < 0.02
    terminated, info = hold(env, 0, 50)
    assert not terminated.any() and info["foot_contact"].all() and not info["body_contact"].any()
    assert info["foot_forces"].sum() == pytest.approx(9.81 * 2.68, rel=0.02)
    assert np.abs(info["foot_heights"]).max() < 0.006 and info["foot_speeds"].max() < 0.02
    assert info["torques"] == pytest.approx(-8 * info["joint_angles"], abs=0.02)


def test_a_planted_foot_has_no_height_however_high_the_robot_is_dropped_from(tmp_path):
    (tmp_path / "pogo.xml").write_text("""
        <mujoco><worldbody><geom type="plane" size="0 0 1" pos="0 0 0.1"/>
          <body name="trunk"><joint type="slide" axis="0 0 1"/><geom size="0.05" pos="0 0 0.3"/>
            <body><joint name="leg" type="slide" axis="0 0 1" damping="50"/><geom name="foot" size="0.03"/></body>
          </body></worldbody>
          <actuator><position joint="leg" kp="500"/></actuator>
          <keyframe><key name="high" qpos="0.25 0"/></keyframe></mujoco>""")
    pogo = Robot(tmp_path / "pogo.xml", base="trunk", feet=["foot"], keyframe="high")
    assert pogo.scene.foot_gaps == pytest.approx([0.25 - 0.03 - 0.1])
    info = hold(pogo(1), 0, 300)[1]
    assert info["foot_contact"].all() and info["foot_heights"] == pytest.approx(0, abs=0.002)


def test_a_fall_terminates_and_shows_as_body_contact(dog):
    terminated, info = hold(replace(dog, motors={"*": Motor(kp=0.01, kv=0.01)})(1), 0, 50)
    assert terminated.all() and info["body_contact"].any()


def test_the_fields_are_those_of_plain_mujoco(dog):
    env, rng = dog(1), np.random.default_rng(0)
    model, data = env.model, mujoco.MjData(env.model)
    data.qpos[:] = env.scene.start
    data.qpos[7:] += env.reset(seed=0)[1]["joint_angles"][0]
    for action in rng.uniform(-1, 1, (20, 8)):
        info = env.step(action[None])[4]
        data.ctrl[:] = np.tile([0.7, -1.4], 4) + 0.4 * action
        mujoco.mj_step(model, data, 3)
        position, velocity = data.qpos[:3].copy(), data.qvel[:6].copy()
        mujoco.mj_step(model, data)
    rotation = data.body("trunk").xmat.reshape(3, 3)
    assert info["joint_speeds"][0] == pytest.approx(data.qvel[6:], abs=1e-4)
    assert info["position"][0] == pytest.approx(position, abs=1e-4)
    assert info["velocity"][0] == pytest.approx(velocity[:3] @ rotation, abs=1e-4)
    assert info["up"][0] == pytest.approx(rotation[2], abs=1e-4)
    assert info["angular_velocity"][0] == pytest.approx(velocity[3:], abs=1e-4)
    assert env.sensor("IMU gyro") == pytest.approx(info["angular_velocity"])
    assert env.sensor("sensor_1").shape == (1,)


def test_a_copy_depends_only_on_its_seed_and_actions(dog):
    dog = replace(dog, command=[(0.5, 1.0)])
    one, many, actions = dog(1), dog(3), np.random.default_rng(0).uniform(-1, 1, (20, 3, 8))
    one.reset(seed=7)
    many.reset(seed=[1, 7, 2])
    for action in actions:
        many.reset(options={"reset_mask": np.array([True, False, False])})
        obs, *_, info = many.step(action)
        assert np.array_equal(one.step(action[1:2])[0][0], obs[1])
    assert np.array_equal(obs[:, -1:], info["command"]) and len(set(obs[:, -1])) == 3 and obs[:, -1].min() >= 0.5


def test_the_files_own_actuators_span_their_ranges(arm):
    assert arm.scene.controls == pytest.approx(np.array([[0.6, -2], [1, 0], [1.4, 2]]))
    assert replace(arm, action_scale=1).scene.controls[2, 0] == pytest.approx(np.pi / 2)
    info = hold(arm(1), [0, 0.5], 5)[1]
    assert info["torques"][0, 1] == 1 and info["other_qpos"].shape == (1, 7) and "height" not in info


def test_a_motor_replaces_the_files_actuator(arm):
    env = replace(arm, motors={"elbow": Motor(kp=10, kv=0.5)}, ctrl_ranges={})(1)
    info = hold(env, [-1, 1], 60)[1]
    assert env.model.nu == 2 and info["joint_angles"][0] == pytest.approx([-0.4, 0.4], abs=0.01)
    assert info["tip"][0] == pytest.approx([*(0.2 * (f(0.6) + f(1.5)) for f in (np.cos, np.sin)), 0.5], abs=0.005)


def test_a_simulation_that_diverges_terminates_at_its_last_sound_state(arm, project):
    env = replace(arm, motors={"elbow": Motor(kp=1e9, kv=0)}, ctrl_ranges={})(1)
    start = env.reset(seed=0)[0]
    obs, _, terminated, _, _ = env.step(np.ones((1, 2)))
    assert terminated.all() and env.diverged.all() and np.array_equal(obs, start)


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"base": "trunc"}, "Did you mean 'trunk'"),
        ({"feet": ["geom_1"]}, "collides with nothing"),
        ({"feet": "geom_4"}, "a list of names"),
        ({"pose": {"* knee": -80}}, "angles are radians"),
        ({"motors": {"*_knee": Motor(kp=1, kv=1)}}, "matches none of: fl hip"),
        ({"motors": {"*": (35, 1)}}, "a Motor for each joint"),
        ({"motors": {}}, "no actuators"),
        ({"floor": False}, "Set floor=True"),
        ({"base": None}, "for a robot with a `base`"),
        ({"points": {"height": "imu"}}, "Rename it"),
        ({"command": (0, 1)}, "a list of pairs"),
    ],
)
def test_a_wrong_argument_is_named(dog, changes, says):
    with pytest.raises(SetupError, match=says):
        replace(dog, **changes)(1)
