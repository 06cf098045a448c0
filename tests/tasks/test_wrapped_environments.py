"""Environments with wrappers, masks, images, changing `info` or resets of their own, in both interpreters."""

import logging
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from sliders import slider
from task_files import elsewhere

from rewardsmith import api
from rewardsmith.errors import SetupError
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task, setup_faults
from rewardsmith.tasks.reading import Reader
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.rollout import rollout
from rewardsmith.tasks.sim.start import make_simulator

# These wrappers changed their names or arguments in Gymnasium 1.0.
WRAPPERS = """
W, OLD = gym.wrappers, gym.__version__.startswith("0.")
Stack = W.FrameStack if OLD else W.FrameStackObservation
Autoreset = W.AutoResetWrapper if OLD else W.Autoreset
Transform = lambda env, f: W.TransformObservation(env, f, *[] if OLD else [env.observation_space])
"""
GETTERS = '{"x": Field(get=lambda env: [env.x]), "goal": Field(get=lambda env: [env.goal])}'


@pytest.fixture(params=[str, pytest.param(elsewhere, marks=pytest.mark.slow)])
def task(request, project):
    """Writes a task for this interpreter, and for one with Gymnasium 0.29. `env` is an expression."""

    def write(env, code="", **arguments):
        path = Path(slider(project, WRAPPERS + code, env=f"lambda: {env}", **arguments))
        path.write_text(request.param(path.read_text()))
        return str(path)

    return write


def solved(name, seeds=(0,)):
    """The last of some episodes of a controller that heads for the goal, and what a policy saw at its steps."""

    def controller(sim, row):
        seen.append(sim.observation().copy())
        return np.clip(20 * (row[1:2] - row[:1]), -1, 1)

    with setup_faults(name), closing(make_simulator(load_task(name))) as sim:
        for seed in seeds:
            seen = []
            played = rollout(sim, controller, seed)
    return played, np.array(seen)


def warnings_of(name, caplog):
    log = logging.getLogger("rewardsmith.tasks")
    log.addHandler(caplog.handler)
    try:
        return describe(name, Store.default()), caplog.text
    finally:
        log.removeHandler(caplog.handler)


CLEANRL = """
def cleanrl(env):
    env = W.NormalizeObservation(W.ClipAction(W.RecordEpisodeStatistics(env)))
    env = Transform(env, lambda obs: np.clip(obs, -0.3, 0.3))
    return W.TransformReward(W.NormalizeReward(env), lambda reward: np.clip(reward, -0.1, 0.1))
"""


def test_normalising_wrappers_leave_fields_rewards_and_observations_in_real_units(task, caplog):
    plain, plain_obs = solved(task("Slider()"))
    name = task("cleanrl(Slider())", CLEANRL)
    wrapped, wrapped_obs = solved(name, seeds=(5, 0))
    assert np.array_equal(wrapped.episode.states, plain.episode.states) and np.array_equal(wrapped_obs, plain_obs)
    assert np.array_equal(wrapped.reference, plain.reference) and wrapped.score == 1
    _, said = warnings_of(name, caplog)
    assert "without its NormalizeObservation" in said and "ignores its seed" not in said


RUNNING_MEAN = """
class Centred(gym.ObservationWrapper):
    mean = 0.0
    def observation(self, obs):
        self.mean = 0.99 * self.mean + 0.01 * obs
        return obs - self.mean
"""


def test_a_normaliser_of_the_users_own_is_named(task):
    with pytest.raises(SetupError, match="wrapper Centred shows the same state differently"):
        describe(task("Centred(Slider())", RUNNING_MEAN, fields=GETTERS), Store.default())


def test_a_wrapper_that_changes_the_fields_units_is_named(task, caplog):
    assert "TransformObservation changes" in warnings_of(task("Transform(Slider(), lambda o: o / 10)"), caplog)[1]


FORCES = "class Forces(Slider):\n    action_space = gym.spaces.Box(-50.0, 50.0, (1,), np.float32)"


