"""A search in each stored format. Every later release must open them, so they are never made again."""

import json
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
from tiny import TINY

from rewardsmith import api
from rewardsmith.config.resolve import resolve
from rewardsmith.records.base import FORMAT
from rewardsmith.records.policy import Policy
from rewardsmith.report.views import read_search
from rewardsmith.report.write import write_report
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.setup.configure import configure
from rewardsmith.search.setup.earlier_formats import earlier_beginning, with_earlier_defaults
from rewardsmith.search.setup.resume import Stamps
from rewardsmith.store.cache import Store, read_arrays
from rewardsmith.store.layout import STAGES
from rewardsmith.store.workspace import Workspace
from rewardsmith.tracking import contents

FIXTURE = Path(__file__).with_name("format_1")


@pytest.mark.slow
@pytest.mark.parametrize("format", [int(path.name[-1]) for path in sorted(FIXTURE.parent.glob("format_*"))])
def test_the_search_is_read_reported_and_exported(project, format):
    fixture = FIXTURE.with_name(f"format_{format}")
    files = Workspace.finished(shutil.copytree(fixture, project / "old"))
    summary, written = files.summary(), json.loads((fixture / "summary.json").read_text())
    assert (summary.winner.id, summary.cost.tokens) == (written["winner"]["id"], written["cost"]["tokens"])
    assert [c.status for c in summary.candidates] == ["refused", "trained", "trained", "trained"]
    assert files.state(2).best == summary.winner.id
    assert files.stop().stopped_by == "caps.model_calls"
    assert len(files.spending("generate", 2).calls) == 2
    assert [
        len(run.calls) for run in (contents.candidate(files, view) for view in read_search(files).candidates.values())
    ] == [1] * 4

    policy = Policy(*read_arrays(files.reports / summary.winner.policy_file))
    assert np.isfinite(policy.act(np.zeros((1, files.report_plan().task.observation_size)))).all()
    write_report(files, Store.default())
    assert summary.winner.id in (files.reports / "index.html").read_text()
    assert any("near_" in path.read_text() for path in api.export("old", "export") if path.suffix == ".py")


@pytest.mark.slow
@pytest.mark.parametrize("format", [1, 2])
def test_run_again_it_keeps_its_rounds_and_its_replies(lone_project, monkeypatch, format):
    fixture = FIXTURE.with_name(f"format_{format}")
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("A reply was bought again."))
    files = Workspace.finished(shutil.copytree(fixture, lone_project / "old"))
    model, first = files.report_plan().settings.model, files.summary()
    asked = TINY | {"search.rounds": 3, "caps.model_calls": 4, "evaluate.episodes": 1}
    asked |= {"model.name": model.name, "model.base_url": model.base_url, "model.send_seed": True}
    for episodes in (2, 3):
        again = api.run("old", asked | {"report.episodes": episodes}, report=False, track=False)
        assert [(c.id, c.fitness) for c in again.candidates] == [(c.id, c.fitness) for c in first.candidates]
        for path in fixture.glob("rounds/[012]/*/*"):
            assert (files.root / path.relative_to(fixture)).read_bytes() == path.read_bytes()
    [call] = files.proposals(2).candidates[0].calls
    assert Resources.of(files).model(files.report_plan().settings.model).ask([call.request])[0].reply == call.reply

    configure(resolve(asked | {"evaluate.episodes": 2}), files, finished=Stamps(files, files.caps()).up_to_date)
    assert [files.plan(stage, 1).format for stage in STAGES] == [format, format, format, FORMAT, FORMAT]


def resumed(files, values):
    return with_earlier_defaults(resolve(values), earlier_beginning(resolve(values), files))


def test_a_search_of_the_first_release_keeps_its_learner_and_budget(project):
    files = Workspace.finished(shutil.copytree(FIXTURE, project / "old"))
    for _ in range(2):  # The second time, only the mark is left to say how it began.
        kept = resumed(files, {"task": TINY["task"]})
        assert (kept.train.learner, kept.train.max_steps, kept.search.stop_when_solved) == ("ppo", None, False)
        shutil.rmtree(files.root / "settings", ignore_errors=True)
        shutil.rmtree(files.root / "rounds", ignore_errors=True)
    assert resumed(files, {"task": "metaworld/push"}).train.learner == "auto"
