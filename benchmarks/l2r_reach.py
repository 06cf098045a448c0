"""Language to Rewards on metaworld/reach: the success rate of the planner on 10 unseen starts.

python benchmarks/l2r_reach.py [key=value ...]

The two replies below are model-written, in answer to the prompts that `model.name=exchange` puts out. Give
`model.name` and `model.base_url` to ask a model of your own.
"""

import sys
from pathlib import Path

from rewardsmith import api
from rewardsmith.config.values import parse_assignments
from rewardsmith.errors import WaitingForReplies

REPLIES = {
    "describe": "- fingertip_pos should be at goal_pos. (essential)\n- The robot should use little effort. (minor)\n",
    "propose": '```python\nbring_together("fingertip_pos", "goal_pos", weight=10.0)\nlimit_effort(weight=0.05)\n```\n',
}
folder = Path("runs/l2r-reach")
settings = {"task": "metaworld/reach", "method": "l2r", "model.name": "exchange"}
settings |= {"report.audit": False, "requests.folder": str(folder / "exchange")} | parse_assignments(sys.argv[1:])

for purpose, reply in REPLIES.items():
    try:
        api.run(folder / "search", settings, report=False, track=False)
    except WaitingForReplies:
        for prompt in (folder / "exchange").glob(f"{purpose}-*.prompt.txt"):
            prompt.with_name(prompt.name.replace(".prompt.", ".reply.")).write_text(reply)
summary = api.run(folder / "search", settings, report=False, track=False)
score = summary.winner.confirmed
print(f"success {score.mean:.2f} ({score.low:.2f} to {score.high:.2f}), at the last step {score.final_step:.2f}")
print(f"{summary.cost.model_calls} model calls, {summary.cost.confirmation_steps:,} steps to confirm")