@pytest.mark.parametrize(
    ("env", "bound"),
    [
        ("W.ClipAction(Forces())", 50),
        ("W.RecordEpisodeStatistics(W.ClipAction(W.ClipAction(Forces())))", 50),
        ("W.ClipAction(W.RescaleAction(Forces(), -2.0, 2.0))", 2),
    ],
)
def test_the_bounds_beneath_clip_action_are_used(task, env, bound):
    action = describe(task(env, FORCES), Store.default()).action
    assert (action.low, action.high) == ((-bound,), (bound,))


@pytest.mark.parametrize(
    ("env", "fields"),
    [
        ("Stack(Slider(), 3)", {}),
        ("W.FlattenObservation(Stack(Slider(), 3))", {}),
        ("Stack(Slider(), 3)", {"fields": '{"x": Field(obs=(-1, [0])), "goal": Field(obs=(0, [1]))}'}),
    ],
)
def test_fields_read_the_newest_frame_and_the_policy_sees_all(task, env, fields):
    plain, _ = solved(task("Slider()"))
    stacked, seen = solved(task(env, **fields))
    assert np.array_equal(stacked.episode.states, plain.episode.states) and seen.shape[1] == 6


@pytest.mark.slow
def test_a_draft_reads_the_newest_frame(project):
    Path(slider(project, WRAPPERS + "stacked = lambda: Stack(Slider(), 3)")).rename("stacked_slider.py")
    assert api.new("stacked_slider:stacked", "Move to the goal.", "drafted.py").ok
    assert [field.source for field in describe("drafted.py", Store.default()).fields] == ["obs[-1, 0]", "obs[-1, 1]"]


RESETTING = """
class Resetting(Slider):
    def __init__(self, key, restart="reset"):
        self.key, self.restart = key, restart
    def step(self, action):
        obs, reward, _, _, info = super().step(action)
        done = abs(self.x - self.goal) < 0.1
        if done:
            info = {self.key: obs} if self.key else {}
            obs, _ = self.reset() if self.restart == "reset" else Slider.reset(self)
        return obs, reward, done, False, info
"""


@pytest.mark.parametrize(
    ("env", "fields"),
    [
        ("Resetting('final_obs')", {}),
        ("Resetting('terminal_observation', 'inline')", {}),
        ("Stack(Resetting('final_observation'), 2)", {}),
        ("Resetting('final_obs')", {"fields": GETTERS}),
        ("Resetting(None)", {"fields": GETTERS}),
        ("Autoreset(W.TimeLimit(Slider(), 30))", {}),
    ],
)
def test_the_last_state_of_an_environment_that_resets_itself_is_scored(task, env, fields):
    played, _ = solved(task(env, RESETTING, **fields), seeds=range(6))
    assert played.score == 1 and len(played.episode) < 40
    assert np.abs(np.diff(played.episode.states, axis=0)).max() < 0.051


@pytest.mark.parametrize(
    ("env", "fields"),
    [
        ("Resetting(None)", {}),
        ("Resetting(None, 'inline')", {}),
        ("Resetting('final_obs', 'inline')", {"fields": GETTERS}),
    ],
)
def test_a_reset_that_loses_the_last_state_is_named(task, env, fields):
    with pytest.raises(SetupError, match=r"step\(\) resets it"):
        solved(task(env, RESETTING, **fields), seeds=range(10))


RESPAWNS = """
class Respawns(Slider):
    def step(self, action):
        if self.t == 39 and self.goal > 1:
            self.x = -0.05 * action[0]
        return super().step(action)
"""


def test_a_respawn_that_sometimes_falls_on_the_time_limit_is_no_reset(project):
    name = slider(project, RESPAWNS, env="Respawns", fields='{"x": Field(obs=0)}', success="lambda s: s.x > 1")
    with closing(make_simulator(load_task(name))) as sim:
        scores = [rollout(sim, lambda sim, row: np.ones(1), seed).score for seed in range(30)]
    assert 0 < scores.count(0) < 15


BUMPS = """
class Bumps(Slider):
    def step(self, action):
        step = super().step(action)
        info = {"bump": [1.0, self.x]} if abs(self.x) > 0.3 else {}
        return *step[:4], {**info, "jackpot": 7} if self.x == 99 else info
"""


