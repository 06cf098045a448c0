import json
import logging
import shutil
import time

import pytest
from filelock import FileLock
from task_files import MOUNTAIN_CAR, save
from tiny import files, reward, search

from rewardsmith.errors import InputError
from rewardsmith.report.epic_plots import read_distances
from rewardsmith.search.execution.resources import Resources


def trainings_run(caplog):
    count = sum(" steps in " in record.getMessage() for record in caplog.records)
    caplog.clear()
    return count


@pytest.fixture(autouse=True)
def _progress(caplog):
    caplog.set_level(logging.INFO, "rewardsmith")


@pytest.mark.slow
def test_one_worker_and_two_write_the_same_bytes(project, monkeypatch):
    for workers in (2, 1):
        monkeypatch.setenv("REWARDSMITH_CACHE", f"cache{workers}")
        summary = search(f"out{workers}", workers=workers, report__baselines=True)
    for path in (project / "out1").rglob("*"):
        if path.is_file() and path.name != "runtime.json":
            assert path.read_bytes() == (project / "out2" / path.relative_to(project / "out1")).read_bytes(), path
    assert [c.parents for c in summary.candidates] == [(), (), *[(summary.rounds[0].best,)] * 2]
    assert (summary.cost.env_steps, summary.cost.model_calls) == (4 * 512, 0)
    assert set(summary.baselines) == {"reference", "sparse"}
    assert all(0 <= c.epic <= 1 for c in summary.candidates)
    assert read_distances(files("out1")).record.discount < 1
    assert "No language model" in summary.notes[0]
    assert (project / "out1" / summary.winner.reward_file).read_text() == files("out1").state(2).members[
        summary.winner.id
    ].code


@pytest.mark.slow
def test_nothing_is_trained_twice(project, monkeypatch, caplog):
    monkeypatch.setenv("REWARDSMITH_CACHE", "cache")
    first = search(search__rounds=1)
    assert trainings_run(caplog) == 3
    assert search(search__rounds=1) == search("elsewhere", search__rounds=1) == first
    assert trainings_run(caplog) == 0

    files().record_file("train", 1).write_text('{"format": 1, "jo')
    assert search(search__rounds=1) == first
    assert trainings_run(caplog) == 0

    # The folder alone is enough to carry on, even from the parent's policy.
    shutil.rmtree(project / "cache")
    longer = search(search__rounds=2)
    # EPIC is measured at the end, on the episodes of all the search's policies.
    kept = [[c.model_dump(exclude={"epic"}) for c in each.candidates[:2]] for each in (longer, first)]
    assert kept[0] == kept[1]
    assert trainings_run(caplog) == 3


@pytest.mark.slow
def test_a_warm_start_inherits_the_parents_policy(project):
    summary = search(train__warm_start=True)
    parent = files().state(1).members[summary.rounds[0].best]
    assert {job.start_policy for job in files().trainings(2).jobs.values()} == {parent.policy}
    assert all(job.start_policy is None for job in files().trainings(1).jobs.values())


@pytest.mark.slow
def test_your_own_rewards_take_the_first_places_and_a_broken_one_cannot_win(project):
    (project / "mine é.py").write_bytes(b"\xef\xbb\xbf" + reward(5).replace("\n", "\r\n").encode())
    (project / "broken.py").write_text("def reward(s, a, n):\n    return n.nothing\n")
    summary = search(search__rounds=1, search__start_from=["broken.py", "mine é.py"])
    broken, mine = summary.candidates
    assert (broken.status, broken.cause, broken.line, broken.fitness) == ("refused", "error", 2, None)
    assert summary.winner.id == mine.id
    assert (project / "out/winner/reward.py").read_text() == reward(5)


@pytest.mark.slow
def test_a_tie_is_called_one(project):
    summary = search(task="minigrid/key-corridor", search__rounds=1)
    assert {c.fitness for c in summary.candidates} == {0}
    assert any("no signal" in note for note in summary.notes)


@pytest.mark.slow
def test_a_folder_is_not_overwritten(project):
    (project / "notes").mkdir()
    (project / "notes/index.html").write_text("mine")
    with pytest.raises(InputError, match="would overwrite"):
        search("notes")
    assert (project / "notes/index.html").read_text() == "mine"

    search(search__rounds=1)
    with pytest.raises(InputError, match="holds another search"):
        search(seed=1)
    with FileLock(project / "out/.rewardsmith.lock"), pytest.raises(InputError, match="is running"):
        search()
    assert json.loads((project / "out/summary.json").read_text())["seed"] == 0


def test_a_task_without_a_measure_needs_a_judged_method(project):
    task = save(project, MOUNTAIN_CAR.replace("    success=lambda state: state.position >= 0.45,\n", ""))
    with pytest.raises(InputError, match=r"neither a success test nor a score.*judged method"):
        search(task=task)


@pytest.mark.parametrize(("workers", "left"), [(1, 1), (2, 0)])
def test_a_chore_runs_only_beside_an_idle_worker(project, workers, left):
    done = []
    resources = Resources(workers=workers, idle_work=[lambda: done.append(True)])
    resources.one(time.sleep, 0.5)
    assert (len(resources.idle_work), len(done)) == (left, 1 - left)


@pytest.mark.slow
def test_a_quick_search_can_be_confirmed_under_standard(project):
    summary = search("out", search__rounds=1, report__profile="standard", report__steps=2048)
    [retraining] = files().confirmation().rewards["winner"]
    assert {job.profile for job in files().trainings(1).jobs.values()} == {"quick"}
    assert (retraining.job.profile, retraining.result.env_steps) == ("standard", 2048)
    assert summary.winner.confirmed.mean == retraining.rollouts.benchmark.score
