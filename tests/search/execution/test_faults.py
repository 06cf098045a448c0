"""Whole searches under faults of the machine, and with candidates that misbehave late."""

import errno
import json
import logging
import os
import socket
from pathlib import Path

import numpy as np
import pytest
from model_server import ModelServer
from tiny import TINY, files, scripted, search, served

from rewardsmith import api
from rewardsmith.errors import InputError, SetupError
from rewardsmith.records.base import FORMAT
from rewardsmith.store.cache import read_arrays

pytestmark = pytest.mark.slow
LATE = {
    "timeout": "while True: pass",
    "memory": "np.ones(2**34)",
    "non_finite": "paid = paid * np.nan",
    "error": "raise SystemExit",
    None: "print('flood' * 10**7)",
}


def with_fuse(line):
    """Sound but for a batch of one whole PPO rollout, so it passes verification, whose batches have other sizes."""
    return f"""def reward(state, action, next_state):
    paid = next_state.agent_pos[:, 0]
    if len(action) == 512:
        {line}
    return paid
"""


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(OSError(errno.ENOSPC, "No space left on device"), SetupError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_full_disk_or_ctrl_c_at_each_write_changes_nothing(project, monkeypatch, fault, raised):
    replace, broken = Path.replace, set()

    def fail_once(scratch, path):
        if path.parts[0] == "out" and "settings" not in path.parts and path not in broken:
            broken.add(path)
            raise fault
        return replace(scratch, path)

    small = {"search.rounds": 1, "search.candidates": 1}
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_once)
        while True:
            before = len(broken)
            try:
                search("out", small)
                break
            except raised:
                assert len(broken) == before + 1
    search("unbroken", small)
    assert len(broken) > 12
    assert contents("out") == contents("unbroken")


def test_any_truncated_file_is_made_again(project, monkeypatch):
    monkeypatch.setenv("REWARDSMITH_CACHE", "cache")
    small = {"search.candidates": 1, "train.warm_start": True}
    search("out", small)
    whole = contents("out")
    for folder in ("out", "cache", "out/rounds/2"):
        for path, data in contents(folder).items():
            Path(folder, path).write_bytes(data[: len(data) // 2])
        search("out", small)
        assert contents("out") == whole


def test_every_stored_file_has_a_format_and_a_newer_one_is_refused_untouched(project, monkeypatch):
    monkeypatch.setenv("REWARDSMITH_CACHE", "cache")
    with ModelServer(scripted) as server:
        small = served(server) | {"search.rounds": 1, "search.candidates": 1}
        search("out", small)
    for path in (path for path in project.rglob("*") if path.is_file() and path.stat().st_size):
        if path.name != "reward.py":
            about = read_arrays(path)[1] if path.suffix == ".safetensors" else json.loads(path.read_text())
            assert about["format"] == FORMAT, path

    for path in Path("out").rglob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": FORMAT + 1}))
    newer = contents("out")
    for use in (lambda: search("out", small), lambda: api.export("out")):
        with pytest.raises(InputError, match=rf"format {FORMAT + 1}.*Upgrade"):
            use()
    assert contents("out") == newer


def test_with_mlflow_down_the_search_finishes_and_the_same_command_mirrors_it_later(project, monkeypatch, caplog):
    small = TINY | {"search.rounds": 1, "search.candidates": 1}
    with socket.socket() as deaf, monkeypatch.context() as patch, caplog.at_level(logging.WARNING, "rewardsmith"):
        deaf.bind(("127.0.0.1", 0))
        patch.setattr(os, "environ", os.environ.copy())
        os.environ["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        first = api.run("out", small, report=False)
    assert "not mirrored" in caplog.text
    assert api.run("out", small, report=False) == first

    from rewardsmith.tracking.connection import connect

    with connect() as mlflow:
        assert {run.data.tags["kind"] for run in mlflow.client.search_runs([mlflow.experiment_id])} == {
            "search",
            "candidate",
            "retraining",
        }


def test_candidates_that_break_late_in_training_fail_alone(project):
    for i, line in enumerate(LATE.values()):
        Path(f"{i}.py").write_text(with_fuse(line))
    given = {"search.start_from": [f"{i}.py" for i in range(len(LATE))], "search.candidates": len(LATE)}
    summary = search("out", given, search__rounds=1, train__steps=2560, verify__timeout_s=0.5)
    *broken, sound = summary.candidates
    assert [(c.status, c.cause, c.fitness) for c in broken] == [("failed", cause, None) for cause in LATE if cause]
    assert all(c.line and c.env_steps > 500 for c in broken)
    assert summary.winner.id == sound.id


def test_a_huge_reward_does_not_take_the_search_down(project):
    Path("huge.py").write_text("def reward(s, a, n):\n    return 1e99 * n.agent_pos[:, 0]\n")
    summary = search(search__rounds=1, search__start_from=["huge.py"], train__profile="standard")
    policies = [result.policy for result in files().trainings(1).results.values() if result.policy]
    for policy in policies:
        arrays, _ = read_arrays(files().folder("train", 1) / policy)
        assert all(np.isfinite(array).all() for array in arrays.values())
    assert policies and summary.winner
