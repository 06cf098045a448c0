"""CPU-seconds from starting Python to a working policy: our SAC against SBX's and Stable-Baselines3's, on one reward.

python benchmarks/time_to_policy.py TABLE.csv [TASK:SEED ...]      (needs `pip install sbx-rl`)

Each training is a new process on one thread, and its imports and compilation count. Testing its checkpoints does not.
A policy works if it reaches the goal in 9 of 10 unseen episodes: it succeeds, or it keeps its speed and does not fall.
Rows that the table holds are skipped, so several copies can share one. The ratios are printed at the end.

`physics` is the share of our training that is spent inside MuJoCo's stepping, which is its rate over bare MuJoCo's.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import mujoco.rollout
from default_search import append, cpu_seconds, holds

from rewardsmith.records.training import TrainJob
from rewardsmith.rewards.source import observed_for
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.history_env import observing
from rewardsmith.tasks.sim.rollout import rollouts
from rewardsmith.tasks.sim.start import make_vec_env
from rewardsmith.train.environments import EVALUATION_SEEDS
from rewardsmith.train.job import training
from rewardsmith.train.keys import options_of

STAGED = (Path(__file__).parent / "inputs/staged_reward.py").read_text()
AT_SPEED = "import numpy as np\n\n\ndef reward(state, action, next_state):\n    return {{'speed': np.exp(-2 * {})}}\n"
REWARDS = {
    "metaworld/plate-slide-side": STAGED,
    "metaworld/drawer-open": STAGED,
    "metaworld/hand-insert": STAGED,
    "limits/walker": AT_SPEED.format("np.abs(next_state.forward_velocity - 1)"),
    "quadruped/trot": AT_SPEED.format("np.abs(next_state.velocity[:, 0] - 0.8)"),
    "quadruped/commands": AT_SPEED.format(
        "np.linalg.norm(next_state.velocity[:, :2] - next_state.command[:, :2], axis=1)"
    ),
}
"""No learner's defaults were tuned on these tasks."""
MOST_STEPS, TEST_EVERY = 160_000, 4000
SLOW_PEERS = ("sbx-defaults", "sb3")
"""They run on the first seed alone, for as long as `sbx` took. `sbx` and `sb3` get our settings."""
SEEDS = ("20", "21")


class Trial:
    """One training's clocks, and the test of its checkpoints."""

    def __init__(self, task, seed, store):
        self.uncounted_s = self.physics_s = 0.0
        self.info = describe(task, store)
        self.job = TrainJob(task=self.info.ref, reward=REWARDS[task], learner="sac", steps=MOST_STEPS, seed=seed)
        mujoco.mj_step = self._timed(mujoco.mj_step)
        mujoco.rollout.Rollout.rollout = self._timed(mujoco.rollout.Rollout.rollout)

    def _timed(self, function):
        def timed(*arguments, **options):
            began = time.thread_time()
            result = function(*arguments, **options)
            self.physics_s += time.thread_time() - began
            return result

        return timed

    @property
    def seconds(self):
        return cpu_seconds() - self.uncounted_s

    @contextmanager
    def uncounted(self):
        began, physics_s = cpu_seconds(), self.physics_s
        yield
        self.uncounted_s += cpu_seconds() - began
        self.physics_s = physics_s

    @cached_property
    def test_env(self):
        return make_vec_env(self.info, 1)

    def works(self, act, action_repeat, observed=()):
        """Whether `act`, from a batch of observations to actions, reaches the goal."""

        def actor(env, copies):
            return act(observing(env, self.info, observed).observations(copies))

        failures = 0
        with self.uncounted():
            for seed in range(EVALUATION_SEEDS, EVALUATION_SEEDS + 10):
                [episode] = rollouts(self.test_env, actor, [seed], action_repeat=action_repeat, until_success=True)
                fails = episode.terminated or "speed_error" in episode.missed
                failures += fails if self.info.requirements else not episode.score
                if failures > 1:
                    break
        return failures <= 1

    def result(self, tests):
        """Follows `tests`, which yields the steps so far and whether the policy works, until one does."""
        first = None
        for steps, works in tests:
            first = first or (self.seconds, self.physics_s, steps)
            if works:
                break
        # Rates leave out the first stretch, which holds the start-up.
        first_s, first_physics_s, first_steps = first
        training_s, physics_s = self.seconds - first_s, self.physics_s - first_physics_s
        return {
            "works": works,
            "cpu_s": round(self.seconds, 1),
            "steps": steps,
            "steps_per_s": round((steps - first_steps) / training_s) if steps > first_steps else "",
            "physics": round(physics_s / training_s, 3) if steps > first_steps else "",
        }


