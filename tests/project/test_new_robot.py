"""`new` drafts a task from an MJCF file, or from a factory of vector environments."""

from pathlib import Path

import numpy as np
import pytest
from robot_files import ARM, DOG_FILES, save_dog, uncomment_requirements
from task_files import save

from rewardsmith import api
from rewardsmith.errors import InputError
from rewardsmith.evaluate.benchmark import RolloutJob, roll_out
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import inputs_of, load_task, task_ref
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.video import render


def test_a_legged_robot_needs_only_its_requirements(project):
    draft = api.new(str(save_dog(Path("my robot"))), 'Walk "ahead".')
    task = load_task("task.py")
    robot = task.vector_env
    assert draft.ok and task.goal == 'Walk "ahead".' and task.measure == "score"
    assert len(draft.todo) == 2 and "no actuators" in draft.todo[1]
    assert (robot.base, robot.feet, robot.floor) == ("trunk", ["geom_4", "geom_7", "geom_10", "geom_13"], True)
    assert robot.pose == {"* knee": -1.4, "* hip": pytest.approx(0.7, abs=0.02)} and list(robot.motors) == ["*"]
    assert {"air_time", "torques", "body_positions", "sensor_imu_gyro"} <= task.fields.keys()
    assert all(field.doc and field.kind for field in task.fields.values())
    assert "hind [l] knee, it's hip" in task.fields["joint_angles"].doc

    uncomment_requirements(draft.file)
    info = describe("task.py", Store.default())
    assert len(info.requirements) == 7 and info.side_by_side
    assert [each.name for each in info.requirements if not each.idle_meets] == ["speed_error"]
    assert {field.role: field.size for field in info.fields if field.role} == {"foot_contact": 4, "body_contact": 9}


@pytest.mark.slow
def test_a_robot_without_a_light_or_a_camera_is_filmed(project):
    api.new(str(save_dog(project)), "Walk.")
    if problem := render.rendering_problem("task.py"):
        assert "OpenGL" in problem
        pytest.skip(problem)
    store = Store.default()
    info = describe("task.py", store)
    scored = roll_out(RolloutJob(task=info.ref, policy="random", first_seed=0, episodes=1), info, store)
    first, later = render.frames("task.py", store.get_episodes(scored.episodes)[0], [0, 8], 120)
    assert first.mean() > 60 and np.abs(first.astype(int) - later)[20:70, 35:85].max() > 20


def test_an_arm_keeps_its_actuators_and_its_keyframe(project):
    Path("arm.mjcf").write_text(ARM)
    assert api.new("arm.mjcf", "Touch the cube.", "tasks/arm.py").ok
    task = load_task("tasks/arm.py")
    robot = task.vector_env
    assert (robot.base, robot.motors, robot.keyframe, robot.ctrl_ranges) == (None, {}, "home", {"elbow": (-2, 2)})
    assert robot.points == {"effector_position": "tool", "object_position": "cube"} and robot.floor
    assert [field.role for field in task.fields.values() if field.role] == ["effector", "object"]
    uncomment_requirements(Path("tasks/arm.py"))
    assert [each.idle_meets for each in describe("tasks/arm.py", Store.default()).requirements] == [False, True, True]


