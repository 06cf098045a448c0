"""`state.start` wherever rewards are computed, against a twin that reads the same value from a field."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from sliding import SLIDER, SMALL
from tiny import files, search

from rewardsmith import api
from rewardsmith.methods.lares.population import from_stored, train_population
from rewardsmith.methods.optimal_reward_search.q_learning import train_together
from rewardsmith.records.audit import Audit
from rewardsmith.records.training import TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.store.files import read_record
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.train.job import train

pytestmark = pytest.mark.usefixtures("project")

# The slider starts at its `goal`, so that field is the start's `x`.
MOVED = SLIDER.replace("self.x, self.goal = 0.0, self", "self.x = self.goal = self")
TAXI = f"""from rewardsmith import Field, Task
task = Task(env={max(id for id in gymnasium.registry if id.startswith("Taxi"))!r}, goal="Drive.",
            fields={{"cell": Field(obs=0)}}, score="return", max_steps=9)
"""


def paying(expression):
    return f"def reward(state, action, next_state):\n    return {{'pay': {expression}}}\n"


TWINS = [paying(f"abs(next_state.x - {origin})") for origin in ("state.start.x", "state.goal")]


def task(text=MOVED):
    Path("task.py").write_text(text)
    return describe("task.py", Store.default())


def assert_alike(first, second):
    assert first.curves == second.curves and any(first.curves.components["pay"])
    ours, theirs = (Store.default().get_arrays(result.policy)[0] for result in (first, second))
    np.testing.assert_equal(ours, theirs)


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["ppo", "sac"])
def test_a_learner_is_paid_from_each_episodes_start_across_a_pause(learner):
    info, store = task(), Store.default()
    own, twin = (TrainJob(task=info.ref, reward=code, learner=learner, steps=700, seed=0) for code in TWINS)
    train(own.model_copy(update={"until": 300}), info, store)
    assert_alike(train(own, info, store)[0], train(twin, info, store)[0])


@pytest.mark.slow
def test_a_shared_buffer_keeps_starts_for_a_later_rounds_reward():
    info, store = task(), Store.default()

    def trained(code, replay=None):
        job = TrainJob(task=info.ref, reward=code, learner="sac", steps=200, seed=0)
        return train_population({"a": job}, (), replay, info, store)["a"]

    replay = trained(paying("next_state.x")).replay
    rows = store.get_arrays(replay)[0]
    np.testing.assert_array_equal(rows["start"][:, 0], rows["states"][:, 0, 1])
    earlier = from_stored({name: column for name, column in rows.items() if name not in ("start", "history")})
    np.testing.assert_array_equal(earlier["start"], rows["start"])
    np.testing.assert_array_equal(earlier["history"], rows["history"])
    assert_alike(*(trained(code, replay) for code in TWINS))


@pytest.mark.slow
def test_tabular_agents_are_paid_by_their_own_start():
    info = task(TAXI)
    # A ride's destination is the state's number modulo 4, from its start to its end.
    codes = {origin: paying(f"(action == {origin}.cell % 4) * 1.0") for origin in ("state", "state.start")}
    jobs = {
        id: TrainJob(task=info.ref, reward=code, learner="q-learning", steps=300, seed=0) for id, code in codes.items()
    }
    assert_alike(*train_together(jobs, info, Store.default()).values())


@pytest.mark.slow
def test_a_planner_imagines_from_the_episodes_start():
    info = describe("mujoco/reacher", Store.default())
    codes = [
        paying(f"-abs(next_state.fingertip_pos - {each}.goal_pos).sum(axis=1)") for each in ("state", "state.start")
    ]
    jobs = [TrainJob(task=info.ref, reward=code, learner="mpc", steps=600, seed=0) for code in codes]
    first, second = (train(job, info, Store.default())[0].curves for job in jobs)
    assert first.components["pay"] == pytest.approx(second.components["pay"])


@pytest.mark.slow
def test_epic_ignores_pay_for_the_start_alone_and_sees_the_rest():
    task()
    for name, paid in {"x": "next_state.x", "moved": "next_state.x - 3 * state.start.x"}.items():
        Path(f"{name}.py").write_text(paying(paid))
    Path("away.py").write_text(TWINS[0])
    Path("shaped.py").write_text(
        paying("abs(next_state.x - state.start.x) + (0.99 * next_state.x - state.x) * state.start.x")
    )
    assert (
        api.distance("x.py", "moved.py", "task.py")
        == api.distance("away.py", "shaped.py", "task.py", discount=0.99)
        == 0
    )
    Path("relative.py").write_text(paying("next_state.x * state.start.x"))
    assert api.distance("x.py", "relative.py", "task.py") > 0.3


@pytest.mark.slow
def test_a_search_trains_scores_and_audits_it():
    task(MOVED.replace("< NEAR", "> NEAR"))
    Path("mine.py").write_text(TWINS[0])
    summary = search("out", SMALL, task="task.py", search__start_from=["mine.py"], search__rounds=2, report__audit=True)
    assert [row.status for row in summary.candidates] == ["trained", "trained"]
    assert summary.candidates[0].epic is not None and summary.winner.confirmed
    assert read_record(files().winner_folder / "audit.json", Audit).points
