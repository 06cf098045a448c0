"""The default search's confirmed success on Meta-World, without the baselines and the audit.

python benchmarks/default_search.py TABLE.csv [TASK:SEED ...] [KEY=VALUE ...]      (by default MT10, on seed 0)

Each search takes one core and adds a row to the table. Those that it holds already are skipped, so several copies
can share one, and a stopped run goes on where it was.

`mean` is success under the task's rule, which on Meta-World is at any step, and `final_step` is success at the last.
`cpu_s` includes the workers and sandboxes, and leaves out work that came from the cache.
"""

import csv
import logging
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from rewardsmith import api
from rewardsmith.config.values import parse_assignments

MT10 = (
    *("reach", "push", "pick-place", "door-open", "drawer-open", "drawer-close", "button-press-topdown"),
    *("peg-insert-side", "window-open", "window-close"),
)
HELD_OUT = (
    *("door-open", "drawer-open", "button-press-topdown", "button-press", "door-lock", "door-unlock", "faucet-open"),
    *("hammer", "hand-insert", "handle-press-side", "handle-pull", "plate-slide-back", "plate-slide-side"),
    *("stick-pull", "stick-push"),
)
"""Nothing is tuned on these. The last twelve were drawn at random from the tasks that had never been trained on."""


def folder(task, seed, changes):
    return f"runs/default/{'-'.join([task, seed, *changes])}"


def cpu_seconds():
    """Of this process and all that it has started, running or ended."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def search(task, seed, changes):
    """Runs one search, and returns its figures for the table."""
    settings = {"task": f"metaworld/{task}", "seed": int(seed), "workers": 1}
    settings |= {"report.baselines": False, "report.audit": False} | parse_assignments(changes)
    began = cpu_seconds()
    summary = api.run(folder(task, seed, changes), settings, report=False, track=False)
    score, cost = summary.winner.confirmed, summary.cost
    return {
        "held_out": task in HELD_OUT,
        "winner": summary.winner.id,
        **{name: round(getattr(score, name), 3) for name in ("mean", "low", "high", "final_step")},
        "rounds": len(summary.rounds),
        "search_steps": cost.env_steps,
        "all_steps": cost.env_steps + cost.evaluation_steps + cost.confirmation_steps,
        "cpu_s": round(cpu_seconds() - began),
    }


def holds(table, row):
    """Whether the table has a row with these values."""
    rows = csv.DictReader(table.read_text().splitlines()) if table.exists() else ()
    return any(row.items() <= known.items() for known in rows)


def append(table, row):
    if table.exists() and table.read_text().partition("\n")[0] not in ("", ",".join(row)):
        sys.exit(f"{table} has other columns. Name a new table: the search's work is cached.")
    with table.open("a", newline="") as file:
        writer = csv.DictWriter(file, row, lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerow(row)
    print(row, flush=True)


def main(table, *words):
    logging.basicConfig(format="%(message)s")
    logging.getLogger("rewardsmith").setLevel(logging.INFO)
    table, changes = Path(table), [word for word in words if "=" in word]
    for task, seed in [word.split(":") for word in words if "=" not in word] or [(task, "0") for task in MT10]:
        row = {"task": task, "seed": seed, "changes": " ".join(changes)}
        if not holds(table, row):
            append(table, row | search(task, seed, changes))


if __name__ == "__main__":
    if not sys.argv[1:] or sys.argv[1] in ("-h", "--help"):
        sys.exit(__doc__)
    main(*sys.argv[1:])
