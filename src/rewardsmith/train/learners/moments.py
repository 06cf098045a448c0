"""The running statistics by which learners standardise observations and rewards."""

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.train.snapshot import Snapshot

# Keeps a value that barely moves, such as an untouched object's height, from being blown up into noise.
OBS_VARIANCE_FLOOR = 1e-3


class Moments:
    """A running mean and variance."""

    def __init__(self, size: int) -> None:
        self.count, self.mean, self.var = 0.0, np.zeros(size), np.ones(size)

    def add(self, batch: Array) -> None:
        share = len(batch) / (self.count + len(batch))
        gap = batch.mean(axis=0) - self.mean
        self.var = (1 - share) * (self.var + share * gap**2) + share * batch.var(axis=0)
        self.mean = self.mean + share * gap
        self.count += len(batch)


def snapshot_of(arrays: list[Array], moments: list[Moments], rng: np.random.Generator) -> Snapshot:
    return {"arrays": arrays, "moments": [vars(each) for each in moments], "rng": rng.bit_generator.state}


def restore_into(arrays: list[Array], moments: list[Moments], rng: np.random.Generator, state: Snapshot) -> None:
    for array, saved in zip(arrays, state["arrays"], strict=True):
        array[...] = saved
    for each, saved in zip(moments, state["moments"], strict=True):
        vars(each).update(saved)
    rng.bit_generator.state = state["rng"]
