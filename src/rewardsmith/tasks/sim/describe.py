"""Describes a task from a few episodes of random actions: its fields and spaces, how fast things move, how episodes
end, and whether two environments can run side by side.
"""

import logging
import re
import time
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from rewardsmith.errors import InputError
from rewardsmith.records.arrays import Array, Episode, Transitions
from rewardsmith.records.base import Stored
from rewardsmith.records.task import FieldInfo, MotionStats, SuccessAt, TaskInfo, TaskRef
from rewardsmith.store.cache import Store, result_key
from rewardsmith.tasks.faults import TaskFault, needs_default
from rewardsmith.tasks.field_source import field_source
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.loading.catalog import load_task, require, setup_faults, task_ref
from rewardsmith.tasks.score_checks import check_task_functions, fields_scored
from rewardsmith.tasks.scoring import Ending
from rewardsmith.tasks.sim.limits import describe_requirements
from rewardsmith.tasks.sim.rollout import Trajectory, random_actor, rollout, rollouts
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.sim.start import make_simulator, make_vec_env
from rewardsmith.tasks.task import RETURN, VECTOR_COPIES, Task


def with_motion(info: TaskInfo, trajectories: Sequence[Trajectory], rows: Array, obs: Array) -> TaskInfo:
    """`info` with its motion statistics. `obs` are the flat observations that went with the state `rows`."""
    columns, starts = info.columns(), np.array([p.episode.states[0] for p in trajectories])
    fields = [
        _located(field, rows[:, columns[field.name]], obs).model_copy(
            update={"start": tuple(starts[:, columns[field.name]].mean(axis=0).tolist())}
        )
        if field.role
        else field
        for field in info.fields
    ]
    return info.model_copy(update={"fields": tuple(fields), "pace": _motion_stats(info, trajectories)})


def _located(field: FieldInfo, values: Array, obs: Array) -> FieldInfo:
    """A field may lie in the observation as it is or, like fingertips below a wrist, at a constant offset."""
    windows = range(obs.shape[1] - field.size + 1 if obs.shape[1] <= 1000 else 0)
    gaps = [values - obs[:, i : i + field.size] for i in windows]
    errors = [gap.std(axis=0).max() + 0.01 * np.abs(gap.mean(axis=0)).max() for gap in gaps]
    if not errors or min(errors) > 0.1 * values.std(axis=0).max() + 1e-6:
        return field
    column = int(np.argmin(np.round(errors, 7)))
    return field.model_copy(update={"column": column, "offset": tuple(gaps[column].mean(axis=0).round(6).tolist())})


def _motion_stats(info: TaskInfo, trajectories: Sequence[Trajectory]) -> MotionStats:
    columns, states = info.columns(), np.concatenate([p.episode.states for p in trajectories])
    moves = np.concatenate([np.diff(p.episode.states, axis=0) for p in trajectories])
    spans = np.ptp(states, axis=0)
    smooth = (spans > 1e-9) & (states != states.round()).any(axis=0)
    smooth[sum(field.size for field in info.own_fields) :] = False
    starts = np.array([p.episode.states[0] for p in trajectories])
    effectors, objects, goals = (info.having(role) for role in ("effector", "object", "goal"))
    legs = [*product(effectors[-1:], objects[:1] or goals[:1]), *product(objects[:1], goals[:1])]
    lengths = [
        np.linalg.norm(starts[:, columns[a.name]] - starts[:, columns[b.name]], axis=1).mean()
        for a, b in legs
        if a.size == b.size
    ]
    speeds = [np.quantile(np.abs(moves[:, columns[field.name]]).max(axis=1), 0.9) for field in effectors[-1:]]
    return MotionStats(
        episode_steps=float(np.mean([len(p.episode) if p.terminated else info.episode_steps for p in trajectories])),
        change=float(np.median(np.abs(moves[:, smooth]).mean(axis=0) / spans[smooth])) if smooth.any() else 1.0,
        length=float(np.mean(lengths)) if any(lengths) else None,
        speed=float(speeds[0]) if any(speeds) else None,
    )


SHARING_STEPS = 20


