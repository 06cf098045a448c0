"""Explains why a trained policy fails, from its evaluation episodes.

A check is a function that takes a `PolicyRun` and returns a `Finding`, or None if it has nothing to say. To add a kind
of finding, write such a function and list it in `CHECKS`. The report, `train --json` and the proposer's feedback then
show it.

The findings on requirements and on gaits are in `requirements` and `gait`.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, median

import numpy as np

from rewardsmith.evaluate.gait import gait_findings
from rewardsmith.evaluate.requirements import falls, missed_requirements
from rewardsmith.records.arrays import Array, Episode, Transitions
from rewardsmith.records.audit import Finding
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.task import FieldInfo, TaskInfo
from rewardsmith.records.training import TrainResult, last_thirds
from rewardsmith.rewards.source import RewardSource
from rewardsmith.tasks.manipulation import ManipulationStats
from rewardsmith.tasks.sim.history_env import history_of

HEALTHY_SUCCESS_RATE = 0.8

# These three are shares of the typical distance in the task, `PolicyRun.typical_distance`.
REACHED_WITHIN = 0.25
MOVED_BEYOND = 0.1
NUDGE = 0.1
"""How far `flat_reward` moves a position, to see how the reward responds."""

FLAT_SHARE = 0.005
"""A change of reward counts as none if it is below this share of the reward's range within an episode."""


@dataclass(frozen=True)
class ScoredEpisodes:
    """A policy's evaluation episodes, and the task's scores of them."""

    episodes: Sequence[Episode]
    benchmark: Benchmark


@dataclass(frozen=True)
class PolicyRun:
    """What a check may look at: one policy's training, its reward, and its evaluation episodes."""

    task: TaskInfo
    episodes: Sequence[Episode]
    benchmark: Benchmark
    training: TrainResult
    reward: RewardSource
    idle: ScoredEpisodes | None = None
    """A policy that does nothing. Given for tasks without field roles or without a success test."""

    @cached_property
    def loses_success(self) -> bool:
        """Whether the policy succeeds at some step, but mostly not at the last. Its only finding is then that one."""
        return _loses_success(self.benchmark)

    @cached_property
    def motion(self) -> ManipulationStats | None:
        """How the effector and the object moved. None where positions cannot explain the failure."""
        if self.loses_success or self.task.measure != "success":
            return None
        return ManipulationStats.of(self.episodes, self.task)

    @cached_property
    def typical_distance(self) -> float:
        """The scale of the task's positions, in the fields' units. Needs `motion`."""
        assert self.motion
        return self.task.pace.length or max(self.motion.first_distance_to_object, self.motion.first_distance_to_goal)

    def values(self, field: FieldInfo, step: int) -> Array:
        """A field at one step of each episode, with shape (episodes, field.size). Step -1 is the last."""
        return np.array([episode.states[step, self.task.columns()[field.name]] for episode in self.episodes])

    def distance(self, first: FieldInfo, second: FieldInfo, step: int) -> float:
        """The median over the episodes of the distance between two positions."""
        return float(np.median(np.linalg.norm(self.values(first, step) - self.values(second, step), axis=1)))

    def length(self, distance: float) -> str:
        """A distance with its unit: centimetres if the fields' descriptions say that they are in metres."""
        in_metres = any(re.search(r"\b(metres|meters|m)\b", field.doc) for field in self.task.fields if field.role)
        return f"{100 * distance:.1f} cm" if in_metres else f"{distance:.3g} units"


def is_healthy(benchmark: Benchmark, task: TaskInfo) -> bool:
    """Whether a policy does too well to need findings. A score without a success test has no such threshold."""
    return task.measure == "success" and benchmark.score >= HEALTHY_SUCCESS_RATE and not _loses_success(benchmark)


def check_policy(run: PolicyRun) -> list[Finding]:
    """The findings of all `CHECKS`, in their order. Empty for a healthy policy. Raises RewardFault if the reward does.

    The first finding also gives the size of the reward's largest components.
    """
    if is_healthy(run.benchmark, run.task):
        return []
    if run.task.requirements:
        findings = _within_limits(run)
    else:
        findings = [finding for check in CHECKS if (finding := check(run))] + gait_findings(run.task, run.episodes)
    sizes = _largest_components(run.training)
    if sizes and findings and findings[0].kind != "still_improving":
        findings[0] = findings[0].model_copy(update={"message": f"{findings[0].message} {sizes}"})
    return findings


