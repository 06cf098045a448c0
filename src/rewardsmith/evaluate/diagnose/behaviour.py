"""Says why a policy fails, from its scoring episodes and the fields' roles. A healthy one gets no finding."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

import numpy as np

from rewardsmith.records.arrays import Episode, Transitions
from rewardsmith.records.evaluation import Benchmark, Finding
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainResult, last_thirds
from rewardsmith.rewards.source import RewardSource
from rewardsmith.tasks.handling import Handling

HEALTHY = 0.8
"""A success rate."""
TOUCH, BUDGE, NUDGE = 0.25, 0.1, 0.1
"""Shares of the task's usual distance: within which a thing is reached, past which it has moved, and by which it is
moved on to see what the reward would pay."""


@dataclass(frozen=True)
class Trial:
    """A policy on unseen starts."""

    episodes: Sequence[Episode]
    benchmark: Benchmark


def is_healthy(benchmark: Benchmark, task: TaskInfo) -> bool:
    """Only a success rate has a mark to pass."""
    return task.measure == "success" and benchmark.score >= HEALTHY and not _leaves(benchmark)


def findings(
    trial: Trial, result: TrainResult, reward: RewardSource, task: TaskInfo, idle: Trial | None
) -> list[Finding]:
    """What blocks the policy comes first. `idle` is for tasks without roles. May raise RewardFault."""
    if is_healthy(trial.benchmark, task):
        return []
    handled = Handling.of(trial.episodes, task)
    if _leaves(trial.benchmark):
        found = [_does_not_stay(trial, handled, task)]
    elif handled and task.measure == "success":
        found = [*_blocked(handled, task), *_unrewarded(handled, trial, reward, task)]
    else:
        found = list(_without_roles(trial, idle, task))
    if found and (earned := _earned(result)):
        found[0] = found[0].model_copy(update={"message": f"{found[0].message} {earned}"})
    if result.gaining(by_score=task.measure != "success"):
        found.append(Finding(kind="still_improving", message=_gains(result, task)))
    return found


def _leaves(benchmark: Benchmark) -> bool:
    touched = benchmark.touched or benchmark.scores
    return bool(benchmark.final) and fmean(touched) >= 0.5 and fmean(benchmark.final) <= fmean(touched) / 2


def _length(value: float, task: TaskInfo) -> str:
    metric = any(re.search(r"\b(metres|meters|m)\b", field.doc) for field in task.fields if field.role)
    return f"{100 * value:.1f} cm" if metric else f"{value:.3g} units"


def _does_not_stay(trial: Trial, handled: Handling | None, task: TaskInfo) -> Finding:
    touched, final = fmean(trial.benchmark.touched or trial.benchmark.scores), fmean(trial.benchmark.final)
    message = f"It touches the goal in {touched:.0%} of the episodes, but is there at the end of only {final:.0%}."
    if handled and handled.roles.goal:
        least, last = _length(handled.least_left, task), _length(handled.last_left, task)
        message += f" `{handled.roles.mover.name}` comes within {least} and ends {last} away."
    return Finding(kind="does_not_stay", message=message)


def _blocked(it: Handling, task: TaskInfo) -> Iterator[Finding]:
    """The first stage that it does not get through."""
    mover, usual = f"`{it.roles.mover.name}`", task.pace.length or max(it.first_gap, it.first_left)
    effector = f"`{it.roles.effector.name}`" if it.roles.effector else ""
    nearest, moved, before, after = (_length(x, task) for x in (it.least_gap, it.moved, it.first_left, it.last_left))
    budged = it.moved > BUDGE * usual
    if effector and not budged and it.least_gap > TOUCH * usual:
        yield Finding(
            kind="object_unreached",
            message=f"{effector} comes no nearer to {mover} than {nearest}, "
            f"from {_length(it.first_gap, task)} at the start.",
        )
    elif effector and not budged:
        yield Finding(
            kind="object_unmoved", message=f"{effector} comes within {nearest} of {mover}, which moves only {moved}."
        )
    elif it.roles.goal and it.last_left < it.first_left - BUDGE * usual:
        rise = f", rises {_length(it.rose, task)}," if it.roles.mover.size == 3 else ""
        axes = zip("xyz", it.remaining, strict=False) if 1 < it.roles.mover.size <= 3 else ()
        by_axis = ", ".join(f"{axis} {_length(value, task)}" for axis, value in axes)
        message = f"{mover} moves {moved}{rise} and ends {after} from the goal, of {before} at the start."
        yield Finding(kind="stops_short", message=message + (f" Still to go: {by_axis}." if by_axis else ""))
    elif it.roles.goal and budged:
        yield Finding(
            kind="wrong_way",
            message=f"{mover} moves {moved}, but ends {after} from the goal, against {before} at the start.",
        )
    if effector and budged and it.roles.mover.size == 3 and it.remaining[2] > max(0.7 * it.last_left, it.rose):
        yield Finding(
            kind="not_lifted",
            message=f"{mover} rises only {_length(it.rose, task)}, "
            f"and ends {_length(it.remaining[2], task)} below the goal.",
        )
    if it.progress < 0.1 and it.least_left >= it.first_left - BUDGE * usual:
        yield Finding(
            kind="no_better_than_idle",
            message=f"It gets {it.progress:.0%} of the way, hardly further than by standing still.",
        )


def _unrewarded(it: Handling, trial: Trial, reward: RewardSource, task: TaskInfo) -> Iterator[Finding]:
    """Moves things on by a little from where each episode ends, and looks at what the reward makes of that."""
    roles, columns, usual = it.roles, task.columns(), task.pace.length or 0.0
    approaching = roles.effector and (not roles.goal or (it.least_gap > TOUCH * usual and it.moved <= BUDGE * usual))
    start, end = (roles.effector, roles.mover) if approaching else (roles.mover, roles.goal)
    if not (reward.program and usual and start and end):
        return
    stuck = Transitions.join([episode.transitions()[-1:] for episode in trial.episodes])
    way = stuck.next_state[:, columns[end.name]] - stuck.next_state[:, columns[start.name]]
    step = way * np.minimum(1, NUDGE * usual / (np.linalg.norm(way, axis=1, keepdims=True) + 1e-12))
    onward = stuck.next_state.copy()
    for field in {start, *(f for f in task.having("effector") if f.size == start.size)}:
        onward[:, columns[field.name]] += step
    here, there = (
        reward.program.components(replace(stuck, state=stuck.next_state, next_state=rows))
        for rows in (stuck.next_state, onward)
    )
    gains = {name: float(np.median(there[name] - here[name])) for name in here}
    spread = median(float(np.ptp(reward.program.total(episode.transitions()))) for episode in trial.episodes[:3])
    if (total := sum(gains.values())) <= 0.005 * spread:
        blamed = [name for name, gain in gains.items() if gain < -0.005 * spread] or list(gains)
        changes = ", ".join(f"`{name}` {gain:+.2g}" for name, gain in gains.items())
        yield Finding(
            kind="flat_reward",
            message=f"Where it stops, moving `{start.name}` {_length(NUDGE * usual, task)} towards `{end.name}` "
            f"would change the reward by {total:+.2g} ({changes}), so nothing draws it on.",
            components=tuple(blamed),
        )


def _without_roles(trial: Trial, idle: Trial | None, task: TaskInfo) -> Iterator[Finding]:
    name = "success rate" if task.measure == "success" else "score"
    steps, score = median(map(len, trial.episodes)), trial.benchmark.score
    doubt = np.std(trial.benchmark.scores) / len(trial.episodes) ** 0.5
    if idle and score <= idle.benchmark.score + doubt:
        doing = "does nothing" if task.action.kind == "box" else "always takes the first action"
        yield Finding(
            kind="no_better_than_idle",
            message=f"Its {name} is {score:.3g}, in episodes of {steps:.0f} steps. "
            f"A policy that {doing} gets {idle.benchmark.score:.3g}, in {median(map(len, idle.episodes)):.0f} steps.",
        )
    elif task.measure != "success":
        return
    failed = [
        e
        for e, won in zip(trial.episodes, trial.benchmark.scores, strict=False)
        if task.measure != "success" or not won
    ]
    if failed:
        ends = np.median([episode.states[-1] for episode in failed], axis=0)
        fields = [(name, ends[at]) for name, at in task.columns().items() if len(ends[at]) <= 3][:8]
        last = "; ".join(f"`{name}` {', '.join(f'{value:.3g}' for value in values)}" for name, values in fields)
        early = [len(episode) for episode in failed if len(episode) < task.episode_steps]
        if 2 * len(early) > len(failed):
            how, kind = f"end early, after {median(early):.0f} of {task.episode_steps} steps", "ends_early"
        else:
            how, kind = f"run to the limit of {task.episode_steps} steps", "runs_out_of_time"
        yield Finding(kind=kind, message=f"Its failing episodes {how}." + (f" They end with {last}." if last else ""))


def _earned(result: TrainResult) -> str:
    last = {name: values[-1] for name, values in result.curves.components.items()}
    most = sorted(last, key=lambda name: -abs(last[name]))[:4]
    return (
        f"At the end of training a step earned {', '.join(f'`{name}` {last[name]:.2g}' for name in most)}."
        if len(most) > 1
        else ""
    )


def _gains(result: TrainResult, task: TaskInfo) -> str:
    (own_before, own_after), (before, after) = (last_thirds(c) for c in (result.curves.own_return, result.task_curve))
    return (
        f"Training was still gaining when it ended at {result.env_steps:,} steps: over its last third the reward's own "
        f"return went from {own_before:.3g} to {own_after:.3g}, "
        f"and the {task.measure} from {before:.2g} to {after:.2g}."
    )
