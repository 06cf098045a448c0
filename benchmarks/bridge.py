"""What another interpreter costs in training, and how fast the suites that need one are.

python benchmarks/bridge.py                                # half-cheetah, in process and bridged
python benchmarks/bridge.py TASK... --python PATH --steps N  # steps per second of a suite's tasks
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

from rewardsmith.records.training import TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.describe import describe
from rewardsmith.tasks.suite_python import SUITE_PYTHON
from rewardsmith.train.job import train

CHEETAH = """\
from rewardsmith import Field, Task

task = Task(
    env="HalfCheetah-v5",
    python={python!r},
    goal="Run forward.",
    fields={{
        "forward_velocity": Field(info="x_velocity"),
        "vertical_velocity": Field(get=lambda env: env.data.qvel[1]),
        "torso_height": Field(obs=0),
        "torso_pitch": Field(obs=1),
        "torso_pitch_velocity": Field(get=lambda env: env.data.qvel[2]),
        "joint_angles": Field(obs=slice(2, 8)),
        "joint_velocities": Field(get=lambda env: env.data.qvel[3:]),
    }},
    score="return",
    can_terminate=False,
)
"""
REWARD = """\
def reward(state, action, next_state):
    return {"lively": abs(next_state.joint_velocities[:, 0]), "effort": -0.1 * (action**2).sum(axis=1)}
"""


def trained(name, store, steps, profile="quick", seed=0):
    """The policy's hash, and steps per second from the first step to the last update."""
    info = describe(name, store)
    result, seconds = train(
        TrainJob(task=info.ref, reward=REWARD, steps=steps, seed=seed, profile=profile), info, store
    )
    return result.policy, result.env_steps / seconds


def overhead(folder, store, steps, pairs):
    """This same interpreter serves as the other, so that the simulator is the same on both sides."""
    names = [str(folder / "here.py"), str(folder / "there.py")]
    for name, python in zip(names, (None, sys.executable), strict=True):
        Path(name).write_text(CHEETAH.format(python=python))
        trained(name, store, 512)
    for profile in ("quick", "standard"):
        rates = []
        for seed in range(pairs):
            found = {name: trained(name, store, steps, profile, seed) for name in names[:: 1 if seed % 2 else -1]}
            (policy, here), (same, there) = (found[name] for name in names)
            assert policy == same, "both sides must do the same work"
            rates.append((here, there))
        costs = [1 - there / here for here, there in rates]
        here, there = (statistics.median(side) for side in zip(*rates, strict=True))
        print(
            f"{profile}: {here:,.0f} steps/s in process, {there:,.0f} bridged. The bridge costs "
            f"{statistics.median(costs):.1%} (median of {pairs} pairs, from {min(costs):.1%} to {max(costs):.1%})."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--python", help="the suite's interpreter")
    parser.add_argument("--steps", type=int, default=10_240)
    parser.add_argument("--pairs", type=int, default=5)
    args = parser.parse_args()
    if args.python:
        os.environ[SUITE_PYTHON] = args.python
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder) / "cache")
        if not args.tasks:
            overhead(Path(folder), store, args.steps, args.pairs)
        for name in args.tasks:
            began = time.perf_counter()
            describe(name, store)
            started = time.perf_counter() - began
            print(f"{name}: started in {started:.0f} s, trains at {trained(name, store, args.steps)[1]:,.0f} steps/s.")


if __name__ == "__main__":
    main()