def _within_limits(run: PolicyRun) -> list[Finding]:
    """The findings on a task with requirements: falls, the success test, each missed requirement, and the gait."""
    findings = falls(run.benchmark, run.task)
    success = run.benchmark.success
    if success and (fmean(success) < HEALTHY_SUCCESS_RATE or run.loses_success):
        # The other checks explain the success test, so they see its scores alone.
        alone = replace(run, benchmark=_success_alone(run.benchmark))
        if run.idle:
            alone = replace(alone, idle=replace(run.idle, benchmark=_success_alone(run.idle.benchmark)))
        findings += [finding for check in CHECKS if check is not still_improving and (finding := check(alone))]
    findings += missed_requirements(run.benchmark, run.task) + gait_findings(run.task, run.episodes)
    improving = still_improving(run)
    return [*findings, improving] if improving else findings


def _success_alone(benchmark: Benchmark) -> Benchmark:
    """`touched` and `final` stay those of the episodes within the limits, so that they can still be compared."""
    return benchmark.model_copy(update={"scores": benchmark.success, "touched": benchmark.touched or benchmark.scores})


def does_not_stay(run: PolicyRun) -> Finding | None:
    """The policy succeeds during the episode, and no longer does at its end."""
    if not run.loses_success:
        return None
    any_step, last_step = fmean(run.benchmark.touched or run.benchmark.scores), fmean(run.benchmark.final)
    message = (
        f"The policy succeeds at some step in {any_step:.0%} of the episodes, "
        f"but at the last step in only {last_step:.0%}."
    )
    motion = ManipulationStats.of(run.episodes, run.task)
    if motion and motion.roles.goal:
        message += (
            f" `{motion.roles.mover.name}` comes within {run.length(motion.least_distance_to_goal)} "
            f"of `{motion.roles.goal.name}`, and ends {run.length(motion.last_distance_to_goal)} away."
        )
    return Finding(kind="does_not_stay", message=message)


def object_not_moved(run: PolicyRun) -> Finding | None:
    """The object stays where it is: the effector never gets to it, or gets there and does not move it."""
    motion = run.motion
    if not (motion and motion.roles.effector) or _has_moved(run):
        return None
    effector, item, goal = motion.roles.effector, motion.roles.mover, motion.roles.goal
    nearest = run.length(motion.least_distance_to_object)
    if motion.least_distance_to_object <= REACHED_WITHIN * run.typical_distance:
        moved = run.length(motion.moved)
        message = f"`{effector.name}` comes within {nearest} of `{item.name}`, which moves only {moved}."
        return Finding(kind="object_unmoved", message=message)
    message = (
        f"`{effector.name}` comes no nearer to `{item.name}` than {nearest}, "
        f"from {run.length(motion.first_distance_to_object)} at the start."
    )
    if goal and run.distance(effector, goal, -1) < run.distance(effector, goal, 0) / 2:
        message += f" It goes straight towards `{goal.name}`, and ends {_end_distance(run, effector, goal)}."
    return Finding(kind="object_unreached", message=message)


def goal_not_reached(run: PolicyRun) -> Finding | None:
    """What has to get to the goal moves, but stops short of the goal or gets no nearer."""
    motion = run.motion
    if not (motion and motion.roles.goal) or (motion.roles.effector and not _has_moved(run)):
        return None
    mover, goal = motion.roles.mover, motion.roles.goal
    message = f"`{mover.name}` moves {run.length(motion.moved)}"
    if motion.last_distance_to_goal < motion.first_distance_to_goal - MOVED_BEYOND * run.typical_distance:
        kind = "stops_short"
        if _goal_is_higher(run, mover, goal):
            message += f", rises {run.length(motion.rose)},"
        message += f" and ends {_end_distance(run, mover, goal)}."
        if mover.size in (2, 3):
            by_axis = (f"{axis} {run.length(value)}" for axis, value in zip("xyz", motion.remaining, strict=False))
            message += f" The median gap on each axis: {', '.join(by_axis)}."
    elif _has_moved(run):
        kind = "wrong_way"
        message += f", but ends {_end_distance(run, mover, goal)}."
    else:
        return None
    others = [field for field in run.task.having("object") if field != mover and field.size == goal.size]
    if others:
        message += f" The task has several objects, so `{mover.name}` may be a tool, which need not reach the goal."
    for other in others:
        moved = np.median(np.linalg.norm(run.values(other, -1) - run.values(other, 0), axis=1))
        if moved > 0.01 * run.typical_distance:
            message += f" `{other.name}` ends {_end_distance(run, other, goal)}."
        else:
            message += f" `{other.name}` does not move."
    return Finding(kind=kind, message=message)


