"""One staged reward on push, pick-place and peg-insert-side: success, and the time to 0.9 against two peers.

python benchmarks/hard_tasks.py ours TASK SEED...
python benchmarks/hard_tasks.py sb3|sbx TASK SECONDS SEED...     (stopped after SECONDS of training)

Times are the process's own processor time, without scoring and setting up. SBX needs an environment of its own.
"""

import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import common
import gymnasium
import numpy as np

from rewardsmith.evaluate.benchmark import roll_out
from rewardsmith.search.execution.jobs import rollout_job
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.rollout import rollout
from rewardsmith.tasks.sim.start import make_simulator
from rewardsmith.train.job import training

STEPS, EVERY = 60_000, 5000
who, name = sys.argv[1], f"metaworld/{sys.argv[2]}"
CODE = Path(__file__).with_name("staged_reward.py").read_text().replace("PEG = False", f"PEG = {'peg' in name}")
judge = make_simulator(load_task(name))


def passes(act, action_repeat):
    """9 of 10 whole episodes on unseen starts."""
    failures = 0
    for seed in range(2**30, 2**30 + 10):
        played = rollout(
            judge, lambda sim, _: act(sim.observation()), seed, action_repeat=action_repeat, until_success=True
        )
        if (failures := failures + (not played.step_score.any())) > 1:
            return False
    return True


def ours(seed):
    job, info, store = common.job(name, STEPS, seed, reward=CODE, learner="sac")
    spent, first = 0.0, None
    with training(job, info, store, STEPS // EVERY) as run:
        while run.envs.env_steps < STEPS:
            began = time.process_time()
            point = run.advance()
            spent += time.process_time() - began
            if (
                point
                and not first
                and point.env_steps > 10_000
                and passes(lambda obs, p=point.policy: p.act(obs[None])[0], 4)
            ):
                first = {"steps": point.env_steps, "seconds": round(spent, 1)}
    blob = store.put_arrays(point.policy.arrays, point.policy.about)
    success = roll_out(rollout_job(job, blob, seed, 20, "confirm"), info, store).benchmark.score
    return {"to 0.9": first, "final success": success, "steps a second": round(STEPS / spent)}


class Paying(gymnasium.Wrapper):
    """Meta-World's own environment under the same reward and, if `ours`, our repeat, cut and features."""

    def __init__(self, ours):
        super().__init__(load_task(name).make_env())
        self.ours, self.action_repeat, self.code, self.steps = ours, 4 if ours else 1, {}, 0
        exec(CODE, self.code)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self.seen(np.zeros(39)).shape)

    def seen(self, obs):
        gaps = np.concatenate([obs[4:7] - obs[:3] + [0, 0, 0.045], obs[36:] - obs[4:7]])
        return (np.concatenate([obs, 10 * gaps, np.tanh(gaps / 0.03)]) if self.ours else obs).astype(np.float32)

    def reset(self, **options):
        obs, info = self.env.reset(**options)
        return self.seen(obs), info

    def step(self, action):
        total = 0.0
        for _ in range(self.action_repeat):
            obs, _, _, truncated, info = self.env.step(action)
            fields = {key: field.read(obs, info, self.env)[None] for key, field in judge.task.fields.items()}
            total += sum(self.code["reward"](None, action[None], SimpleNamespace(**fields)).values()).item()
        self.steps += self.action_repeat
        truncated = truncated or (self.ours and self.unwrapped.curr_path_length >= 120)
        return self.seen(obs), total / self.action_repeat, False, truncated, info


def peer(seconds, seed):
    SAC = __import__("stable_baselines3" if who == "sb3" else "sbx").SAC
    env, tuned = Paying(who == "sbx"), {}
    if who == "sbx":
        tuned = {
            "learning_rate": 3e-3,
            "batch_size": 128,
            "tau": 0.05,
            "gamma": 0.88,
            "n_steps": 3,
            "learning_starts": 256,
        }
        tuned |= {"train_freq": 32, "gradient_steps": 16, "ent_coef": "auto_0.05", "target_entropy": 0.0}
        tuned |= {"policy_kwargs": {"net_arch": [128, 128], "layer_norm": True, "n_critics": 1}}
    model = SAC("MlpPolicy", env, seed=seed, device="cpu", **tuned)
    began = time.process_time()
    model.learn(320)
    result = {"start and compilation": round(time.process_time() - began, 1), "to 0.9": None}
    spent = 0.0
    while spent < seconds and not result["to 0.9"]:
        began = time.process_time()
        model.learn(EVERY // env.action_repeat if env.ours else 2000, reset_num_timesteps=False)
        spent += time.process_time() - began
        if passes(lambda obs: model.predict(env.seen(obs), deterministic=True)[0], env.action_repeat):
            result["to 0.9"] = {"steps": env.steps, "seconds": round(spent, 1)}
    return result | {"steps": env.steps, "seconds": round(spent, 1)}


numbers = list(map(int, sys.argv[3:]))
for seed in numbers if who == "ours" else numbers[1:]:
    print(who, name, seed, json.dumps(ours(seed) if who == "ours" else peer(numbers[0], seed)), flush=True)