def single_instance_reason(sim: Simulator, episode: Episode | None) -> tuple[str, int]:
    """Why no second environment can run beside `sim`, or "" if one can; and the simulator steps spent to find out.

    `episode` is one that `sim` repeats exactly when it is alone. `sim` is of no use afterwards.
    """
    try:
        other = make_simulator(sim.task)
    except Exception:
        return "a second one cannot be opened", 0
    with closing(other):
        if other.env.unwrapped is sim.env.unwrapped:
            return "`env` hands out the same object each time", 0
        if episode is None:
            return "", 0
        random_policy, steps = random_actor(sim.action, np.random.default_rng(1)), min(SHARING_STEPS, len(episode))
        sim.reset(episode.seed)
        row = other.reset(episode.seed + 1)
        for at in range(steps):
            row, *ends = other.step(random_policy(other, row))
            if any(ends):
                row = other.reset(episode.seed + 1)
            if not np.array_equal(sim.step(episode.actions[at])[0], episode.states[at + 1, : len(row)]):
                return "stepping one disturbs another", 2 * (at + 1)
    return "", 2 * steps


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
    wording += [(name, each.doc, each.unit, None, "") for name, each in task.requirements.items()]
    endings = task.can_terminate, task.success_at, task.terminates_on_success
    key = result_key(ref.fingerprint, task.goal, task.action_doc, wording, endings)
    found = store.get_record("tasks", key, Description)
    if found is None:
        with setup_faults(name):
            with closing(make_simulator(task)) as sim:
                found, episodes = _try_task(sim, ref)
            if task.is_batched:
                found = _try_copies(found, episodes, task)
        require(ref)
        store.put_record("tasks", key, found)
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
    if success_at and info.has_success_test:
        ref = info.ref.model_copy(update={"success_at": success_at})
        info = info.model_copy(update={"ref": ref, "measure_doc": _measure_doc(load_task(name), success_at)})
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


def _try_task(sim: Simulator, ref: TaskRef) -> tuple[Description, list[Episode]]:
    """The description, and the episodes of random actions that it rests on."""
    task = sim.task
    observed: list[tuple[Array, Array]] = []
    is_unedited = task.suite == Task.suite
    wrappers_before = sim.observations_by_wrapper() if is_unedited else []
    trajectories = [_random_episode(sim, seed, observed) for seed in range(4)]
    notes = sim.notes + _wrapper_notes(task, wrappers_before, sim.observations_by_wrapper() if is_unedited else [])
    rows = np.concatenate([p.episode.states for p in trajectories])
    history = sim.spec.history
    values = history.named(rows)
    seen = Transitions.join([p.transitions for p in trajectories])
    check_task_functions(history, seen)
    _require_defaults(sim, {name: values[name] for name in sorted(fields_scored(history, seen) & sim.fields.keys())})
    further = _further_episodes(sim, trajectories) if is_unedited else []
    own_time_limit, truncates_early = _truncations(sim, trajectories + further)
    fields = {**sim.fields, **{name: field for name, field in task.fields.items() if field.update}}
    info = TaskInfo(
        ref=ref,
        goal=task.goal,
        fields=tuple(_field(name, field, values[name]) for name, field in fields.items()),
        action=sim.action,
        observation_size=len(sim.observation()),
        measure=task.measure,
        measure_doc=_measure_doc(task, task.success_at),
        episode_steps=sim.episode_steps,
        can_terminate=task.can_terminate,
        terminates_on_success=_terminates_on_success(sim, trajectories),
        adapted=True,
        truncates_early=truncates_early,
        own_time_limit=own_time_limit,
        longest_trial=max(len(p.episode) for p in trajectories + further) if is_unedited else None,
        usual_fields=tuple(sim.usual_keys),
        success_test=task.success is not None or not task.requirements,
        observed=history.observed,
    )
    info, idle_steps = describe_requirements(info, sim, trajectories)
    if task.can_terminate and task.terminates_on_success is None and _holds_from_the_start(task, trajectories):
        notes.append(
            "`success` holds from the first step, so an episode that terminates early counts as failed. If finishing "
            "can terminate an episode, set terminates_on_success=True."
        )
    info = with_motion(info, trajectories, *map(np.array, zip(*observed, strict=True)))
    began = time.thread_time()
    again = _random_episode(sim, 0, []).episode
    speed = len(again) / max(time.thread_time() - began, 1e-6)
    steps = idle_steps + len(again) + sum(len(p.episode) for p in trajectories + further)
    repeats = np.array_equal(again.states, trajectories[0].episode.states)
    if is_unedited:  # The built-in suites are known to run side by side.
        alone, spent = single_instance_reason(sim, again if repeats else None)
        info, steps = info.model_copy(update={"alone": alone}), steps + spent
    found = Description(
        info=info,
        repeats=repeats,
        env_steps=steps,
        verdict_at_end=sim.verdict_at_end,
        notes=tuple(notes),
        steps_per_s=speed,
    )
    return found, [trajectory.episode for trajectory in trajectories]


