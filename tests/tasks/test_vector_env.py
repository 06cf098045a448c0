"""`Task(vector_env=...)`: batched simulators in every autoreset mode, with or without seeds and resets for one copy."""

import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from task_files import save
from tiny import search

from rewardsmith import api
from rewardsmith.errors import SetupError
from rewardsmith.evaluate.benchmark import RolloutJob, roll_out
from rewardsmith.records.audit import Audit
from rewardsmith.records.training import TrainJob
from rewardsmith.rewards.source import RewardSource
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.start import make_vec_env
from rewardsmith.tasks.video import render
from rewardsmith.train.environments import Environments
from rewardsmith.train.job import train
from rewardsmith.train.learners.options import LearnerOptions

# A point moves along x. Its clock counts the steps, and it terminates at a time that each episode draws.
POINTS = """
import gymnasium, numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from rewardsmith import Field, Task

class Points(VectorEnv):
    single_observation_space, single_action_space = Box(-99, 99, (3,)), Box(-1, 1, (1,))

    def __init__(self, num_envs, mode, one_copy=True, tensors=False, final=True, render_mode=None):
        self.num_envs, self.mode, self.one_copy, self.tensors, self.final = num_envs, mode, one_copy, tensors, final
        self.metadata, self.render_mode = {"autoreset_mode": AutoresetMode[mode]}, render_mode
        self.state, self.ended = np.zeros((num_envs, 3)), np.zeros(num_envs, bool)

    def reset(self, *, seed=None, options=None):
        mask = np.ones(self.num_envs, bool)
        if self.one_copy:
            mask = np.asarray((options or {}).get("reset_mask", mask))
        if self.one_copy and isinstance(seed, list):
            for copy in np.flatnonzero(mask):
                self.restart(np.arange(self.num_envs) == copy, np.random.default_rng(seed[copy]))
        else:
            super().reset(seed=seed)
            self.restart(mask, self.np_random)
        return self.out(self.state), self.info()

    def restart(self, mask, rng):
        self.state[mask], self.ended[mask] = 0, False
        self.state[mask, 2] = rng.integers(4, 16, mask.sum())

    def step(self, actions):
        assert hasattr(actions, "detach") == self.tensors
        waiting = self.ended.copy()
        assert not (self.mode == "DISABLED" and self.one_copy and waiting.any())
        self.state[:, 0] += 0.1 * np.asarray(actions)[:, 0]
        self.state[:, 1] += 1
        if self.mode == "NEXT_STEP":
            self.restart(waiting, self.np_random)
        self.ended = self.state[:, 1] >= self.state[:, 2]
        ended, reward, final = self.ended.copy(), self.out(self.state[:, 0]), {}
        if self.mode == "SAME_STEP":
            final = {"final_obs": self.out(self.state), "final_info": self.info()} if self.final else {}
            self.restart(ended, self.np_random)
        return self.out(self.state), reward, self.out(ended), self.out(ended & False), self.info() | final

    def info(self):
        return {"clock": self.out(self.state[:, 1]), "won": self.out(self.state[:, 0] > 0.3)}

    def out(self, values):
        return __import__("torch").tensor(values) if self.tensors else values.copy()

    def render(self):
        return [np.full((8, 8, 3), 10 * clock, np.uint8) for clock in self.state[:, 1].astype(int)]

class Point(gymnasium.Env):
    observation_space, action_space = Points.single_observation_space, Points.single_action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, 0, self.np_random.integers(4, 16)], np.float32)
        return self.state.copy(), {"clock": 0.0}

    def step(self, action):
        self.state[:2] += 0.1 * action[0], 1
        x, clock, end = self.state.tolist()
        return self.state.copy(), x, clock >= end, False, {"clock": clock, "won": x > 0.3}

task = Task(
    vector_env=FACTORY, goal="Go right.", max_steps=12, success="won", terminates_on_success=True,
    fields={"x": Field(obs=0), "clock": Field(info="clock"), "end": Field(obs=2), "again": AGAIN},
)
"""
MODES = ("NEXT_STEP", "SAME_STEP", "DISABLED")
BY_OBS, BY_GET = "Field(obs=1)", "Field(get=lambda envs: envs.state[:, 1])"
OF_LIST = "Field(get=lambda envs: np.array([env.state[1] for env in envs.envs]))"
KINDS = [
    *(
        (f"lambda n: Points(n, {mode!r}, {one_copy})", BY_OBS if mode == "SAME_STEP" else BY_GET)
        for mode in MODES
        for one_copy in (True, False)
    ),
    *((f"lambda n: SyncVectorEnv([Point] * n, autoreset_mode=AutoresetMode.{mode})", OF_LIST) for mode in MODES),
    ("lambda n: SyncVectorEnv([Point] * n, autoreset_mode=AutoresetMode.SAME_STEP)", BY_OBS),
    pytest.param("lambda n: Points(n, 'SAME_STEP', tensors=True)", BY_OBS, marks=pytest.mark.slow),
]
RIGHT = "def reward(state, action, next_state):\n    return {'right': next_state.x - state.x}\n"


def points(folder, factory, again=BY_OBS):
    return save(folder, POINTS.replace("FACTORY", factory).replace("AGAIN", again))


