import shutil

import numpy as np
import pytest
from finished_search import build

from rewardsmith.rate.search import open_search
from rewardsmith.records.arrays import Episode
from rewardsmith.records.evaluation import Benchmark, Measurements, Preference, Rollouts, SubtaskScore
from rewardsmith.store.cache import Store
from rewardsmith.store.files import write_record

# By id: benchmark score, judge's score.
SCORES = {"r1c1": (0.0, 0.25), "r1c2": (0.25, 0.0), "r1c3": (0.5, 0.5), "r1c4": (1.0, 1.0)}
JUDGED = [("r1c1", "r1c2", 1), ("r1c3", "r1c2", 1), ("r1c3", "r1c4", 0), ("r1c4", "r1c1", 1), ("r1c1", "r1c3", None)]


@pytest.fixture
def search(project, monkeypatch):
    """One judged round of four policies, in `out`."""
    monkeypatch.setenv("REWARDSMITH_CACHE", str(project / "cache"))
    store = Store.default()
    files = build(project / "out", store, dict.fromkeys(SCORES, ((), "trained", None, 0.5)))
    rollouts, members = {}, []
    for seed, member in enumerate(files.selection(1).members):
        benchmark, judged = SCORES[member.id]
        episodes = store.put_episodes([Episode(seed, np.zeros((4, 1)), np.zeros((3, 4)))])
        shutil.copy(store.path(episodes), files.measurements_file(1).parent)
        rollouts[member.id] = Rollouts(episodes=episodes, env_steps=3, benchmark=Benchmark(scores=(benchmark,)))
        evaluation = member.evaluation.model_copy(update={"subtasks": (SubtaskScore(subtask="all", score=judged),)})
        members.append(member.model_copy(update={"evaluation": evaluation}))
    preferences = tuple(Preference(first=first, second=second, share=share) for first, second, share in JUDGED)
    changes = {"members": tuple(members), "preferences": preferences, "best": "r1c4"}
    write_record(files.record_file("select", 1), files.selection(1).model_copy(update=changes))
    write_record(files.measurements_file(1), Measurements(rollouts=rollouts))
    return open_search(project / "out")
