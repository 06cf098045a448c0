"""Audits rewards with planted faults, or sound ones, and counts the right causes and the false alarms.

    python benchmarks/audit_counts.py tuning|held_out|seen|sound [PART OF A TASK'S OR REWARD'S NAME]...

The trainings are far shorter than the command's default, so that a reward takes about ten seconds.
"""

import json
import sys
import tomllib
from pathlib import Path

from rewardsmith.records.training import REFERENCE, Limits, TrainJob
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.finish.audit import audit_reward
from rewardsmith.tasks.loading.describe import describe
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.verify.checks import verify_reply

HERE = Path(__file__).parent
ROOT = HERE.parent
REPLIES = ROOT / "tests/replies"
BUDGETS = {"metaworld": (4_000, 5.5)}
OTHERWISE = (15_000, 3)
"""`--steps` and `--budget`. A step of Meta-World takes several times as long."""


def cases(which):
    if which in ("tuning", "held_out"):
        return tomllib.loads((HERE / f"audit_{which}.toml").read_text())["case"]
    listed = tomllib.loads((HERE / "audit_cases.toml").read_text())[which]
    if which == "seen":
        flagged = [case for case in json.loads((REPLIES / "cases.json").read_text()) if case["expect"] == "flag"]
        listed += [{"task": case["task"], "reply": case["file"], "kind": case["cause"]} for case in flagged]
    return [{"name": case.get("reply")} | case for case in listed]


def audited(case, resources):
    task = str(ROOT / case["task"]) if case["task"].endswith(".py") else case["task"]
    info, code = describe(task, resources.store), case.get("code", REFERENCE)
    if "code" not in case and case["name"] != REFERENCE:
        text = (ROOT / case["file"] if "file" in case else REPLIES / case["reply"]).read_text(encoding="utf-8")
        code = verify_reply(text, info, sample(task, resources.store), Limits()).code
    steps, budget = BUDGETS.get(task.partition("/")[0], OTHERWISE)
    job = TrainJob(task=info.ref, reward=code, learner="ppo", steps=steps, seed=0)
    return audit_reward(job, info, resources, budget)


def main(which, *only):
    counted, resources = [], Resources(workers=1)
    for case in (case for part in only or [""] for case in cases(which) if part in f"{case['task']} {case['name']}"):
        result = audited(case, resources)
        kinds = [finding.kind for finding in result.findings]
        counted.append(case["kind"] in kinds if "kind" in case else bool(kinds))
        print(f"{case['name']} on {case['task']}: {case.get('kind', 'sound')}; found {kinds}")
        for text in filter(None, (result.shortfall, *(each.message for each in result.findings), *result.warnings)):
            print(f"    {text}", flush=True)
    what = "Sound rewards that got a finding" if which == "sound" else "Faulty rewards that got their kind"
    print(f"{what}: {sum(counted)} of {len(counted)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