@pytest.mark.parametrize("action_repeat", [1, 3])
@pytest.mark.parametrize(("factory", "again"), KINDS)
def test_a_reward_sees_true_last_states_and_nothing_across_a_reset(project, factory, again, action_repeat):
    info = describe(points(project, factory, again), Store.default())
    job, options = TrainJob(task=info.ref, reward="code", steps=1, seed=0), LearnerOptions(action_repeat=action_repeat)
    with closing(make_vec_env(info, 5)) as env:
        envs = Environments(
            env, job, options, RewardSource("code", SimpleNamespace(reads_start=True, reads_history=())), info
        )
        moves = [(envs.observations, envs.step(np.ones((5, 1)))) for _ in range(60)]
        batch = envs.collect()
    (x, clock, end, again), before = batch.transitions.next_state.T, batch.transitions.state.T
    assert np.array_equal(clock, before[1] + 1) and np.array_equal(again, clock)
    assert np.array_equal(end, before[2]) and np.array_equal(end, batch.transitions.start[:, 2])
    assert np.allclose(x, 0.1 * clock, atol=1e-5) and np.allclose(batch.reference, x)
    assert np.array_equal(batch.step_score, x > 0.3)
    assert np.array_equal(batch.endings == 2, clock == end) and (batch.endings == 2).sum() > 10
    assert envs.env_steps == len(x)
    for (obs, step), count in zip(moves, batch.per_agent_step(np.ones(len(x))), strict=True):
        assert np.array_equal(step.next_obs[:, 1] - obs[:, 1], count)
        assert np.array_equal(step.skipped, count == 0)
        assert not (env.spec.resets_one_copy and step.skipped.any())
    assert env.spec.resets_one_copy == ("False" not in factory)


@pytest.mark.parametrize(("factory", "again"), KINDS)
def test_scored_episodes_are_those_that_one_copy_replays(project, factory, again):
    store = Store.default()
    info = describe(points(project, factory, again), store)
    assert info.side_by_side == ("False" not in factory)
    job = RolloutJob(task=info.ref, policy="idle", first_seed=7, episodes=35)
    together, alone = (roll_out(job, each, store) for each in (info, info.model_copy(update={"side_by_side": False})))
    assert together == alone


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["ppo", "sac"])
def test_a_simulator_that_cannot_seed_or_reset_one_copy_is_learned(project, learner):
    name = points(project, "lambda n: Points(n, 'NEXT_STEP', one_copy=False)")
    (project / "right.py").write_text(RIGHT)
    assert api.train("right.py", name, steps=2500, episodes=10, settings={"train.learner": learner}).score == 1


@pytest.mark.slow
def test_gymnasiums_own_batched_cart_pole_is_learned(project):
    task = "Task(vector_env=lambda n: gymnasium.make_vec('CartPole-v1', n), goal='Balance.', score='return', fields=F)"
    name = save(project, f"import gymnasium\nfrom rewardsmith import *\nF = {{'angle': Field(obs=2)}}\ntask = {task}\n")
    assert api.train("reference", name, steps=15_000, episodes=3).score > 100


def test_a_paused_training_resumes_exactly(project):
    store = Store.default()
    info = describe(points(project, "lambda n: Points(n, 'DISABLED')"), store)
    job = TrainJob(task=info.ref, reward="reference", steps=2000, seed=0)
    whole = train(job, info, store)[0]
    assert train(job.model_copy(update={"until": 1000}), info, store)[0].env_steps == 1024
    assert train(job, info, store)[0] == whole


@pytest.mark.parametrize(
    ("factory", "again", "says"),
    [
        ("lambda n: Points(n, 'SAME_STEP', final=False)", BY_OBS, r"Return the last one in info\['final_obs'\]"),
        ("lambda n: Points(n, 'SAME_STEP')", BY_GET, "the `get` of 'again' then shows the next episode"),
        ("lambda n: Points(n, 'DISABLED')", "Field(get=lambda envs: envs.state[0])", "a row for each copy"),
        ("lambda n: Points(n, 'DISABLED')", "Field(get=lambda envs: envs.state[:1, 0])", "a row for each copy"),
        ("lambda n: Points(4, 'DISABLED')", BY_OBS, "built 4 copies"),
        ("lambda n: Point()", BY_OBS, "Return a gymnasium.vector.VectorEnv"),
        ("Points, env=Point", BY_OBS, "both `env` and `vector_env`"),
    ],
)
def test_a_wrong_vector_task_is_named(project, factory, again, says):
    with pytest.raises(SetupError, match=says):
        describe(points(project, factory, again), Store.default())


@pytest.mark.slow
def test_a_search_is_audited_filmed_and_exported(project):
    name = points(project, "lambda n, render_mode=None: Points(n, 'NEXT_STEP', render_mode=render_mode)", BY_GET)
    summary = search("out", {"report.audit": True, "train.max_steps": 3000}, task=name, search__rounds=1)
    assert (
        summary.winner.confirmed.mean == 1
        and Audit.model_validate_json((project / "out/winner/audit.json").read_text()).points
    )

    store = Store.default()
    info = describe(name, store)
    scored = roll_out(RolloutJob(task=info.ref, policy="idle", first_seed=0, episodes=2), info, store)
    frames = render.frames(name, store.get_episodes(scored.episodes)[1], [0, 3], 8)
    assert [frame.mean() for frame in frames] == [0, 30]

    exported = next(path for path in api.export("out") if path.suffix == ".py")
    script = f"""
import {exported.stem} as exported
env = exported.make_env()
policy, (obs, _), ended = exported.load_policy(env), env.reset(seed=0), False
while not ended:
    obs, reward, *endings, info = env.step(policy(obs))
    ended = any(endings)
print(info["benchmark_score"])
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=exported.parent, capture_output=True, text=True)
    assert done.stdout.strip() == "1.0", done.stderr
