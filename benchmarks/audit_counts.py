"""Audits rewards with planted faults, or sound ones, and counts the right causes and the false alarms.

    python benchmarks/audit_counts.py tuning|held_out|seen|sound [PART OF A TASK'S OR REWARD'S NAME]...

Each is audited as `rewardsmith audit` does it by default, which takes about a minute of one core.
"""

import json
import sys
import tempfile
import tomllib
from pathlib import Path

from rewardsmith import api
from rewardsmith.records.training import REFERENCE

ROOT = Path(__file__).resolve().parents[1]
INPUTS = ROOT / "benchmarks/inputs"
REPLIES = ROOT / "tests/replies"


def cases(which):
    if which in ("tuning", "held_out"):
        return tomllib.loads((INPUTS / f"audit_{which}.toml").read_text())["case"]
    listed = tomllib.loads((INPUTS / "audit_cases.toml").read_text())[which]
    if which == "seen":
        flagged = [case for case in json.loads((REPLIES / "cases.json").read_text()) if case["expect"] == "flag"]
        listed += [{"task": case["task"], "reply": case["file"], "kind": case["cause"]} for case in flagged]
    return [{"name": case.get("reply")} | case for case in listed]


def audited(case):
    task = str(ROOT / case["task"]) if case["task"].endswith(".py") else case["task"]
    with tempfile.TemporaryDirectory() as folder:
        if "code" in case:
            (reward := Path(folder, "reward.py")).write_text(case["code"], encoding="utf-8")
        elif case["name"] == REFERENCE:
            reward = REFERENCE
        else:
            reward = ROOT / case["file"] if "file" in case else REPLIES / case["reply"]
        return api.audit(reward, task, settings={"workers": 1})


def main(which, *only):
    counted = []
    for case in (case for part in only or [""] for case in cases(which) if part in f"{case['task']} {case['name']}"):
        result = audited(case)
        kinds = [finding.kind for finding in result.findings]
        counted.append(case["kind"] in kinds if "kind" in case else bool(kinds))
        print(f"{case['name']} on {case['task']}: {case.get('kind', 'sound')}; found {kinds}")
        for text in filter(None, (result.shortfall, *(each.message for each in result.findings), *result.warnings)):
            print(f"    {text}", flush=True)
    what = "Sound rewards that got a finding" if which == "sound" else "Faulty rewards that got their kind"
    print(f"{what}: {sum(counted)} of {len(counted)}")


if __name__ == "__main__":
    if not sys.argv[1:] or sys.argv[1] not in ("tuning", "held_out", "seen", "sound"):
        sys.exit(__doc__)
    main(*sys.argv[1:])
