"""Success and training speed of each learner, under one model-written reward for Meta-World.

python benchmarks/learners.py push pick-place --learners sac sb3:SAC --seeds 10 11 --steps 60000

Speed is by the clock, so use an otherwise idle machine. A cached training keeps the time that it first took.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

from rewardsmith import api

REWARD = Path(__file__).parent / "inputs/staged_reward.py"


def train(task: str, learner: str, seed: int, steps: int) -> api.Trained:
    with tempfile.TemporaryDirectory() as folder:
        reward = Path(folder, "reward.py")
        reward.write_text(REWARD.read_text().replace("PEG = False", f"PEG = {'peg' in task}"))
        settings = {"train.learner": learner, "workers": 1}
        return api.train(reward, f"metaworld/{task}", steps=steps, seed=seed, settings=settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=["push", "pick-place", "peg-insert-side"])
    parser.add_argument("--learners", nargs="+", default=["sac"])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(10, 15))
    parser.add_argument("--steps", type=int, default=60_000)
    given = parser.parse_args()
    print("| Task | Learner | Seed | Success at any step | At the last | Steps a second |")
    for task, learner, seed in product(given.tasks, given.learners, given.seeds):
        result = train(task, learner, seed, given.steps)
        figures = f"{result.score:.2f} | {result.final_step:.2f} | {result.env_steps / result.train_seconds:,.0f}"
        print(f"| {task} | {learner} | {seed} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
