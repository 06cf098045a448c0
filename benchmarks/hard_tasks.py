"""Where `quick` stands on the hard Meta-World tasks with a staged reward, and a worker's memory as the steps grow.

python benchmarks/hard_tasks.py [STEPS]
"""

import gc
import sys

import psutil
from common import job

from rewardsmith.evaluate.benchmark import roll_out
from rewardsmith.search.execution.jobs import rollout_job
from rewardsmith.train.job import checkpoints

STEPS = int(sys.argv[1]) if sys.argv[1:] else 200_000
STAGED = """
def reward(state, action, next_state):
    s = next_state
    gap = s.fingertip_pos - s.object_pos
    across, reach = np.linalg.norm(gap[:, :2], axis=1), np.linalg.norm(gap, axis=1)
    near = np.exp(-((reach / 0.03) ** 2))
    rise = np.clip((s.object_pos[:, 2] - 0.02) / 0.05, 0, 1) * (s.goal_pos[:, 2] > 0.04)
    return {
        "reach": 1 - np.tanh(10 * reach) - reach - across,
        "grip": 0.25 * near * action[:, 3],
        "lift": near * rise,
        "carry": 3 * (1 - np.tanh(LEFT)),
    }
"""
OBJECT = "5 * np.linalg.norm(s.object_pos - s.goal_pos, axis=1)"
PEG_TIP = "3 * np.linalg.norm((s.object_pos + [-0.13, 0, -0.01] - s.goal_pos) * [1, 2, 2], axis=1)"

for task, left in {"push": OBJECT, "pick-place": OBJECT, "peg-insert-side": PEG_TIP}.items():
    scores = []
    for seed in range(3):
        training, info, store = job(f"metaworld/{task}", STEPS, seed, reward=STAGED.replace("LEFT", left))
        sizes = []
        for point in checkpoints(training, info, store):
            sizes.append(psutil.Process().memory_info().rss // 2**20)
            policy = point.policy
        blob = store.put_arrays(policy.arrays, policy.about)
        scores.append(roll_out(rollout_job(training, blob, seed, 10, "confirm"), info, store).benchmark.score)
        gc.collect()
    print(f"| {task} | {scores} | {sizes[0]} MB after a tenth, {sizes[-1]} MB at the end |", flush=True)
