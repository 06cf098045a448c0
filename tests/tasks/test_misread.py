"""What an environment reports in rare moments is read rightly or refused, in searches and in exports."""

import runpy
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from sliders import slider
from task_files import elsewhere

from rewardsmith import api
from rewardsmith.errors import SetupError
from rewardsmith.store.cache import Store
from rewardsmith.tasks.scoring import Scorer
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.rollout import rollouts
from rewardsmith.tasks.sim.start import make_vec_env

# Only an action of exactly 1, held for ten steps, meets the rare moment.
ODD = """
class Odd(Slider):
    def step(self, action):
        obs, reward, *_ = super().step(action)
        rare = self.x > 0.49 and self.t == 10
        return obs, reward, %s

def copies(n):
    return gym.vector.SyncVectorEnv([Odd] * n, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)
"""
FIELDS = '{"x": Field(obs=slice(0, 1)), "goal": Field(obs=slice(1, 2)), "gap": Field(info="gap"%s)}'
NEAR, MOVED = "lambda s: s.gap < 0.1", "lambda s: s.x[:, 0] > 0.49"
WAYS = ["here", "vector", *(pytest.param(way, marks=pytest.mark.slow) for way in ("elsewhere", "export"))]


def score(folder, results, way="here", code="", **arguments):
    """The score of an episode at full speed. `results` is the source of the last three values of `step`."""
    built = {"env": None, "vector_env": "copies"} if way == "vector" else {"env": "Odd"}
    name = slider(folder, ODD % results + code, **built, **arguments)
    if way == "elsewhere":
        Path(name).write_text(elsewhere(Path(name).read_text()))
    if way == "export":
        env = runpy.run_path(str(api.export("gap.py", "out", task=name)[0]))["make_env"]()
        env.reset(seed=0)
        try:
            while not any((step := env.step(np.ones(1)))[2:4]):
                pass
        except Exception as error:  # An export has its own copies of our errors.
            assert type(error).__name__ == "TaskFault"
            raise SetupError(str(error)) from error
        return step[4]["benchmark_score"]
    info = describe(name, Store.default())
    with closing(make_vec_env(info, 2)) as env:
        return rollouts(env, lambda _, copies: np.ones((len(copies), 1)), [0, 1], scorer=Scorer.of(info))[0].score


@pytest.mark.parametrize("way", WAYS)
def test_a_key_that_a_crash_leaves_out_is_not_read_as_zero(project, way):
    with pytest.raises(SetupError, match=r"'gap' reads info.*default="):
        score(project, "rare, False, {} if rare else {'gap': 5.0}", way, fields=FIELDS % "", success=NEAR)


def test_a_default_stands_in_for_it(project):
    crash = "rare, False, {} if rare else {'gap': 5.0}"
    assert score(project, crash, fields=FIELDS % ", default=9", success=NEAR) == 0


def test_of_the_keys_that_come_and_go_only_a_flag_decides_a_score_without_a_default(project):
    def sometimes(value):
        return score(
            project, f"False, False, {{}} if self.t % 3 else {{'gap': {value}}}", fields=FIELDS % "", success=NEAR
        )

    assert sometimes(True) == 1
    with pytest.raises(SetupError, match=r"'gap' reads info.*default="):
        sometimes(5.0)


@pytest.mark.parametrize("way", WAYS)
def test_a_success_key_of_minus_one_is_refused(project, way):
    with pytest.raises(SetupError, match=r"info\['won'\], which is -1"):
        score(project, "rare, False, {'won': -1 if rare else 0}", way, success="'won'")


def test_so_is_a_success_function_that_gives_it_rarely(project):
    with pytest.raises(SetupError, match="True or False, but gave -1"):
        score(project, "False, False, {}", success="lambda s: -1 * (s.x[:, 0] > 1.9)")


@pytest.mark.parametrize("way", ["here", "vector", pytest.param("export", marks=pytest.mark.slow)])
def test_a_rare_truncation_is_an_early_end(project, way):
    assert score(project, "False, rare, {}", way, success=MOVED, terminates_on_success=False) == 0


def test_it_avoids_no_costs(project):
    total = score(project, "False, rare, {}", success=None, score="lambda s: -s.x[:, 0]")
    assert total == pytest.approx(-2.75 - 30 * 0.5)


@pytest.mark.parametrize("limit", [20, 230])
def test_the_environments_own_time_limit_is_told_from_it(project, limit):
    arguments = {"success": MOVED, "terminates_on_success": False, "max_steps": 250}
    assert score(project, f"False, self.t == {limit}, {{}}", **arguments) == 1
    assert score(project, f"False, rare or self.t == {limit}, {{}}", **arguments) == 0


def test_where_random_actions_end_too_soon_to_tell_the_user_is_asked(project):
    results, arguments = "action[0] < 0.9, self.t == 20, {}", {"success": MOVED, "terminates_on_success": False}
    with pytest.raises(SetupError, match="max_steps=20"):
        score(project, results, **arguments)
    assert score(project, results, max_steps=20, **arguments) == 1
    assert score(project, results, success_at="'any'", **arguments) == 1


MASKED = """
class Masked(Slider):
    action_space = gym.spaces.Discrete(3)
    def step(self, action):
        return *super().step([action - 1])[:4], %s
"""


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("{'action_mask': np.array([-1e9, 0, 0])}", r"info\['action_mask'\]"),
        ("{}\n    def action_masks(self): return [0, 1, 2]", r"action_masks\(\)"),
        ("{}\n    def action_masks(self): return [1]", r"action_masks\(\)"),
    ],
)
def test_a_mask_of_anything_but_flags_is_refused(project, code, named):
    with pytest.raises(SetupError, match=f"action mask {named} is .* each of the 3 choices"):
        describe(slider(project, MASKED % code, env="Masked"), Store.default())
