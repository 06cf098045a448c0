"""Describes a task from a few episodes of random actions: its fields, its spaces and how its episodes end."""

import logging
import re
import time
from contextlib import closing
from functools import cache
from typing import Any

import numpy as np

from rewardsmith.errors import InputError
from rewardsmith.records.arrays import Array
from rewardsmith.records.base import Stored
from rewardsmith.records.task import FieldInfo, SuccessAt, TaskInfo, TaskRef
from rewardsmith.store.cache import Store
from rewardsmith.store.keys import result_key
from rewardsmith.tasks.faults import TaskFault
from rewardsmith.tasks.field_source import field_source
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.loading.catalog import load_task, require, setup_faults, task_ref
from rewardsmith.tasks.loading.motion import with_motion
from rewardsmith.tasks.score_checks import check_score_function
from rewardsmith.tasks.scoring import Ending
from rewardsmith.tasks.sim.rollout import Played, play, random_actor
from rewardsmith.tasks.sim.sharing import why_alone
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.sim.start import simulator
from rewardsmith.tasks.task import RETURN, Task

WrapperViews = list[tuple[str, list[float], list[float]]]

# In order, so that `angular_velocity` is a velocity and `joint_angle_pos` an angle.
_KIND_BY_WORD = {
    "velocity": r"\w*vel|\w*velocit\w*|vels|speeds?|omega|dot|v[xyz]",
    "angle": r"\w*angles?|theta\d*|phi|pitch|roll|yaw|heading|tilt",
    "position": r"\w*pos|\w*positions?|height|altitude|location|[xyz]|xyz?",
}
_SUCCESS_DOC = {
    "any": "the share of episodes in which the task's success test holds at any step",
    "last": "the share of episodes in which the task's success test holds at the last step",
    "share": "the share of an episode's steps at which the task's success test holds",
}
_NOT_A_KIND = {"cos", "sin", "level", "travel", "force", "torque", "acc", "accel", "acceleration", "quat"}


class Description(Stored):
    """The cached result of trying a task."""

    info: TaskInfo
    repeats: bool
    """Whether equal seeds gave equal episodes."""
    env_steps: int
    verdict_at_end: bool
    notes: tuple[str, ...] = ()
    """For the user: how the environment was adapted, and what may surprise them."""
    steps_per_s: float
    """Simulator steps per second of CPU time. It stays in the cache, out of the files that stages depend on."""


def description(name: str, store: Store) -> Description:
    """Tries the task, unless the cache already holds the result."""
    task, ref = load_task(name), task_ref(name)
    wording = [(name, f.doc, f.kind, f.role, field_source(f)) for name, f in task.fields.items()]
    endings = task.can_terminate, task.success_at, task.terminates_on_success
    key = result_key(ref.fingerprint, task.goal, task.action_doc, wording, endings)
    found = store.recall("tasks", key, Description)
    if found is None:
        with setup_faults(name), closing(simulator(task)) as sim:
            found = _try_task(sim, ref)
        require(ref)
        store.remember("tasks", key, found)
    return found.model_copy(update={"info": found.info.model_copy(update={"ref": ref})})


def describe(
    name: str, store: Store, success_at: SuccessAt | None = None, *, unless_stated: SuccessAt | None = None
) -> TaskInfo:
    """What a search needs to know of a task. Raises InputError for an unknown task, and SetupError for a broken one.

    `success_at` replaces the task's own rule. `unless_stated` replaces only the default, and is for a stored search.
    """
    found = description(name, store)
    if success_at is None and not load_task(name).states_success_at:
        success_at = unless_stated
    info = found.info
    if success_at and info.measure == "success":
        ref = info.ref.model_copy(update={"success_at": success_at})
        info = info.model_copy(update={"ref": ref, "measure_doc": _SUCCESS_DOC[success_at]})
    if found.verdict_at_end and info.ref.success_at == "share":
        raise InputError(
            f"{info.ref.name} reports success only at an episode's last step, so the share of successful steps is "
            "unknown. Report it at every step, or set success_at to `last`."
        )
    for note in found.notes:
        _warn_once(info.ref, note)
    if not found.repeats:
        logging.getLogger(__name__).warning(
            "%s ignores its seed, so results will not repeat and videos will not match their scores. In "
            "reset, call super().reset(seed=seed), and draw every random number from self.np_random. "
            "Keep nothing from one episode to the next, such as a running mean.",
            found.info.ref.name,
        )
    return info


@cache
def _warn_once(ref: TaskRef, note: str) -> None:
    """A search describes its task in every round."""
    logging.getLogger(__name__).warning("%s: %s", ref.name, note)


