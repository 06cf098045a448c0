"""Where `quick` stands on the hard Meta-World tasks, and a worker's memory as the steps grow.

python benchmarks/hard_tasks.py [STEPS]
"""

import resource
import sys

from common import job

from rewardsmith.evaluate.benchmark import roll_out
from rewardsmith.pipeline.jobs import rollout_job
from rewardsmith.train.job import checkpoints

STEPS = int(sys.argv[1]) if sys.argv[1:] else 150_000

for task in ("metaworld/push", "metaworld/pick-place", "metaworld/peg-insert-side"):
    training, info, store = job(task, STEPS, 0, reward="reference")
    peaks = []
    for point in checkpoints(training, info, store):
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
        policy = point.policy
    blob = store.put_arrays(policy.arrays, policy.about)
    score = roll_out(rollout_job(training, blob, 0, 10, "confirm"), info, store).benchmark.score
    print(f"| {task} | {score:.1f} | {peaks[0]} MB after a tenth, {peaks[-1]} MB at the end |", flush=True)
