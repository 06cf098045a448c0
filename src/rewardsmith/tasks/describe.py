"""Runs a task briefly to learn what its fields and episodes are like."""

from typing import Any

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.records.base import digest
from rewardsmith.records.task import FieldInfo, TaskInfo
from rewardsmith.store.cache import Store
from rewardsmith.tasks.catalog import load_task, setup_faults, task_ref
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.rollout import play, random_actor
from rewardsmith.tasks.simulator import simulator


def describe(name: str, store: Store) -> TaskInfo:
    """Raises InputError for an unknown task, and SetupError for a broken one."""
    task, ref = load_task(name), task_ref(name)
    key = digest(ref, task.goal, task.action_doc, [field.doc for field in task.fields.values()])
    if known := store.recall("tasks", key, TaskInfo):
        return known
    with setup_faults(name):
        sim = simulator(task)
        actor = random_actor(sim.action, np.random.default_rng(0))
        played = [play(sim, actor, seed, hold=4, limit=200) for seed in range(4)]
        values = vars(sim.state(np.concatenate([p.episode.states for p in played])))
    info = TaskInfo(
        ref=ref,
        goal=task.goal,
        fields=tuple(_field(name, field, values[name]) for name, field in task.fields.items()),
        action=sim.action,
        observation_size=len(sim.observation()),
        measure=task.measure,
        episode_steps=sim.episode_steps,
        can_terminate=any(p.terminated for p in played),
    )
    store.remember("tasks", key, info)
    return info


def _field(name: str, field: Field, values: Array) -> FieldInfo:
    shape = values.shape[1:]
    kind: Any = field.kind or ("position" if shape in ((2,), (3,)) else "other")
    role: Any = field.role
    low, high = float(values.min()), float(values.max())
    return FieldInfo(name=name, shape=shape, doc=field.doc, kind=kind, role=role, low=low, high=high)
