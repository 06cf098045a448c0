"""Whether the export of a steered winner meets its limits when Stable-Baselines3's SAC trains on it.

python benchmarks/steered_export.py EXPORT.py [SEED]

The loop is that of the export's documentation. The learner's options are those that any user would set for so short a
budget. Whenever a policy passes the controller's four episodes, it is tested on 20 more, and training ends if 18 pass.
The result is the last policy's share of 20 further episodes that meet every requirement.
"""

import runpy
import sys
from statistics import fmean

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

MOST_STEPS, EPISODES = 300_000, 20
OPTIONS = {
    "n_steps": 3,
    "learning_rate": 1e-3,
    "tau": 0.05,
    "batch_size": 128,
    "ent_coef": "auto_0.05",
    "train_freq": 4,
    "learning_starts": 1024,
    "policy_kwargs": {"net_arch": [128, 128]},
}


def score(env, policy, first_seed):
    scores = []
    for seed in range(first_seed, first_seed + EPISODES):
        obs, ended = env.reset(seed=seed)[0], False
        while not ended:
            obs, _, terminated, truncated, info = env.step(policy(obs))
            ended = terminated or truncated
        scores.append(info["benchmark_score"])
    return fmean(scores)


def main(path, seed=0):
    torch.set_num_threads(1)
    export = runpy.run_path(path)
    env, test_env = export["make_training_env"](), export["make_unsteered_env"](whole_episodes=True)
    normalised = VecNormalize(DummyVecEnv([lambda: env]), gamma=export["DISCOUNT"])
    model = SAC("MlpPolicy", normalised, gamma=export["DISCOUNT"], seed=int(seed), device="cpu", **OPTIONS)

    def policy(obs):
        return model.predict(normalised.normalize_obs(obs), deterministic=True)[0]

    steps = 0
    while steps < MOST_STEPS:
        model.learn(export["STEER_EVERY"], reset_num_timesteps=False)
        steps = model.num_timesteps * export["ACTION_REPEAT"]
        passed = env.adjust_weights(policy)
        print(f"{steps:,} steps: {passed:.2f}", {k: round(w, 2) for k, w in env.controller.weights.items()}, flush=True)
        if passed == 1 and score(test_env, policy, 2**30 + steps) >= 0.9:
            break
        model.replay_buffer.rewards[: model.num_timesteps, 0] = env.past_rewards()
    print(f"{path}: {score(test_env, policy, 2**31):.2f} of {EPISODES} episodes pass after {steps:,} steps")


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    main(*sys.argv[1:])