def not_lifted(run: PolicyRun) -> Finding | None:
    """The object moves, and most of the way that remains is upwards."""
    motion = run.motion
    if not (motion and motion.roles.effector and motion.roles.goal and motion.roles.mover.size == 3):
        return None
    below = motion.remaining[2]
    if not _has_moved(run) or below <= max(0.7 * motion.last_distance_to_goal, motion.rose):
        return None
    return Finding(
        kind="not_lifted",
        message=f"`{motion.roles.mover.name}` rises only {run.length(motion.rose)}, "
        f"and ends {run.length(below)} below `{motion.roles.goal.name}`.",
    )


def no_progress(run: PolicyRun) -> Finding | None:
    """For tasks with field roles: nothing gets nearer to where it has to go."""
    motion = run.motion
    if not motion or motion.progress >= 0.1:
        return None
    if motion.least_distance_to_goal < motion.first_distance_to_goal - MOVED_BEYOND * run.typical_distance:
        return None
    mover, target = _next_move(motion, approaching=motion.roles.goal is None)
    return Finding(
        kind="no_better_than_idle",
        message=f"`{mover.name}` gets hardly nearer to `{target.name}` than if the policy did nothing.",
    )


def flat_reward(run: PolicyRun) -> Finding | None:
    """From where the episodes end, a small move in the right direction would not raise the reward."""
    motion, program = run.motion, run.reward.program
    if not (motion and program and run.task.pace.length) or run.benchmark.score >= 0.5:  # The median episode must fail.
        return None
    unreached = motion.least_distance_to_object > REACHED_WITHIN * run.typical_distance and not _has_moved(run)
    mover, target = _next_move(motion, approaching=unreached or motion.roles.goal is None)
    if target.role == "goal" and len(run.task.having("object")) > 1:  # A key or a tool need not reach the goal.
        return None
    nudge, columns = NUDGE * run.typical_distance, run.task.columns()

    last = Transitions.join([episode.transitions()[-1:] for episode in run.episodes])
    direction = last.next_state[:, columns[target.name]] - last.next_state[:, columns[mover.name]]
    step = direction * np.minimum(1, nudge / (np.linalg.norm(direction, axis=1, keepdims=True) + 1e-12))
    nudged = last.next_state.copy()
    # The effectors move too, as they would if they carried the object.
    for field in {mover, *(field for field in run.task.having("effector") if field.size == mover.size)}:
        nudged[:, columns[field.name]] += step

    batches = [replace(last, state=last.next_state, next_state=after) for after in (last.next_state, nudged)]
    if any(field.appended for field in run.task.fields):  # Running fields and measures must follow the positions.
        batches = [history_of(run.task).advance(batch, made_up=True) for batch in batches]
    staying, moving = map(program.components, batches)
    gains = {name: float(np.median(moving[name] - staying[name])) for name in staying}
    reward_range = median(float(np.ptp(program.total(episode.transitions()))) for episode in run.episodes[:3])
    total = sum(gains.values())
    if total > FLAT_SHARE * reward_range:
        return None
    falling = [name for name, gain in gains.items() if gain < -FLAT_SHARE * reward_range]
    changes = ", ".join(f"`{name}` {round(gain, 12):+.2g}" for name, gain in gains.items())
    return Finding(
        kind="flat_reward",
        message=f"Where the episodes end, moving `{mover.name}` {run.length(nudge)} towards `{target.name}` would "
        f"change the reward by {round(total, 12):+.2g} ({changes}), so the policy has no reason to go on.",
        components=tuple(falling or gains),
    )


def no_better_than_idle(run: PolicyRun) -> Finding | None:
    """For tasks without field roles: the score is within one standard error of an idle policy's, or below it."""
    if run.motion or run.loses_success or run.idle is None:
        return None
    score, idle_score = run.benchmark.score, run.idle.benchmark.score
    if score > idle_score + np.std(run.benchmark.scores) / len(run.episodes) ** 0.5:
        return None
    measure = "success rate" if run.task.measure == "success" else "score"
    idling = "does nothing" if run.task.action.kind == "box" else "always takes the first action"
    return Finding(
        kind="no_better_than_idle",
        message=f"The policy's {measure} is {score:.3g}, in episodes of {median(map(len, run.episodes)):.0f} steps. "
        f"A policy that {idling} gets {idle_score:.3g}, in {median(map(len, run.idle.episodes)):.0f} steps.",
    )


