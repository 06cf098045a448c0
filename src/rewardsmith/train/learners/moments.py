"""The running statistics by which learners standardise observations and rewards."""

import numpy as np

from rewardsmith.records.arrays import Array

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