def _try_task(sim: Simulator, ref: TaskRef) -> Description:
    task = sim.task
    observed: list[tuple[Array, Array]] = []
    is_own = task.suite == Task.suite
    wrappers_before = sim.observations_by_wrapper() if is_own else []
    played = [_random_episode(sim, seed, observed) for seed in range(4)]
    notes = sim.notes + _wrapper_notes(task, wrappers_before, sim.observations_by_wrapper() if is_own else [])
    rows = np.concatenate([p.episode.states for p in played])
    values = vars(sim.state(rows))
    check_score_function(task, values)
    info = TaskInfo(
        ref=ref,
        goal=task.goal,
        fields=tuple(_field(name, field, values[name]) for name, field in sim.fields.items()),
        action=sim.action,
        observation_size=len(sim.observation()),
        measure=task.measure,
        measure_doc=_measure_doc(task),
        episode_steps=sim.episode_steps,
        can_terminate=task.can_terminate,
        terminates_on_success=_terminates_on_success(sim, played),
        adapted=True,
        truncates_early=_truncates_early(sim, played),
    )
    if task.can_terminate and task.terminates_on_success is None and _holds_from_the_start(task, played):
        notes.append(
            "`success` holds from the first step, so an episode that terminates early counts as failed. If finishing "
            "can terminate an episode, set terminates_on_success=True."
        )
    info = with_motion(info, played, *map(np.array, zip(*observed, strict=True)))
    began = time.thread_time()
    again = _random_episode(sim, 0, []).episode
    speed = len(again) / max(time.thread_time() - began, 1e-6)
    steps = len(again) + sum(len(p.episode) for p in played)
    repeats = np.array_equal(again.states, played[0].episode.states)
    if is_own:  # The built-in suites are known to run side by side.
        alone, spent = why_alone(sim, again if repeats else None)
        info, steps = info.model_copy(update={"alone": alone}), steps + spent
    return Description(
        info=info,
        repeats=repeats,
        env_steps=steps,
        verdict_at_end=sim.verdict_at_end,
        notes=tuple(notes),
        steps_per_s=speed,
    )


def _random_episode(sim: Simulator, seed: int, observed: list[tuple[Array, Array]]) -> Played:
    random_policy = random_actor(sim.action, np.random.default_rng(seed))

    def actor(sim: Simulator, row: Array) -> Array:
        observed.append((row, sim.observation()))  # Which also finds a NaN that no field holds.
        return random_policy(sim, row)

    # Only a whole episode shows whether a success flag that is missing so far ever comes.
    limit = None if sim.verdict_at_end and seed == 1 else 200
    return play(sim, actor, seed, action_repeat=sim.task.action_repeat or 4, limit=limit)


def _terminates_on_success(sim: Simulator, played: list[Played]) -> bool | None:
    """The task's own statement, or else what its environment and the episodes of random actions show."""
    task = sim.task
    if task.terminates_on_success is not None:
        return task.terminates_on_success
    if task.score == RETURN:
        return True  # A return is the environment's own figure, so nothing is added to it.
    if sim.terminates_when_unhealthy or _holds_from_the_start(task, played):
        return False
    return None


def _holds_from_the_start(task: Task, played: list[Played]) -> bool:
    """Whether success is a condition to keep, as in balancing, and not one to reach."""
    at_start = [bool(p.step_score[0]) and len(p.episode) > 1 for p in played]
    return task.measure == "success" and sum(at_start) > len(played) / 2


def _truncates_early(sim: Simulator, played: list[Played]) -> bool:
    """Whether the environment truncated episodes of different lengths, which no time limit of its own explains."""
    truncated = [len(p.episode) for p in played if p.ending == Ending.TRUNCATED]
    cut = [len(p.episode) for p in played if p.ending == Ending.CUT]
    return bool(truncated) and min(truncated) < max(truncated + cut)


def _wrapper_notes(task: Task, before: WrapperViews, after: WrapperViews) -> list[str]:
    """Compares each wrapper's first observation before and after some episodes. Raises if it changed."""
    notes = []
    for (name, beneath, above), (_, beneath_later, above_later) in zip(before, after, strict=True):
        if beneath == beneath_later and not np.array_equal(above, above_later, equal_nan=True):
            raise TaskFault(
                f"The wrapper {name} shows the same state differently from one episode to the next, as a running "
                "normaliser does. Fields would have no fixed unit, and a trained policy would not work in a new "
                "environment. Remove it: the learners normalise by themselves. Draw any noise from self.np_random.",
                "env",
            )
        rescales = len(beneath) == len(above) and not np.allclose(sorted(beneath), sorted(above), atol=1e-3)
        if rescales and any(field.obs is not None for field in task.fields.values()):
            notes.append(
                f"The wrapper {name} changes the observation's values, and `obs=` fields hold the changed ones. If "
                "`success` or a field's doc assumes the environment's own units, read that field with `get=`."
            )
    return notes


def _measure_doc(task: Task) -> str:
    """The score in words. Quoting the test's code would hand the proposer a reward."""
    if task.measure == "success":
        return _SUCCESS_DOC[task.success_at]
    if task.score == RETURN:
        return "the environment's own return per episode; higher is better"
    return "the task's own score, summed over an episode; higher is better" if task.measure else ""


def _field(name: str, field: Field, values: Array) -> FieldInfo:
    kind: Any = field.kind or _infer_kind(name, values)
    role: Any = field.role
    short = values.ndim == 2 and values.shape[1] <= 8
    return FieldInfo(
        name=name,
        shape=values.shape[1:],
        doc=field.doc,
        kind=kind,
        role=role,
        source=field_source(field),
        low=float(values.min()),
        high=float(values.max()),
        ranges=tuple(zip(values.min(axis=0), values.max(axis=0), strict=True)) if short else (),
    )


def _infer_kind(name: str, values: Array) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().split("_")
    if not _NOT_A_KIND.isdisjoint(words):
        return "other"
    binary = np.isin(values, (0, 1)).all()
    # Random actions may never set a flag such as `has_key`.
    if binary and words[0] in ("has", "is", "at", "in", "on"):
        return "flag"
    for kind, pattern in _KIND_BY_WORD.items():
        if any(re.fullmatch(pattern, word) for word in words):
            return kind
    if binary and np.ptp(values, axis=0).any():
        return "flag"
    return "position" if values.shape[1:] in ((2,), (3,)) else "other"