def how_episodes_end(run: PolicyRun) -> Finding | None:
    """For tasks without field roles: whether failing episodes end early or at the time limit, and in what state."""
    if run.motion or run.loses_success:
        return None
    if run.task.measure == "success":
        failing = [episode for episode, score in zip(run.episodes, run.benchmark.scores, strict=False) if not score]
    else:  # Without a success test, episodes count as failing only if an idle policy does as well.
        failing = list(run.episodes) if no_better_than_idle(run) else []
    if not failing:
        return None
    limit = run.task.episode_steps
    early = [len(episode) for episode in failing if len(episode) < limit]
    if 2 * len(early) > len(failing):
        kind, message = "ends_early", f"The failing episodes end early, after {median(early):.0f} of {limit} steps."
    else:
        kind, message = "runs_out_of_time", f"The failing episodes run to the limit of {limit} steps."
    last_state = np.median([episode.states[-1] for episode in failing], axis=0)
    fields = [
        f"`{name}` {', '.join(f'{value:.3g}' for value in last_state[columns])}"
        for name, columns in run.task.columns().items()
        if len(last_state[columns]) <= 3
    ]
    if fields:
        message += f" They end with {'; '.join(fields[:8])}."
    return Finding(kind=kind, message=message)


def still_improving(run: PolicyRun) -> Finding | None:
    """The learning curves were still rising when training ended, and the task's score was not falling."""
    training, has_success_test = run.training, run.task.measure == "success"
    if not training.gaining(by_score=not has_success_test):
        return None
    score_before, score_after = last_thirds(training.task_curve)
    if score_after < score_before:
        return None
    if training.violation_curve:
        before, after = last_thirds(training.violation_curve)
        message = (
            f"The policy was still learning when training ended at {training.env_steps:,} steps. Over the last third, "
            f"its violation of the requirements fell from {before:.2g} to {after:.2g}."
        )
        # Steering changes the reward itself, so a rising return would prove nothing.
        improving = after < before and training.gaining(by_score=True)
        return Finding(kind="still_improving", message=message) if improving else None
    return_before, return_after = last_thirds(training.curves.own_return)
    measure = "success rate" if has_success_test else "score"
    change = f"stayed at {score_after:.2g}"
    if f"{score_before:.2g}" != f"{score_after:.2g}":
        change = f"rose from {score_before:.2g} to {score_after:.2g}"
    return Finding(
        kind="still_improving",
        message=f"The policy was still learning when training ended at {training.env_steps:,} steps. Over the last "
        f"third, its return under this reward went from {return_before:.3g} to {return_after:.3g}, "
        f"and its {measure} {change}.",
    )


CHECKS: list[Callable[[PolicyRun], Finding | None]] = [
    does_not_stay,
    object_not_moved,
    goal_not_reached,
    not_lifted,
    no_progress,
    flat_reward,
    no_better_than_idle,
    how_episodes_end,
    still_improving,
]
"""In the order in which their findings are shown, so the most basic obstacle comes first."""


def _loses_success(benchmark: Benchmark) -> bool:
    if not benchmark.final:
        return False
    any_step = fmean(benchmark.touched or benchmark.scores)
    return any_step >= 0.5 and fmean(benchmark.final) <= any_step / 2


def _has_moved(run: PolicyRun) -> bool:
    assert run.motion
    return run.motion.moved > MOVED_BEYOND * run.typical_distance


def _goal_is_higher(run: PolicyRun, mover: FieldInfo, goal: FieldInfo) -> bool:
    """Whether the task is one of lifting. Height says nothing about a door's handle, or a puck on a table."""
    if mover.size != 3:
        return False
    heights = run.values(goal, 0)[:, 2] - run.values(mover, 0)[:, 2]
    return bool(np.median(heights) > MOVED_BEYOND * run.typical_distance)


def _next_move(motion: ManipulationStats, approaching: bool) -> tuple[FieldInfo, FieldInfo]:
    """What has to move next, and towards what: the effector to the object, or else the mover to the goal."""
    roles = motion.roles
    if approaching and roles.effector:
        return roles.effector, roles.mover
    assert roles.goal, "Roles have an effector or a goal."
    return roles.mover, roles.goal


def _end_distance(run: PolicyRun, field: FieldInfo, goal: FieldInfo) -> str:
    at_end, at_start = run.length(run.distance(field, goal, -1)), run.length(run.distance(field, goal, 0))
    return f"{at_end} from `{goal.name}`, against {at_start} at the start"


def _largest_components(training: TrainResult) -> str:
    last = {name: values[-1] for name, values in training.curves.components.items()}
    if len(last) < 2:
        return ""
    largest = sorted(last, key=lambda name: -abs(last[name]))[:4]
    sizes = ", ".join(f"`{name}` {last[name]:.2g}" for name in largest)
    return f"At the end of training, the mean reward per step was {sizes}."
