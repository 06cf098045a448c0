"""A training that was paused or killed ends as an unbroken one does."""

import pytest

from rewardsmith.records.training import TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.train import job as jobs
from rewardsmith.train.learners.ppo import PPO


def job_on(task, store, **more):
    info = describe(task, store)
    return TrainJob(task=info.ref, reward="reference", learner="ppo", steps=2000, seed=1, **more), info, store


def counting(monkeypatch, die_at=None):
    starts, advance = [], PPO.advance

    def counted(self):
        if len(starts) == die_at:
            raise KeyboardInterrupt
        starts.append(self.envs.env_steps)
        advance(self)

    monkeypatch.setattr(PPO, "advance", counted)
    return starts


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "more"),
    [
        ("metaworld/push", {}),
        ("mujoco/hopper", {"checkpoint": "peak_reward", "physics": {"mass": (0.5, 2.0)}}),
        ("minigrid/door-key-5x5", {}),
    ],
)
def test_a_pause_leaves_no_trace(tmp_path, monkeypatch, task, more):
    job, info, store = job_on(task, Store(tmp_path), **more)
    unbroken, _ = jobs.train(job, info, store)
    paused, _ = jobs.train(job.model_copy(update={"until": 1000}), info, store)
    assert 1000 <= paused.env_steps < 1500 and paused.policy != unbroken.policy
    starts = counting(monkeypatch)
    assert jobs.train(job, info, store)[0] == unbroken
    assert starts[0] == paused.env_steps
    assert not list((tmp_path / "snapshots").iterdir())


@pytest.mark.parametrize("damaged", [False, True])
def test_a_killed_training_carries_on_from_its_checkpoint(tmp_path, monkeypatch, damaged):
    job, info, store = job_on("minigrid/door-key-5x5", Store(tmp_path))
    unbroken, _ = jobs.train(job, info, store)
    monkeypatch.setattr(jobs, "SAVE_EVERY_S", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        counting(patch, die_at=3)
        jobs.train(job, info, store)
    if damaged:
        jobs.snapshots_of(job, info, store).files()[1].write_bytes(b"cut")
    starts = counting(monkeypatch)
    assert jobs.train(job, info, store)[0] == unbroken
    assert starts[0] == (0 if damaged else 1536)
