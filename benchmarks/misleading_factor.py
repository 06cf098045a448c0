"""A reward with a misleading factor: the fixed sum, against the learned combination.

python benchmarks/misleading_factor.py [TASK ...]

`learned` trains the policy and the combination together. `frozen` trains a new policy, on another seed, under the
combination that came out: that is the reward which a search hands over. Scores are on 20 unseen starts.
"""

import sys
from statistics import fmean

from rewardsmith.records.training import TrainJob
from rewardsmith.search.execution.jobs import rollout_job, score_all, train_all
from rewardsmith.search.execution.resources import Resources
from rewardsmith.tasks.loading.describe import describe

SEEDS = (0, 1, 2)
REWARD = """
def reward(state, action, next_state):
    to_goal = np.linalg.norm(next_state.fingertip_pos - next_state.goal_pos, axis=1)
    return {{"reach": -to_goal, "misleading": {}}}
"""
CASES = {
    # It pays for spinning the shoulder, and for going to a puck that has nothing to do with the task.
    "mujoco/reacher": (15_000, "0.1 * np.abs(next_state.joint_velocities[:, 0])"),
    "metaworld/reach": (25_000, "-1.5 * np.linalg.norm(next_state.fingertip_pos - next_state.object_pos, axis=1)"),
}


def measure(name, label, jobs, resources):
    info, jobs = describe(name, resources.store), {str(i): job for i, job in enumerate(jobs)}
    results = {key: timed.result for key, timed in train_all(jobs, info, resources).items()}
    scorings = {key: rollout_job(job, results[key].policy, 0, 20, "select") for key, job in jobs.items()}
    scores = [rollouts.benchmark.score for rollouts in score_all(scorings, info, resources).values()]
    print(f"| `{name}` | {label} | {fmean(scores):.2f} ({', '.join(f'{x:.2f}' for x in scores)}) |", flush=True)
    return [result.combination for result in results.values()]


def main():
    resources = Resources(workers=1)
    for name in sys.argv[1:] or CASES:
        steps, factor = CASES[name]
        task = describe(name, resources.store).ref
        plain = [TrainJob(task=task, reward=REWARD.format(factor), steps=steps, seed=seed) for seed in SEEDS]
        measure(name, "fixed sum", plain, resources)
        learned = measure(name, "learned", [job.model_copy(update={"combine": True}) for job in plain], resources)
        frozen = [TrainJob(task=task, reward=c.code, steps=steps, seed=100 + i) for i, c in enumerate(learned)]
        measure(name, "frozen", frozen, resources)
        for c in learned:
            shares = f"{c.plain_influence['misleading']:.2f} -> {c.influence['misleading']:.2f}"
            print(f"  misleading: gate {c.gates['misleading']:.3f}, influence {shares}; agreement {c.agreement}")


if __name__ == "__main__":
    main()
