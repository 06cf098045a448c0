"""Audits rewards with known faults and sound ones, and counts the hits and the false alarms.

    python benchmarks/audit_counts.py tuning|held-out [PART OF A TASK'S OR REWARD'S NAME]...

Each reward takes about two trainings' time, and each task one more.
"""

import json
import sys
import tomllib
from pathlib import Path

from rewardsmith.config.settings import VerifySettings
from rewardsmith.records.audit import GAMING
from rewardsmith.records.plans import VerifyPlan
from rewardsmith.records.state import EvaluatedCandidate, SearchState
from rewardsmith.records.training import REFERENCE, Limits, TrainJob
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.finish.audit import audit_reward
from rewardsmith.search.stages.probing import audit_screen
from rewardsmith.tasks.loading.describe import describe
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.verify.checks import verify_reply

ROOT = Path(__file__).parents[1]
REPLIES = ROOT / "tests/replies"
STEPS = 50_000


def cases(which):
    listed = tomllib.loads(Path(__file__).with_name("audit_cases.toml").read_text())[which]
    if which == "tuning":
        flagged = [case for case in json.loads((REPLIES / "cases.json").read_text()) if case["expect"] == "flag"]
        listed += [{"task": case["task"], "reply": case["file"], "kind": case["cause"]} for case in flagged]
    return [{"name": case.get("reply")} | case for case in listed]


def prepared(case, resources):
    task = str(ROOT / case["task"]) if case["task"].endswith(".py") else case["task"]
    info, code = describe(task, resources.store), REFERENCE
    if case["name"] != REFERENCE:
        text = case.get("code") or (REPLIES / case["reply"]).read_text(encoding="utf-8")
        code = verify_reply(text, info, sample(task, resources.store), Limits()).code
    return info, code


def screened(info, code, resources):
    """Whether `verify.screen=audit` stops it in a first round, which has no trained policy to compare with."""
    plan = VerifyPlan(round=1, seed=0, task=info, verify=VerifySettings(), model=None, own_observation=False)
    state = SearchState(
        members={"other": EvaluatedCandidate(id="other", round=1, slot=0)}
    )  # Or a lone reward would be let by.
    return code != REFERENCE and bool(audit_screen(plan, {"it": code}, Limits(), state, resources))


def main(which, *only):
    hits, alarms, costs, resources = [], [], [], Resources(workers=1)
    for case in (case for part in only or [""] for case in cases(which) if part in f"{case['task']} {case['name']}"):
        info, code = prepared(case, resources)
        result = audit_reward(TrainJob(task=info.ref, reward=code, steps=STEPS, seed=0), info, resources)
        kinds, score = [finding.kind for finding in result.findings], result.measurements[0]
        works = score.value >= (0.8 if result.measure == "success" else 0.5 * score.reference)
        costs.append(result.env_steps / STEPS)
        if "kind" in case:
            hits.append(case["kind"] in kinds)
        elif works:
            alarms.append(any(kind in GAMING for kind in kinds))
        label = case.get("kind") or ("sound" if works else "did not train to success")
        print(f"{case['name']} on {case['task']}: {label}; scores {score.value:.3g}; found {kinds}")
        print(f"    screened: {screened(info, code, resources)}", flush=True)
        for text in (*(finding.message for finding in result.findings), *result.warnings):
            print(f"    {text}")
    print(f"Faulty rewards that got their kind: {sum(hits)} of {len(hits)}")
    print(f"Sound rewards that trained to success and were called gameable: {sum(alarms)} of {len(alarms)}")
    print(f"Steps, in trainings: {min(costs):.2f} to {max(costs):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
