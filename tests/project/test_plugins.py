"""A package of parts, found through its entry points."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tiny import TINY

PARTS = """
from pathlib import Path

from rewardsmith.errors import RewardFault
from rewardsmith.generate.proposer import Draft
from rewardsmith.select.greedy import Independent
from rewardsmith.train.ppo import PPO

PRESET = Path(__file__).with_name("preset.yaml")


class Flags:
    def __init__(self, plan, model):
        pass

    def propose(self, orders, state):
        return [Draft(f"def reward(s, a, n):\\n    return n.{flag}\\n") for flag in ("door_open", "has_key")]


class NoDoors:
    def check(self, code, program, task, sample):
        if "door" in code:
            raise RewardFault("forbidden", "No doors.")


class Marked(PPO):
    def policy(self):
        policy = super().policy()
        policy.about["learner"] = "marked"
        return policy


class Newest(Independent):
    def best(self, state):
        return list(state.members.values())[-1]
"""
ENTRIES = {"presets": "PRESET", "proposers": "Flags", "checks": "NoDoors", "learners": "Marked", "strategies": "Newest"}
PRESET = """choices:
  generate.proposer: mine
  verify.checks: [mine]
  train.learner: mine
  evaluate.fitness: mine
  select.strategy: mine
"""


def test_every_kind_of_part_can_come_from_a_package(project):
    documented = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/extending.md").read_text(), re.S
    )[1]
    (project / "parts.py").write_text(PARTS + documented)
    (project / "preset.yaml").write_text(PRESET)
    info = project / "parts-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: parts\nVersion: 1.0\n")
    entries = ENTRIES | {"evaluators": "LongLived"}
    (info / "entry_points.txt").write_text(
        "".join(f"[rewardsmith.{g}]\nmine = parts:{n}\n" for g, n in entries.items())
    )

    script = f"from rewardsmith import api; api.run('out', {TINY | {'method': 'mine'}}, report=False, track=False)"
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": str(project)}, check=True)
    summary = json.loads((project / "out/summary.json").read_text())
    assert [c["message"] for c in summary["candidates"]] == ["No doors.", "", "No doors.", ""]
    assert (summary["proposer"], summary["winner"]["id"]) == ("mine", "r2c2")
    assert summary["winner"]["fitness"] > 1
    assert b"marked" in (project / "out/winner/policy.safetensors").read_bytes()
