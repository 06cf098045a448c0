"""Measures, under random actions, how fast a task's fields change and where the observation holds them."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.records.task import FieldInfo, Pace, TaskInfo
from rewardsmith.tasks.sim.rollout import Played


def with_motion(info: TaskInfo, played: Sequence[Played], rows: Array, obs: Array) -> TaskInfo:
    """`info` with its motion statistics. `obs` are the flat observations that went with the state `rows`."""
    columns, starts = info.columns(), np.array([p.episode.states[0] for p in played])
    fields = [
        _located(field, rows[:, columns[field.name]], obs).model_copy(
            update={"start": tuple(starts[:, columns[field.name]].mean(axis=0).tolist())}
        )
        if field.role
        else field
        for field in info.fields
    ]
    return info.model_copy(update={"fields": tuple(fields), "pace": _motion_stats(info, played)})


def _located(field: FieldInfo, values: Array, obs: Array) -> FieldInfo:
    """A field may lie in the observation as it is or, like fingertips below a wrist, at a constant offset."""
    windows = range(obs.shape[1] - field.size + 1 if obs.shape[1] <= 1000 else 0)
    gaps = [values - obs[:, i : i + field.size] for i in windows]
    errors = [gap.std(axis=0).max() + 0.01 * np.abs(gap.mean(axis=0)).max() for gap in gaps]
    if not errors or min(errors) > 0.1 * values.std(axis=0).max() + 1e-6:
        return field
    column = int(np.argmin(np.round(errors, 7)))
    return field.model_copy(update={"column": column, "offset": tuple(gaps[column].mean(axis=0).round(6).tolist())})


def _motion_stats(info: TaskInfo, played: Sequence[Played]) -> Pace:
    columns, states = info.columns(), np.concatenate([p.episode.states for p in played])
    moves = np.concatenate([np.diff(p.episode.states, axis=0) for p in played])
    spans = np.ptp(states, axis=0)
    smooth = (spans > 1e-9) & (states != states.round()).any(axis=0)
    starts = np.array([p.episode.states[0] for p in played])
    effectors, objects, goals = (info.having(role) for role in ("effector", "object", "goal"))
    legs = [*product(effectors[-1:], objects[:1] or goals[:1]), *product(objects[:1], goals[:1])]
    lengths = [
        np.linalg.norm(starts[:, columns[a.name]] - starts[:, columns[b.name]], axis=1).mean()
        for a, b in legs
        if a.size == b.size
    ]
    speeds = [np.quantile(np.abs(moves[:, columns[field.name]]).max(axis=1), 0.9) for field in effectors[-1:]]
    return Pace(
        episode_steps=float(np.mean([len(p.episode) if p.terminated else info.episode_steps for p in played])),
        change=float(np.median(np.abs(moves[:, smooth]).mean(axis=0) / spans[smooth])) if smooth.any() else 1.0,
        length=float(np.mean(lengths)) if any(lengths) else None,
        speed=float(speeds[0]) if any(speeds) else None,
    )
