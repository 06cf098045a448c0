"""Trains Stable-Baselines3's PPO on an exported reward, where rewardsmith is not installed.

    python benchmarks/export_sb3.py export/reward_1.py --steps 150000

It makes a temporary virtual environment that links to every installed package but rewardsmith, copies the
export into it, and prints the task's score on unseen starts before and after training.
"""

import argparse
import importlib
import importlib.metadata
import importlib.util
import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from pathlib import Path

FIRST_UNSEEN_SEED = 1_000_000


def bare_python(folder):
    """An interpreter with this one's packages, except rewardsmith."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    for source in filter(Path.is_dir, map(Path, site.getsitepackages())):
        for entry in source.iterdir():
            if "rewardsmith" not in entry.name.lower() and not (packages / entry.name).exists():
                (packages / entry.name).symlink_to(entry)
    return folder / "bin" / "python"


def score(env, act, episodes, reset=lambda: None):
    total = 0.0
    for episode in range(episodes):
        obs, _ = env.reset(seed=FIRST_UNSEEN_SEED + episode)
        reset()
        over = False
        while not over:
            obs, _, terminated, truncated, info = env.step(act(obs))
            over = terminated or truncated or info.get("is_success")
        total += info["benchmark_score"]
    return total / episodes


def train(args):
    installed = {found.name for found in importlib.metadata.distributions()}
    if importlib.util.find_spec("rewardsmith") or "rewardsmith" in installed:
        sys.exit("rewardsmith is still importable, so this run would prove nothing.")
    import gymnasium
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)
    sys.path.insert(0, str(Path.cwd()))
    exported = importlib.import_module("exported")
    if not (exported.task.success or exported.task.score):
        sys.exit("The task has neither a success test nor a score, so there is nothing to measure.")
    env, scoring = (gymnasium.wrappers.FlattenObservation(exported.make_env()) for _ in range(2))
    model = PPO("MlpPolicy", env, seed=args.seed, n_steps=min(2048, args.steps), device="cpu")

    def act(obs):
        return model.predict(obs, deterministic=True)[0]

    result = {"measure": "success" if exported.task.success else "score", "rewardsmith_installed": False}
    result["before"] = score(scoring, act, args.episodes)
    began = time.perf_counter()
    model.learn(args.steps)
    result |= {"env_steps": model.num_timesteps, "train_seconds": round(time.perf_counter() - began, 1)}
    result["after"] = score(scoring, act, args.episodes)
    policy = exported.load_policy(scoring.env)
    result["exported_policy"] = score(scoring.env, policy, args.episodes, policy.reset)
    print(json.dumps(result, indent=1))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("export", type=Path, help="a .py file written by `rewardsmith export`")
    parser.add_argument("--steps", type=int, default=150_000)
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        return train(args)
    files = [args.export, args.export.with_suffix(".npz")]
    if missing := [str(file) for file in files if not file.is_file()]:
        parser.error(f"{missing[0]} does not exist. Run `rewardsmith export` first.")
    with tempfile.TemporaryDirectory() as folder:
        for file in files:
            shutil.copy(file, Path(folder, f"exported{file.suffix}"))
        command = [bare_python(Path(folder, "venv")), "-I", Path(__file__).resolve(), *sys.argv[1:]]
        env = os.environ | {"OMP_NUM_THREADS": "1"}
        return subprocess.run([*command, "--inside"], cwd=folder, env=env).returncode


if __name__ == "__main__":
    sys.exit(main())