def _try_copies(found: Description, episodes: Sequence[Episode], task: Task) -> Description:
    """Replays the start of one copy's `episodes` in many copies of a vector environment, and times that."""
    length = min(SHARING_STEPS, *map(len, episodes))
    expected = [episodes[copy % len(episodes)] for copy in range(VECTOR_COPIES)]
    actions = iter(np.stack([episode.actions[:length] for episode in expected], axis=1))
    with closing(make_vec_env(found.info, VECTOR_COPIES)) as env:
        clock = time.perf_counter if task.python else time.thread_time  # Another process's time is not ours.
        began = clock()
        replayed = rollouts(env, lambda _, copies: next(actions)[copies], [e.seed for e in expected], limit=length)
        seconds = clock() - began
    same = all(
        len(one.episode) == length and np.allclose(one.episode.states, other.states[: length + 1], 1e-4, 1e-5)
        for one, other in zip(replayed, expected, strict=True)
    )
    steps = sum(len(trajectory.episode) for trajectory in replayed)
    info = found.info.model_copy(update={"side_by_side": same or not found.repeats, "mjlab": task.mjlab or ""})
    return found.model_copy(
        update={"info": info, "env_steps": found.env_steps + steps, "steps_per_s": steps / max(seconds, 1e-6)}
    )


def _random_episode(sim: Simulator, seed: int, observed: list[tuple[Array, Array]], whole: bool = False) -> Trajectory:
    random_policy = random_actor(sim.action, np.random.default_rng(seed))

    def actor(sim: Simulator, row: Array) -> Array:
        observed.append((row, sim.observation()))  # Which also finds a NaN that no field holds.
        return random_policy(sim, row)

    # Only a whole episode shows whether a success flag that is missing so far ever comes.
    limit = None if whole or (sim.verdict_at_end and seed == 1) else 200
    return rollout(sim, actor, seed, action_repeat=sim.task.action_repeat or 4, limit=limit)


def _terminates_on_success(sim: Simulator, trajectories: list[Trajectory]) -> bool | None:
    """The task's own statement, or else what its environment and the episodes of random actions show."""
    task = sim.task
    if task.terminates_on_success is not None:
        return task.terminates_on_success
    if task.score == RETURN:
        return True  # A return is the environment's own figure, so nothing is added to it.
    if sim.terminates_when_unhealthy or _holds_from_the_start(task, trajectories):
        return False
    return None


def _holds_from_the_start(task: Task, trajectories: list[Trajectory]) -> bool:
    """Whether success is a condition to keep, as in balancing, and not one to reach."""
    at_start = [bool(p.step_score[0]) and len(p.episode) > 1 for p in trajectories]
    return task.success is not None and sum(at_start) > len(trajectories) / 2


def _require_defaults(sim: Simulator, scored: dict[str, Array]) -> None:
    """Of the fields that decide the score, whose values these are, only a flag may read as 0 where it is absent."""
    for name, values in scored.items():
        field = sim.task.fields[name]
        if field.info and field.default is None and name not in sim.usual_keys and not np.isin(values, (0, 1)).all():
            raise needs_default(name, field.info)


def _further_episodes(sim: Simulator, trajectories: list[Trajectory]) -> list[Trajectory]:
    """Up to four whole episodes, while the longest so far leaves open whether the environment has a shorter limit."""
    further: list[Trajectory] = []
    for seed in range(len(trajectories), len(trajectories) + 4):
        longest = max(trajectories + further, key=lambda p: len(p.episode))
        if longest.terminated or len(longest.episode) == sim.episode_steps:
            break
        further.append(_random_episode(sim, seed, [], whole=True))
    return further


def _truncations(sim: Simulator, trajectories: list[Trajectory]) -> tuple[int | None, bool]:
    """`TaskInfo.own_time_limit` and `truncates_early`. No episode outlasts a time limit, and several end at it."""
    longest = max(len(p.episode) for p in trajectories)
    truncated = [len(p.episode) for p in trajectories if p.ending == Ending.TRUNCATED]
    early = any(steps < longest for steps in truncated)
    # Where events truncate too, two of them may fall on one step by chance.
    is_limit = longest < sim.episode_steps and truncated.count(longest) >= (3 if early else 2)
    return longest if is_limit else None, early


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


def _measure_doc(task: Task, success_at: SuccessAt) -> str:
    """The score in words. Quoting the test's code would hand the proposer a reward."""
    if task.success is not None:
        counted = ", counting only episodes that meet every requirement" if task.requirements else ""
        return _SUCCESS_DOC[success_at] + counted
    if task.requirements:
        ending = "" if task.terminates_on_success or not task.can_terminate else " and do not end early"
        return f"the share of episodes that meet every requirement{ending}"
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
        appended="running" if field.update else None,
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
