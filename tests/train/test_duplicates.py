from pathlib import Path

import pytest

from rewardsmith.records.state import SearchState
from rewardsmith.records.training import TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.describe import describe
from rewardsmith.train.duplicates import near_duplicates

CAR = """
from rewardsmith import Field, Task
task = Task(env="MountainCar-v0", goal="Climb.", fields={{"x": Field(obs=0), "v": Field(obs=1)}},
            success=lambda s: s.x > {})
"""


@pytest.mark.parametrize(("goal", "skipped"), [(0.5, []), (-0.5, ["b"])])
def test_nothing_is_skipped_unless_the_sample_holds_successes(project, goal, skipped):
    Path("car.py").write_text(CAR.format(goal))
    info, speed = describe("car.py", Store.default()), "def reward(s, a, n):\n    return np.abs(n.v)"
    codes = {"a": speed, "b": speed + " + 100 * (n.x > 0.5)"}
    jobs = {id: TrainJob(task=info.ref, reward=code, steps=1, seed=0) for id, code in codes.items()}
    assert list(near_duplicates(jobs, SearchState(), 0.03, info, Store.default())) == skipped