def ours(trial, store):
    with training(trial.job, trial.info, store) as run:
        for steps in range(TEST_EVERY, MOST_STEPS + 1, TEST_EVERY):
            while run.envs.env_steps < steps:
                run.learner.advance()
            policy, observed = run.learner.policy(), observed_for(trial.job.reward, trial.info)
            yield run.envs.env_steps, trial.works(policy.act, policy.action_repeat, observed)


def peer(name, trial, limit_s):
    from peer_learners import Peer

    with trial.uncounted():
        options = options_of(trial.job, trial.info)
    learner = Peer(name, trial.info, trial.job, asdict(options) | {"rollout": options.rollout})
    for steps in range(TEST_EVERY, MOST_STEPS + 1, TEST_EVERY):
        done = learner.train(steps, lambda: trial.seconds > limit_s)
        yield done, trial.works(learner.act, learner.action_repeat)
        if trial.seconds > limit_s:
            return


def train(learner, task, seed, limit_s):
    with TemporaryDirectory() as folder:
        store, began = Store(Path(folder)), cpu_seconds()
        trial = Trial(task, int(seed), store)
        if learner == "ours":
            return trial.result(ours(trial, store))
        trial.uncounted_s = cpu_seconds() - began  # A peer's user would not have the task described.
        return trial.result(peer(learner, trial, float(limit_s))) | {"physics": ""}


def compare(table, task, seed):
    import pandas as pd

    for learner in ("ours", "sbx", *(SLOW_PEERS if seed == SEEDS[0] else ())):
        row, limit_s = {"task": task, "seed": seed, "learner": learner}, 150
        if holds(table, row):
            continue
        if learner in SLOW_PEERS:
            limit_s = pd.read_csv(table).set_index(list(row))["cpu_s"][task, int(seed), "sbx"]
        command = [sys.executable, __file__, "--train", learner, task, seed, str(limit_s)]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        append(table, row | json.loads(output.splitlines()[-1]))


def print_ratios(table):
    """Geometric means. A peer that was stopped counts with the time that it had taken by then."""
    import numpy as np
    import pandas as pd

    rows = pd.read_csv(table).set_index(["task", "seed", "learner"])
    seconds, rates = (np.log(rows[column].unstack()) for column in ("cpu_s", "steps_per_s"))
    works = rows["works"].astype(float).unstack()
    sooner = seconds.sub(seconds["ours"], axis=0)[works["ours"] == 1]
    figures = {
        "CPU-seconds": np.exp(seconds.groupby("task").mean()),
        "Share of trainings that gave a working policy": works.groupby("task").mean(),
        "Times our CPU-seconds, where ours gave one": np.exp(sooner.mean()),
        "Our steps a second, as a multiple of theirs": np.exp(rates.rsub(rates["ours"], axis=0).mean()),
        "Our share of bare MuJoCo's rate": rows["physics"].unstack()["ours"].groupby("task").mean(),
    }
    for title, figure in figures.items():
        print(f"\n{title}\n{figure.round(2).to_string()}")


if __name__ == "__main__":
    if not sys.argv[1:] or sys.argv[1] in ("-h", "--help"):
        sys.exit(__doc__)
    if sys.argv[1] == "--train":
        print(json.dumps(train(*sys.argv[2:])))
        sys.exit()
    for cell in sys.argv[2:] or [f"{task}:{seed}" for seed in SEEDS for task in REWARDS]:
        compare(Path(sys.argv[1]), *cell.split(":"))
    print_ratios(Path(sys.argv[1]))
