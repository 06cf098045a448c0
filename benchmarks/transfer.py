"""Whether a search's winner teaches another learner: Stable-Baselines3's SAC, on the export alone.

python benchmarks/transfer.py EXPORTED.py [DECISIONS]

It keeps SB3's actor, twin critics and entropy target, and gets none of our features. It is given what any user of
the export would set for so short a budget: repeated actions, short episodes, a short horizon and smaller networks.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import runpy
import sys

import gymnasium
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

make_env = runpy.run_path(sys.argv[1])["make_env"]
DECISIONS = int(sys.argv[2]) if sys.argv[2:] else 30_000


class Repeat(gymnasium.Wrapper):
    def step(self, action):
        steps = [self.env.step(action) for _ in range(4)]
        return steps[-1][0], sum(step[1] for step in steps) / 4, *steps[-1][2:]


def success(model, env, seed):
    obs, info, over = env.reset(seed=seed)[0], {}, False
    while not (over or info.get("is_success")):
        obs, _, _, over, info = env.step(model.predict(training.normalize_obs(obs), deterministic=True)[0])
    return info["is_success"]


training = VecNormalize(DummyVecEnv([lambda: gymnasium.wrappers.TimeLimit(Repeat(make_env()), 30)]), norm_reward=False)
settings = {"gamma": 0.9, "n_steps": 3, "learning_rate": 2e-3, "tau": 0.03, "batch_size": 128, "ent_coef": "auto_0.1"}
model = SAC(
    "MlpPolicy", training, train_freq=2, policy_kwargs={"net_arch": [128, 128]}, seed=0, device="cpu", **settings
)
unseen = Repeat(make_env())
for done in range(5000, DECISIONS + 1, 5000):
    model.learn(5000, reset_num_timesteps=False)
    rate = sum(success(model, unseen, 2**30 + i) for i in range(10)) / 10
    print(f"{sys.argv[1]}: success {rate:.1f} after {4 * done:,} steps", flush=True)
    if rate >= 0.9:
        break
