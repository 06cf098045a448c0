"""Starts each candidate between its parent's policy and a fresh one, at a ratio found by probing (after ROSKA)."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from rewardsmith.config.settings import TrainSettings
from rewardsmith.records.plans import TrainPlan
from rewardsmith.records.state import SearchState
from rewardsmith.records.training import Trainings, TrainJob, TrainResult
from rewardsmith.train.schedulers.scheduler import CostEstimate, JobRunner

FIRST_SHARES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
PROBES = 12
PROBE, TRIAL = 200 / 3000, 500 / 3000
"""The parts of a whole training that a probe gets, and a candidate that does not lead its round."""

Probes = dict[float, TrainResult]


class Blend:
    """The best probe of each candidate goes on to `TRIAL`, and the best candidate to the end."""

    @staticmethod
    def estimate(train: TrainSettings, size: int, inherits: bool) -> CostEstimate:
        return CostEstimate(size * (0.9 if inherits else TRIAL) + 1 - TRIAL)

    def __init__(self, plan: TrainPlan) -> None:
        pass

    def train(
        self,
        jobs: Mapping[str, TrainJob],
        parents: Mapping[str, tuple[str, ...]],
        state: SearchState,
        runner: JobRunner,
    ) -> Trainings:
        probes = _probe({id: job for id, job in jobs.items() if job.start_policy}, runner)
        shares = {id: _best_share(tried) for id, tried in probes.items()}
        chosen = {id: _part(job, TRIAL, shares.get(id, 1.0)) for id, job in jobs.items()}
        results = runner.train(chosen)
        if sound := [id for id in jobs if results[id].policy]:
            leader = max(sound, key=lambda id: (_score(results[id]), fmean(results[id].task_curve)))
            chosen[leader] = chosen[leader].model_copy(update={"until": None})
            results |= runner.train({leader: chosen[leader]})
        for id, tried in probes.items():
            # The chosen probe was resumed, so its steps are the training's own.
            extra = sum(result.env_steps for share, result in tried.items() if share != shares[id])
            table = {f"{share:.2f}": _score(r) if r.policy else r.cause for share, r in sorted(tried.items())}
            details = results[id].details | {"inherited_share": shares[id], "probes": table}
            results[id] = results[id].model_copy(update={"extra_steps": extra, "details": details})
        return Trainings(jobs=chosen, results=results)


def _part(job: TrainJob, part: float, share: float) -> TrainJob:
    return job.model_copy(update={"until": max(1, round(part * job.steps)), "start_share": share})


def _probe(jobs: Mapping[str, TrainJob], runner: JobRunner) -> dict[str, Probes]:
    """The candidates are probed side by side, so that the workers stay busy."""
    probes: dict[str, Probes] = {id: {} for id in jobs}
    wanted = [(id, share) for id in jobs for share in FIRST_SHARES]
    while wanted:
        done = runner.train({f"{id} at {share}": _part(jobs[id], PROBE, share) for id, share in wanted})
        for id, share in wanted:
            probes[id][share] = done[f"{id} at {share}"]
        unfinished = [id for id, tried in probes.items() if len(tried) < PROBES and _merits(tried)]
        wanted = [(id, next_share(_merits(probes[id]), list(probes[id]))) for id in unfinished]
    return probes


def _score(result: TrainResult) -> float:
    return result.task_curve[-1]


def _merits(probes: Probes) -> dict[float, float]:
    """The task's score of each sound probe. Where that cannot tell them apart, their own return does."""
    sound = {share: result for share, result in probes.items() if result.policy}
    if len({_score(result) for result in sound.values()}) > 1:
        return {share: _score(result) for share, result in sound.items()}
    return {share: result.curves.own_return[-1] for share, result in sound.items()}


def _best_share(probes: Probes) -> float:
    merits = _merits(probes)
    return max(merits, key=lambda share: (merits[share], probes[share].curves.own_return[-1]), default=0.0)


def next_share(merits: Mapping[float, float], tried: Sequence[float]) -> float:
    """The untried hundredth with the highest expected improvement under a Gaussian process."""
    from scipy.stats import norm
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    untried = np.array([n / 100 for n in range(101) if n / 100 not in tried])
    process = GaussianProcessRegressor(kernels.Matern(0.3, "fixed", nu=2.5), alpha=1e-4, normalize_y=True)
    mean, std = process.fit(np.array([*merits])[:, None], [*merits.values()]).predict(untried[:, None], return_std=True)
    gain = (mean - max(merits.values())) / std
    return float(untried[np.argmax(std * (gain * norm.cdf(gain) + norm.pdf(gain)))])
