"""Two presets on the kind of task that their papers use.

python benchmarks/published_methods.py l2r|optimal-reward-search [KEY=VALUE ...]
"""

import sys
from pathlib import Path
from statistics import fmean

from rewardsmith import api
from rewardsmith.config.values import parse_assignments
from rewardsmith.errors import WaitingForReplies
from rewardsmith.methods.optimal_reward_search.grid import table_reward
from rewardsmith.methods.optimal_reward_search.q_learning import train_together
from rewardsmith.records.training import REFERENCE, TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.describe import describe

L2R_REPLIES = {
    "describe": "- fingertip_pos should be at goal_pos. (essential)\n- The robot should use little effort. (minor)\n",
    "propose": '```python\nbring_together("fingertip_pos", "goal_pos", weight=10.0)\nlimit_effort(weight=0.05)\n```\n',
}
"""Model-written, in answer to the prompts that `model.name=exchange` puts out."""
LIFETIMES = 30


def search(out, settings):
    return api.run(out, {"report.audit": False} | settings, report=False, track=False)


def l2r(changes):
    """The planner's success on metaworld/reach. The two replies are fixed, unless `model.name` is given."""
    out, exchange = Path("runs/l2r-reach/search"), Path("runs/l2r-reach/exchange")
    settings = {"task": "metaworld/reach", "method": "l2r", "model.name": "exchange", "requests.folder": str(exchange)}
    settings |= changes
    for purpose, reply in L2R_REPLIES.items():
        try:
            search(out, settings)
        except WaitingForReplies:
            for prompt in exchange.glob(f"{purpose}-*.prompt.txt"):
                prompt.with_name(prompt.name.replace(".prompt.", ".reply.")).write_text(reply)
    score = search(out, settings).winner.confirmed
    print(f"Success in {score.episodes} episodes: {score.mean:.2f} at any step, {score.final_step:.2f} at the last")


def optimal_reward_search(changes):
    """The winner against fitness itself as the reward, by the steps on which the agent is fed while it learns."""
    task, out, store = "gridworld/hungry-thirsty", Path("runs/hungry-thirsty"), Store.default()
    settings = {"task": task, "method": "optimal-reward-search", "report.confirm_seeds": 1, "report.baselines": False}
    summary = search(out, settings | changes)
    info, steps = describe(task, store), summary.settings["train.steps"]
    rewards = {
        "winner": (out / summary.winner.reward_file).read_text(),
        "fitness": REFERENCE,
        "fitness - 0.05": table_reward(["hungry", "thirsty"], (0.95, 0.95, -0.05, -0.05)),
    }
    print(f"{summary.winner.id} of {len(summary.candidates)}:\n{rewards['winner']}")
    for name, reward in rewards.items():
        jobs = {
            str(seed): TrainJob(task=info.ref, reward=reward, learner="q-learning", steps=steps, seed=seed)
            for seed in range(LIFETIMES)
        }
        per_episode = fmean(fmean(result.task_curve) for result in train_together(jobs, info, store).values())
        print(f"{name}: fed on {per_episode * steps / info.episode_steps:,.0f} of {steps:,} steps")


METHODS = {"l2r": l2r, "optimal-reward-search": optimal_reward_search}

if __name__ == "__main__":
    if not sys.argv[1:] or sys.argv[1] not in METHODS:
        sys.exit(__doc__)
    METHODS[sys.argv[1]](parse_assignments(sys.argv[2:]))
