import os
import signal

import imageio_ffmpeg
import numpy as np
import psutil
import pytest
from painted import PaintedTask

from rewardsmith.errors import SetupError
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.rollout import random_actor, rollout
from rewardsmith.tasks.sim.start import make_simulator
from rewardsmith.tasks.video import render

pytestmark = pytest.mark.slow


def random_episode(name, steps):
    sim = make_simulator(load_task(name))
    return rollout(sim, random_actor(sim.action, np.random.default_rng(0)), 3, limit=steps).episode


def rows_of(mask):
    """Where the marked pixels lie on average, from 0 at the top to 1 at the bottom."""
    assert mask.any()
    return np.nonzero(mask)[0].mean() / len(mask)


def needs_opengl(name):
    if (problem := render.rendering_problem(name)) and "libosmesa6" in problem and "no-such" not in problem:
        pytest.skip(problem)


def test_one_keyless_child_draws_just_the_states_asked_for(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    task = PaintedTask(tmp_path)
    assert render.rendering_problem(task.name) is None
    [(child, _, _)] = task.drawn()
    pictures = render.frames(task.name, task.episode(5, seed=7), [20, 0, 3, 3], 60)
    assert [(picture.shape, picture.mean()) for picture in pictures] == [((30, 60, 3), n) for n in (107, 7, 22, 22)]
    assert task.drawn() == [(child, level, False) for level in (7, 22, 107)]
    assert child != os.getpid()
    assert not caplog.records

    os.kill(child, signal.SIGTERM)
    while psutil.Process(child).status() != psutil.STATUS_ZOMBIE or psutil.Process(child).num_threads() > 1:
        pass
    assert render.frames(task.name, task.episode(1), [2], 60)[0].mean() == 2


def test_a_video_is_h264_that_shows_the_episode_and_repeats_exactly(tmp_path):
    task = PaintedTask(tmp_path, frame="np.full((47, 90, 3), self.level, np.uint8)")
    data = render.video(task.name, task.episode(10), original=True)
    (tmp_path / "clip.mp4").write_bytes(data)
    about, *pictures = imageio_ffmpeg.read_frames(str(tmp_path / "clip.mp4"))
    assert (about["codec"], about["pix_fmt"][:7]) == ("h264", "yuv420p")
    assert [np.frombuffer(p, np.uint8).mean() for p in pictures] == pytest.approx(range(0, 201, 10), abs=3)
    assert render.video(task.name, task.episode(10), original=True) == data


def test_a_replay_that_drifts_is_warned_of(tmp_path, caplog):
    task = PaintedTask(tmp_path, start="100.0 if self.render_mode else 0.0")
    render.frames(task.name, task.episode(1), [1], 32)
    assert "other states than were recorded" in caplog.text


@pytest.mark.parametrize(("frame", "words"), [("None", "rgb_array"), ("os._exit(1)", "crashed")])
def test_a_task_that_cannot_be_drawn_gives_one_line(tmp_path, monkeypatch, frame, words):
    monkeypatch.setattr(render, "_backends", lambda: ["osmesa"])
    task = PaintedTask(tmp_path, frame=frame)
    problem = render.rendering_problem(task.name)
    assert words in problem and "\n" not in problem
    with pytest.raises(SetupError, match=words):
        render.frames(task.name, task.episode(1), [0], 32)


@pytest.mark.skipif(not psutil.LINUX, reason="names a Linux package")
def test_without_opengl_the_line_says_what_to_install(monkeypatch):
    monkeypatch.setattr(render, "_backends", lambda: ["disable"])
    assert "libosmesa6" in render.rendering_problem("mujoco/hopper")


def test_metaworld_is_upright_in_both_simulators(caplog):
    name = "metaworld/window-open"
    needs_opengl(name)
    episode = random_episode(name, 10)
    lean, original = (render.frames(name, episode, [10], 128, original=o)[0].astype(int) for o in (False, True))
    red, green, blue = lean.transpose(2, 0, 1)
    arm, wood = red > 3 * green + 20, (red > green + 15) & (red < 2 * green) & (green > blue + 8)
    assert rows_of(arm) < 0.5 < rows_of(wood)
    assert np.abs(lean - original).mean() < 1
    assert not caplog.records


def test_gym_mujoco_is_upright_and_followed_even_if_the_chosen_backend_is_broken(monkeypatch):
    name = "mujoco/half-cheetah"
    sim = make_simulator(load_task(name))
    stride = np.array([1.0, 0, 0, -1, 0, 0])
    episode = rollout(sim, lambda sim, row: stride * np.sign(np.sin(sim.steps)), 0).episode
    assert abs(sim.env.unwrapped.data.qpos[0]) > 5, "it must travel out of a fixed camera's view"
    monkeypatch.setenv("MUJOCO_GL", "no-such-backend")
    needs_opengl(name)
    start, end = (picture.astype(int) for picture in render.frames(name, episode, [0, len(episode)], 128))
    sky, chequered_floor = start[:8], start[-32:]
    assert chequered_floor.std() > 2 * sky.std()
    assert (end[..., 0] > end[..., 2] + 30).mean() > 0.005, "the tan body is in view"


def test_a_pygame_task_is_upright_without_opengl(tmp_path, monkeypatch):
    monkeypatch.setattr(render, "_backends", lambda: ["disable"])
    (tmp_path / "car.py").write_text(
        "from rewardsmith import Field, Task\n"
        "task = Task(env='MountainCarContinuous-v0', goal='Climb.', fields={'position': Field(obs=0)})\n"
    )
    name = str(tmp_path / "car.py")
    red, _, blue = render.frames(name, random_episode(name, 2), [2], 300)[0].astype(int).transpose(2, 0, 1)
    assert rows_of(red > blue + 100) < 0.3, "the yellow flag is on the hilltop"


def test_the_platforms_own_backend_leaves_the_variable_out(tmp_path, monkeypatch):
    monkeypatch.setattr(render, "_backends", lambda: [""])
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    task = PaintedTask(tmp_path, frame="np.full((8, 8, 3), 9 + ('MUJOCO_GL' in os.environ), np.uint8)")
    assert np.unique(render.frames(task.name, task.episode(1), [0], 32)) == [9]
