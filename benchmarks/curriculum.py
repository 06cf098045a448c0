"""A search on a harder task, after one on an easier task, against starting fresh.

python benchmarks/curriculum.py [EASY HARD [STEPS]]

Both searches on the harder task have one candidate, the easier one's winning reward, so they differ only in where
the policy starts. Each is confirmed on 3 seeds.
"""

import sys
import tempfile
from pathlib import Path

from rewardsmith import api

EASY, HARD = sys.argv[1:3] or ("metaworld/button-press-topdown", "metaworld/button-press-topdown-wall")
STEPS = int(sys.argv[3]) if sys.argv[3:] else 15_000
SHARED = {"method": "eureka", "workers": 1, "search.rounds": 1, "report.episodes": 10}
SHARED |= dict.fromkeys(("report.baselines", "report.video", "report.audit"), False)


def search(label, out, settings):
    winner = api.run(out, SHARED | settings, report=False, track=False).winner
    sure = winner.confirmed
    print(f"| {label} | {sure.mean:.2f} | {sure.low:.2f} to {sure.high:.2f} | {sure.seeds} |", flush=True)
    return winner


def main():
    with tempfile.TemporaryDirectory() as folder:
        easy = Path(folder, "easy")
        winner = search(EASY, easy, {"task": EASY, "search.candidates": 2, "report.confirm_seeds": 1})
        hard = {"task": HARD, "search.candidates": 1, "train.steps": STEPS, "evaluate.episodes": 2}
        search(f"{HARD}, after it", Path(folder, "after"), hard | {"search.after": str(easy)})
        reward = str(easy / winner.reward_file)
        search(f"{HARD}, fresh", Path(folder, "fresh"), hard | {"search.start_from": reward})


if __name__ == "__main__":
    main()
