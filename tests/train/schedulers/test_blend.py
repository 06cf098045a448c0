from types import SimpleNamespace

import numpy as np
import pytest

from rewardsmith.methods.roska import blend
from rewardsmith.methods.roska.blend import Blend
from rewardsmith.records.policy import Policy
from rewardsmith.records.state import SearchState
from rewardsmith.records.task import TaskRef
from rewardsmith.records.training import Curves, TrainJob, TrainResult
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.train.job import train, training


def planned(score, count=1, start="parent", own_return=lambda job: 0.0):
    """Plans a round on a bench where a job's score is `score(job)`, or None if its reward breaks."""

    def result(job):
        spent, value = job.until or job.steps, score(job)
        if value is None:
            return TrainResult(cause="error", env_steps=spent)
        return TrainResult(
            env_steps=spent, policy="p", task_curve=(value,), curves=Curves(own_return=(own_return(job),))
        )

    task = TaskRef(name="", fingerprint="")
    jobs = {f"c{i}": TrainJob(task=task, reward="", steps=3000, seed=i, start_policy=start) for i in range(count)}
    runner = SimpleNamespace(train=lambda jobs: {label: result(job) for label, job in jobs.items()})
    return Blend(None).train(jobs, {}, SearchState(), runner)


@pytest.fixture
def no_optimiser(monkeypatch):
    monkeypatch.setattr(blend, "next_share", lambda merits, tried: len(tried) / 100)


def test_a_planted_optimum_between_the_first_probes_is_found():
    trainings = planned(lambda job: 1 - 4 * (job.start_share - 0.7) ** 2)
    details = trainings.results["c0"].details
    assert details["inherited_share"] == trainings.jobs["c0"].start_share == pytest.approx(0.7, abs=0.02)
    assert len(details["probes"]) == 12
    assert set(map(float, details["probes"])) >= {0, 0.2, 0.4, 0.6, 0.8, 1}


def test_probes_count_so_the_published_schedule_costs_80300_epochs(no_optimiser):
    first, later = (planned(lambda job: float(job.seed == 2), 6, start).results for start in (None, "parent"))
    assert [result.env_steps for result in later.values()] == [500, 500, 3000, 500, 500, 500]
    costs = [sum(result.env_steps + result.extra_steps for result in round.values()) for round in (first, later)]
    assert costs[0] + 4 * costs[1] == 80_300


def test_probes_that_tie_on_the_task_are_told_apart_by_their_own_return(no_optimiser):
    trainings = planned(lambda job: 0.0, own_return=lambda job: -abs(job.start_share - 0.4))
    assert trainings.jobs["c0"].start_share == 0.4


def test_a_reward_that_breaks_is_probed_no_further_and_never_leads(no_optimiser):
    results = planned(lambda job: -5.0 if job.seed else None, count=2).results
    assert (results["c0"].cause, results["c0"].extra_steps) == ("error", 5 * 200)
    assert results["c1"].env_steps == 3000


@pytest.mark.parametrize("learner", ["ppo", "sac"])
def test_shares_of_0_and_1_reproduce_the_endpoints(project, learner):
    store = Store.default()
    info = describe("mujoco/reacher", store)
    job = TrainJob(task=info.ref, reward="reference", learner=learner, steps=64, seed=0)
    parent = train(job, info, store)[0].policy

    def first(**changes):
        with training(job.model_copy(update={"seed": 1, **changes}), info, store) as run:
            return run.learner.policy()

    seen = np.random.default_rng(0).normal(size=(4, info.observation_size))
    fresh, trained = first(), Policy(*store.get_arrays(parent))
    none, part, whole = (first(start_policy=parent, start_share=share) for share in (0.0, 0.25, 1.0))
    assert np.array_equal(none.act(seen), fresh.act(seen))
    assert np.array_equal(whole.act(seen), trained.act(seen))
    weights = [policy.arrays["actor.1.weight"] for policy in (part, trained, fresh)]
    assert np.allclose(weights[0], 0.25 * weights[1] + 0.75 * weights[2], atol=1e-6)
