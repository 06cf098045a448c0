"""Whether an exported Meta-World winner also teaches its task to Stable-Baselines3's SAC.

python benchmarks/export_transfer.py EXPORT.py [AGENT_STEPS]      (30,000 unless given)

The learner gets none of our features. It is given what any user of the export would set for so short a budget:
repeated actions, short episodes, a short horizon and smaller networks.
"""

import runpy
import sys

import gymnasium
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

ACTION_REPEAT, EPISODE_AGENT_STEPS, TEST_EVERY, TEST_EPISODES = 4, 30, 5000, 10
OPTIONS = {
    "gamma": 0.9,
    "n_steps": 3,
    "learning_rate": 2e-3,
    "tau": 0.03,
    "batch_size": 128,
    "ent_coef": "auto_0.1",
    "train_freq": 2,
    "policy_kwargs": {"net_arch": [128, 128]},
}


class Repeat(gymnasium.Wrapper):
    """Repeats each action, and gives the mean reward."""

    def step(self, action):
        steps = [self.env.step(action) for _ in range(ACTION_REPEAT)]
        obs, _, terminated, truncated, info = steps[-1]
        return obs, sum(step[1] for step in steps) / ACTION_REPEAT, terminated, truncated, info


def succeeds(model, env, seed):
    """Whether a whole episode has success at any step."""
    obs, info, truncated = env.reset(seed=seed)[0], {}, False
    while not (truncated or info.get("is_success")):
        action, _ = model.predict(model.get_vec_normalize_env().normalize_obs(obs), deterministic=True)
        obs, _, _, truncated, info = env.step(action)
    return info["is_success"]


def main(export, agent_steps=30_000):
    torch.set_num_threads(1)
    make_env = runpy.run_path(export)["make_env"]
    training = DummyVecEnv([lambda: gymnasium.wrappers.TimeLimit(Repeat(make_env()), EPISODE_AGENT_STEPS)])
    model = SAC("MlpPolicy", VecNormalize(training, norm_reward=False), seed=0, device="cpu", **OPTIONS)
    test_env = Repeat(make_env())
    for done in range(TEST_EVERY, int(agent_steps) + 1, TEST_EVERY):
        model.learn(TEST_EVERY, reset_num_timesteps=False)
        rate = sum(succeeds(model, test_env, 2**30 + i) for i in range(TEST_EPISODES)) / TEST_EPISODES
        print(f"{export}: success {rate:.1f} after {ACTION_REPEAT * done:,} steps", flush=True)
        if rate >= 0.9:
            break


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    main(*sys.argv[1:])
