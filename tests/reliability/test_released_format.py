"""A search that the first release wrote. Every later release must open it, so it is never made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from rewardsmith import api
from rewardsmith.records.policy import Policy
from rewardsmith.report.write import write_report
from rewardsmith.store.cache import Store, read_arrays
from rewardsmith.store.workspace import Workspace
from rewardsmith.tracking import contents

FIXTURE = Path(__file__).with_name("format_1")


@pytest.mark.slow
def test_the_search_is_read_reported_and_exported(project):
    files = Workspace.finished(shutil.copytree(FIXTURE, project / "old"))
    summary, written = files.summary(), json.loads((FIXTURE / "summary.json").read_text())
    assert (summary.winner.id, summary.cost.tokens) == (written["winner"]["id"], written["cost"]["tokens"])
    assert [c.status for c in summary.candidates] == ["refused", "trained", "trained", "trained"]
    assert files.state(2).best == summary.winner.id
    assert files.stop().stopped_by == "caps.model_calls"
    assert len(files.spending("generate", 2).calls) == 2
    assert [len(run.calls) for run in contents.of_candidates(files, summary)] == [1] * 4

    policy = Policy(*read_arrays(files.reports / summary.winner.policy_file))
    assert np.isfinite(policy.act(np.zeros((1, files.report_plan().task.observation_size)))).all()
    write_report(files, Store.default())
    assert summary.winner.id in (files.reports / "index.html").read_text()
    assert any("near_" in path.read_text() for path in api.export("old", "export") if path.suffix == ".py")