def test_a_key_of_info_that_comes_and_goes_reads_as_its_default(task):
    fields = GETTERS[:-1] + ', "bump": Field(info="bump"), "jackpot": Field(info="jackpot"%s)}'
    states = solved(task("Bumps()", BUMPS, fields=fields % ", default=-1"))[0].episode.states
    far = np.abs(states[:, 0]) > 0.3
    assert np.array_equal(states[:, 2:], np.column_stack([far, far * states[:, 0], np.full(41, -1)]))
    with pytest.raises(SetupError, match=r"Field\(info='jackpot', default=0\)"):
        describe(task("Bumps()", BUMPS, fields=fields % ""), Store.default())


MASKED = """
class Masked(Slider):
    action_space = gym.spaces.Discrete(3, start=-1)
    def mask(self):
        return np.array([self.x > -0.12, True, self.x < 0.12])
    def step(self, action):
        assert self.mask()[action + 1], "illegal move"
        return super().step([action])

class ByMethod(Masked):
    action_masks = Masked.mask

class ByInfo(Masked):
    def step(self, action):
        return *super().step(action)[:4], {"action_mask": self.mask()}

class Several(Masked):
    action_space = gym.spaces.MultiDiscrete([3, 2])
    def action_masks(self):
        return [*self.mask(), False, True]
    def step(self, action):
        assert action[1] == 1
        return super().step(action[0] - 1)
"""


@pytest.mark.parametrize(
    ("env", "action"), [("W.TimeLimit(ByMethod(), 40)", [1]), ("ByInfo()", [1]), ("Several()", [2, 0])]
)
def test_a_forbidden_action_never_reaches_the_environment(task, env, action):
    name = task(env, MASKED)
    describe(name, Store.default())
    with closing(make_simulator(load_task(name))) as sim:
        assert rollout(sim, lambda sim, row: np.array(action, float), 0).episode.states[-1, 0] == pytest.approx(0.15)


CAMERA = """
class Camera(gym.ObservationWrapper):
    def __init__(self, env, *keys):
        super().__init__(env)
        picture, words = gym.spaces.Box(0, 255, (64, 64, 3), np.uint8), gym.spaces.Text(9)
        parts = {"state": env.observation_space, "camera": picture, "mission": words}
        self.observation_space = gym.spaces.Dict({key: parts[key] for key in keys})
    def observation(self, obs):
        parts = {"state": obs, "camera": np.zeros((64, 64, 3), np.uint8), "mission": "go"}
        return {key: parts[key] for key in self.observation_space}
"""


@pytest.mark.parametrize(
    ("keys", "size", "says"),
    [
        (("state", "camera"), 2, "does not see the image obs['camera']"),
        (("state", "mission"), 2, "does not see obs['mission']"),
        (("camera", "mission"), 64 * 64 * 3, "flattened into a small network"),
    ],
)
def test_text_and_images_beside_the_state_are_left_out(task, caplog, keys, size, says):
    info, said = warnings_of(task(f"Camera(Slider(), *{keys})", CAMERA, fields=GETTERS), caplog)
    assert info.observation_size == size and says in said


def test_a_reader_gives_the_fields_that_a_search_saw(project):
    name = slider(project, WRAPPERS + RESETTING, env="lambda: Stack(W.NormalizeObservation(Resetting('final_obs')), 2)")
    played, task = solved(name)[0], load_task(name)
    reader = Reader(task, task.make_env(), {"x": (1,), "goal": (1,)})
    reader.reset(seed=0)
    for action, state in zip(played.episode.actions, played.episode.states[1:], strict=True):
        obs, *_, info = reader.step(action.astype(np.float32))
        fields = reader.fields(obs, info)
        assert np.array_equal(np.hstack(list(fields.values()))[0], state)


@pytest.mark.parametrize("value", ["0.3", "'False'", "float('nan')"])
def test_a_success_key_that_is_no_flag_is_refused(task, value):
    code = f"class Odd(Slider):\n    def step(self, action): return *super().step(action)[:4], {{'won': {value}}}"
    with pytest.raises(SetupError, match="must be True or False"):
        describe(task("Odd()", code, success="'won'"), Store.default())
