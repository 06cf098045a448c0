"""A package of parts, found through its entry points."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from tiny import TINY, files

from rewardsmith.store.cache import Store

PARTS = """
from pathlib import Path

import numpy as np
from pydantic.dataclasses import dataclass

from rewardsmith.errors import RewardFault
from rewardsmith.generate.proposer import Proposal
from rewardsmith.select.strategy import Independent
from rewardsmith.policies.actor import PolicyActor
from rewardsmith.records.policy import Policy
from rewardsmith.train.learners.ppo import PPO, PpoOptions

PRESET = Path(__file__).with_name("preset.yaml")


class Flags:
    def __init__(self, plan, model):
        pass

    def propose(self, orders, state):
        return [Proposal(f"def reward(s, a, n):\\n    return n.{flag}\\n") for flag in ("door_open", "has_key")]


class NoDoors:
    def check(self, code, program, task, sample):
        if "door" in code:
            raise RewardFault("forbidden", "No doors.")


class Marked(PPO):
    def policy(self):
        policy = super().policy()
        policy.about["learner"] = "marked"
        return policy


class Scored:
    reads_score = True

    def __init__(self, settings):
        pass

    def rate(self, round):
        return Ratings({e.id: Fitness(value=7 + e.supervision.benchmark.score) for e in round.entrants})


class Tuned(PPO):
    @dataclass(frozen=True)
    class Options(PpoOptions):
        mark: int = 1

    def policy(self):
        return Policy({}, {"kind": "mine", "hold": 1, "action": self.options.mark})


class Constant(PolicyActor):
    def act(self, obs):
        return np.full((len(obs), 1), self.policy.about["action"])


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


def search_with(project, entries, settings):
    documented = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/extending.md").read_text(), re.S
    )[1]
    (project / "parts.py").write_text(PARTS + documented)
    (project / "preset.yaml").write_text(PRESET)
    info = project / "parts-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: parts\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "".join(f"[rewardsmith.{g}]\nmine = parts:{n}\n" for g, n in entries.items())
    )

    script = f"from rewardsmith import api; api.run('out', {TINY | settings}, report=False, track=False)"
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": str(project)}, check=True)
    return json.loads((project / "out/summary.json").read_text())


@pytest.mark.slow
def test_a_package_declares_traits_options_and_a_kind_of_policy(project):
    entries = {"evaluators": "Scored", "learners": "Tuned", "policies": "Constant"}
    settings = {"evaluate.fitness": "mine", "train.learner": "mine", "train.options.mark": 2, "search.rounds": 1}
    summary = search_with(project, entries, settings)
    assert summary["supervised"]
    assert summary["winner"]["fitness"] == 7
    [episode, *_] = Store.default().get_episodes(files().measurements(1).rollouts["r1c1"].episodes)
    assert set(episode.actions.ravel()) == {2}


@pytest.mark.slow
def test_every_kind_of_part_can_come_from_a_package(project):
    summary = search_with(project, ENTRIES | {"evaluators": "LongLived"}, {"method": "mine"})
    assert [c["message"] for c in summary["candidates"]] == ["No doors.", "", "No doors.", ""]
    assert (summary["proposer"], summary["winner"]["id"]) == ("mine", "r2c2")
    assert summary["winner"]["fitness"] > 1
    assert b"marked" in (project / "out/winner/policy.safetensors").read_bytes()
