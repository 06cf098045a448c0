"""The default method against `eureka` and `best-of-n`, with one language model, on equal calls and steps.

python benchmarks/model_search.py TABLE.csv TASK ...

A search whose replies are in reports/model/TASK/METHOD replays them, and needs no key. Any other asks through
`exchange/`: answer the prompts and run this again. Searches that the table holds already are skipped.
To replay, this script is its own `model.command`, as `model_search.py --replay FOLDER`.
"""

import os
import shlex
import sys
from pathlib import Path

from default_search import append, holds

from rewardsmith import api
from rewardsmith.errors import WaitingForReplies
from rewardsmith.records.base import derive_seed
from rewardsmith.store.workspace import Workspace

SCRIPT = Path(__file__).resolve()
REPLIES = SCRIPT.parents[1] / "reports/model"
SHARED = {"search.rounds": 2, "search.candidates": 3, "train.learner": "sac", "workers": 1}
# The winners are confirmed below, all alike, so a search's own confirmation is cut to nothing.
SHARED |= {"report.confirm_seeds": 1, "report.steps": 64, "report.episodes": 1}
SHARED |= {"report.baselines": False, "report.audit": False}
EVEN = {"train.steps": 65_000}
"""A race of three trains for 30,000, 45,000 and 120,000 steps."""
METHODS = {"racing": {"search.stop_when_solved": True}, "eureka": EVEN, "best-of-n": EVEN}
CONFIRMING = {"train.max_steps": 120_000, "workers": 1}


def replay(folder):
    """Prints the stored reply for one candidate of a search on seed 0: r2c1.md for round 2's first.

    It goes by the request's seed and not by the prompt, whose figures differ from one processor to another.
    """
    for file in Path(folder).glob("r*c*.md"):
        round, slot = map(int, file.stem[1:].split("c"))
        if str(derive_seed(0, "propose", round, slot)) == os.environ["REWARDSMITH_SEED"]:
            sys.stdout.buffer.write(file.read_bytes())
            return
    sys.exit(f"{folder} has no reply for this candidate. The stored search ended sooner.")


def search(task, method):
    out, replies, name = Path("runs/model", task, method), REPLIES / task / method, f"metaworld/{task}"
    replaying = {"model.command": shlex.join([sys.executable, str(SCRIPT), "--replay", str(replies)])}
    model = replaying if replies.exists() else {"model.name": "exchange"}
    summary = api.run(
        out, SHARED | METHODS[method] | model | {"task": name, "method": method}, report=False, track=False
    )
    replies.mkdir(parents=True, exist_ok=True)
    for each in summary.rounds:
        for candidate in Workspace.of_run(out).record("generate", each.round).candidates:
            (replies / f"{candidate.id}.md").write_text(candidate.reply, encoding="utf-8")
    [score] = api.confirm([out / summary.winner.reward_file], name, seeds=6, settings=CONFIRMING)
    return {
        "winner": summary.winner.id,
        "mean": round(score.mean, 3),
        "seeds": " ".join(f"{each:g}" for each in score.seeds),
        "calls": summary.cost.model_calls,
        "search_steps": summary.cost.env_steps,
    }


def main(table, *tasks):
    for row in ({"task": task, "method": method} for task in tasks for method in METHODS):
        try:
            if not holds(Path(table), row):
                append(Path(table), row | search(**row))
        except WaitingForReplies as waiting:
            print(waiting, flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    elif sys.argv[1] == "--replay":
        replay(sys.argv[2])
    else:
        main(*sys.argv[1:])