@pytest.mark.parametrize("in_project", [True, False])
def test_editing_any_of_the_robots_files_changes_the_fingerprint(project, tmp_path_factory, in_project):
    out, folder = "task.py", Path("my robot") if in_project else tmp_path_factory.mktemp("robots")
    api.new(str(save_dog(folder)), "Walk.", out)
    assert "package:mujoco" in inputs_of(out).values
    fingerprints = [task_ref(out).fingerprint]
    for name in DOG_FILES:
        path = folder / name
        path.write_bytes(path.read_bytes().replace(b".05", b".06"))
        fingerprints.append(task_ref(out).fingerprint)
    assert len(set(fingerprints)) == 4
    assert load_task(out).vector_env.scene.model.geom("geom_0").size[1] == 0.06


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("robot.urdf", "<robot name='r'><link name='a'/></robot>", "is a URDF file"),
        ("robot.xml", "<?xml version='1.0'?><robot name='r'/>", "is a URDF file"),
        ("robot.xml", "", "not an MJCF model"),
        ("robot.xml", ARM[:300], "MuJoCo cannot load robot.xml"),
        ("robot.xml", DOG_FILES["dog.xml"], "legs.xml"),
        ("robot.xml", "<mujoco/>", "has no joint"),
        (
            "robot.xml",
            "<mujoco><worldbody><body><freejoint/><geom size='1'/></body></worldbody></mujoco>",
            "no actuator",
        ),
        ("other.xml", None, "There is no file"),
    ],
)
def test_a_file_that_is_no_robot_writes_nothing(project, name, text, says):
    if text is not None:
        Path(name).write_text(text, "utf-8")
    with pytest.raises(InputError, match=says):
        api.new(name, "Go.")
    assert not Path("task.py").exists()


BATCHES = """
import gymnasium, numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.vector import AutoresetMode, VectorEnv

def cars(copies):
    return gymnasium.make_vec("MountainCar-v0", copies, vectorization_mode="sync")

def by_keyword(mode="sync", *, num_envs=64):
    return gymnasium.make_vec("MountainCar-v0", num_envs, vectorization_mode=mode)

def fixed():
    return cars(4)

class Tensors:
    single_observation_space, single_action_space = Dict(policy=Box(-99, 99, (2,))), Box(-1, 1, (1,))
    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}

    def __init__(self, num_envs=4096, final=False):
        import torch
        self.num_envs, self.final, self.state = num_envs, final, torch.zeros(num_envs, 2)
        self.observation_space, self.action_space = Dict(policy=Box(-99, 99, (num_envs, 2))), Box(-1, 1, (num_envs, 1))

    def reset(self, *, seed=None, options=None):
        return {"policy": self.state.zero_().clone()}, {}

    def step(self, actions):
        self.state[:, 0] += actions[:, 0]
        self.state[:, 1] += 1
        last, cut, extras = self.state.clone(), self.state[:, 1] >= 20, {"log": {"episodes": 1}}
        self.state[cut] = 0
        extras |= {"final_obs": {"policy": last}} if self.final else {}
        return {"policy": self.state.clone()}, last[:, 0], cut & False, cut, extras

class Batch(Tensors, VectorEnv): pass

class Isaac(Tensors, gymnasium.Env): pass
"""


@pytest.mark.parametrize("factory", ["cars", "by_keyword"])
def test_a_factory_of_vector_environments(project, factory):
    save(project, BATCHES, "batches.py")
    assert api.new(f"batches:{factory}", "Reach the flag.").ok
    task = load_task("task.py")
    assert task.env is None and task.vector_env(3).num_envs == 3
    assert [field.doc for field in task.fields.values()][1] == "velocity of the car"


@pytest.mark.slow
def test_a_batch_of_tensors_that_resets_itself(project):
    pytest.importorskip("torch")
    save(project, BATCHES, "tensors.py")
    assert api.new("tensors:Batch", "Go right.", env_kwargs={"final": True}).ok
    assert (load_task("task.py").fields["policy"].obs, load_task("task.py").max_steps) == ("policy", 20)
    with pytest.raises(InputError, match=r"Isaac steps many copies.*VectorEnv"):
        api.new("tensors:Isaac", "Go right.", "isaac.py")
    draft = api.new("tensors:Batch", "Go right.", "lost.py")
    assert not draft.ok and "final_obs" in draft.todo[0]


def test_a_batch_of_a_fixed_size_is_refused(project):
    save(project, BATCHES, "sized.py")
    with pytest.raises(InputError, match="take the number of copies"):
        api.new("sized:fixed", "Go.")
    with pytest.raises(InputError, match="Leave that --arg out"):
        api.new("sized:by_keyword", "Go.", env_kwargs={"num_envs": 8})
