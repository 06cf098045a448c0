"""Runs one training: builds its environment and learner, takes checkpoints, and decides when to pause or stop."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import cached_property, partial

import numpy as np
from pydantic_core import to_jsonable_python

from rewardsmith import plugins
from rewardsmith.errors import RewardFault
from rewardsmith.policies.actor import blended
from rewardsmith.progress import report_progress
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import StopReason, TrainJob, TrainResult
from rewardsmith.rewards.source import observed_for, open_reward
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import setup_faults
from rewardsmith.tasks.scoring import Scorer
from rewardsmith.tasks.sim.history_env import observing
from rewardsmith.tasks.sim.physics import RandomPhysics
from rewardsmith.tasks.sim.start import make_vec_env
from rewardsmith.tasks.sim.vec_env import StepCapReached, StepCounter, VecEnv
from rewardsmith.train.checkpoints import (
    CHECKPOINTS,
    Checkpoint,
    keep,
    mean_return,
    measure,
    shortfall,
    solved_in,
    solves_task,
)
from rewardsmith.train.controller import MEASURING_EPISODES
from rewardsmith.train.environments import Environments
from rewardsmith.train.keys import options_of, training_key
from rewardsmith.train.learner import Learner, Resumable, Snapshot, SnapshotStore
from rewardsmith.train.steering import measurements_in

POINTS = 10
"""In a learning curve. A checkpoint is taken at each."""
POINTS_UNTIL_SOLVED = 24
"""The same with early stopping, where each is a chance to stop."""
GATE_SUCCESS = 0.01
"""A training stops at `gate_share` of its steps if its score has never reached this."""
SAVE_EVERY_S = 30.0
STEP_CAP = "step_cap"
"""The `cause` of a training that `caps.env_steps` interrupted. Such a result is never cached or recorded."""


class Training:
    """One training in progress. What it opens is closed with `stack`."""

    def __init__(
        self, job: TrainJob, info: TaskInfo, store: Store, stack: ExitStack, points: int, counter: StepCounter
    ) -> None:
        self.job, self.info, self.points, self._stack = job, info, points, stack
        self.kept: Checkpoint | None = None
        self.seconds = 0.0
        """Wall time spent acting, learning and testing."""
        self.stop_reason: StopReason | None = None
        """None until it has ended. A pause is no end."""
        self._points_passed = self._evaluations_passed = 0
        self._traits = plugins.traits("learners", job.learner)
        self._measures = bool(info.requirements) and self._traits.has_network and not self._traits.opaque
        """Whether each checkpoint is measured against requirements, which exploration noise would break."""
        self._keep_rule = "least_violation" if self._measures and (job.steer or job.until_solved) else job.checkpoint
        self._measured: Benchmark | None = None
        """The latest measurement."""
        self._scores: list[float] = []
        self._violations: list[float] = []

        options, learner_class = options_of(job, info), plugins.load("learners", job.learner)
        start = Policy(*store.get_arrays(job.start_policy)) if job.start_policy and job.start_share else None
        self._reward = stack.enter_context(open_reward(job.reward, info, job.limits))
        # An inherited network keeps its inputs.
        self._observed = () if job.own_observation else start.observed if start else observed_for(job.reward, info)
        self._env = stack.enter_context(closing(make_vec_env(info, options.num_envs)))
        env = self._wrapped(self._env)
        weighting = plugins.load("wrappers", "combine")(env.num_envs, Scorer.of(info), start) if job.combine else None
        self.envs = Environments(
            env, job, options, self._reward, info, counter=counter, weighting=weighting, on_step=self._within_advance
        )
        if start and job.start_share < 1:
            start = blended(start, learner_class(self.envs, job, options, None).policy(), job.start_share)
        self.learner: Learner = learner_class(self.envs, job, options, start)

    def _with_physics(self, env: VecEnv) -> VecEnv:
        return RandomPhysics(env, partial(_uniform_physics, self.job.physics)) if self.job.physics else env

    def _wrapped(self, env: VecEnv) -> VecEnv:
        """`env` as the learner meets it."""
        env = self._with_physics(env)
        if self.job.own_observation and self._reward.program:
            env = plugins.load("wrappers", "own_observation")(env, self._reward.program)
        return observing(env, self.info, self._observed)

    def run(self, snapshots: SnapshotStore) -> None:
        """Trains until there is a `stop_reason`, or until `job.until`. It resumes from a snapshot, if any."""
        pause_at, resumable = self.job.until or math.inf, isinstance(self.learner, Resumable)
        if resumable and (saved := snapshots.load()) and saved["env_steps"] < pause_at:
            self.restore(saved)
        saved_at = self.seconds
        while True:
            checkpoint = self.advance()
            if self.stop_reason:
                snapshots.clear()
                break
            paused = self.envs.env_steps >= pause_at
            if resumable and (paused or self.seconds - saved_at > SAVE_EVERY_S):
                snapshots.save(self.snapshot())
                saved_at = self.seconds
            if paused:
                break
        # After the snapshot, so that a pause leaves no trace in the curves of the resumed training.
        if not checkpoint and not (self.kept and self._keep_rule == "least_violation"):
            self._take_checkpoint()

    def advance(self) -> Checkpoint | None:
        """One update of the learner. Gives a checkpoint at about `points` even intervals, and at the end."""
        began = time.perf_counter()
        self.learner.advance()
        self.seconds += time.perf_counter() - began
        self._evaluate_if_due()
        out_of_steps = self._traits.own_loop or self.envs.env_steps >= self.job.steps
        checkpoint = self._take_checkpoint() if out_of_steps else self._checkpoint_if_due()
        if checkpoint:
            self.stop_reason = self._reason_to_stop(checkpoint, out_of_steps)
        if self.stop_reason == "solved":
            self.kept = checkpoint
        return checkpoint

    def _reason_to_stop(self, checkpoint: Checkpoint, out_of_steps: bool) -> StopReason | None:
        """The stop rule. It is applied at every checkpoint."""
        job = self.job
        if job.until_solved and self._solves_task(checkpoint.policy):
            return "solved"
        at_gate = job.gate_share < 1 and checkpoint.env_steps >= job.gate_share * job.steps
        if at_gate and max(self._task_curve()) < GATE_SUCCESS:
            return "gate"
        return "budget" if out_of_steps else None

    def _solves_task(self, policy: Policy) -> bool:
        if self._measured:
            return solved_in(self._measured)
        began = time.perf_counter()
        # Borrowing a copy saves building a simulator, but a batched one would have to replay all its copies.
        if self.envs.sims or self.info.alone:
            with self.envs.borrowed() as env:
                solved = solves_task(policy, env, self.envs, self.job)
        else:
            solved = solves_task(policy, self._wrapped(self._spare_env), self.envs, self.job)
        self.seconds += time.perf_counter() - began
        return solved

    def _measure(self, policy: Policy) -> tuple[float, float]:
        """The policy's `shortfall`. The same episodes serve the curves, steering and early stopping."""
        began = time.perf_counter()
        with self.envs.borrowed() if self.info.alone else nullcontext():
            env = self._with_physics(self._env if self.info.alone else self._spare_env)
            self._measured = measured = measure(policy, env, self.envs, self.job)
        self.seconds += time.perf_counter() - began
        self._scores.append(measured.score)
        self._violations.append(measured.violation(self.info.requirements))
        if self.envs.steering:
            self.envs.steering.adjust(measured)
        return shortfall(measured, self.info.requirements)

    @cached_property
    def _spare_env(self) -> VecEnv:
        copies = MEASURING_EPISODES if self._measures and not self.info.alone else 1
        return self._stack.enter_context(closing(make_vec_env(self.info, copies)))

    def _within_advance(self) -> None:
        """Keeps the checkpoints coming where a learner takes all its steps in one `advance`."""
        if self.envs.env_steps < self.job.steps:
            self._evaluate_if_due()
            self._checkpoint_if_due()

    def _evaluate_if_due(self) -> None:
        if self._keep_rule != "peak_evaluation" or not self._traits.learns:
            return
        if (due := self.envs.env_steps * CHECKPOINTS // self.job.steps) > self._evaluations_passed:
            self._evaluations_passed, policy = due, self._policy()
            own_return = mean_return(policy, self._spare_env, self.envs, self.job)
            self.kept = keep(self.kept, Checkpoint(policy, self.envs.env_steps, own_return, self.seconds), "peak")

    def _checkpoint_if_due(self) -> Checkpoint | None:
        due = self.envs.env_steps * self.points // self.job.steps
        if due > self._points_passed and (self._measures or self.envs.logger.has_new_episodes):
            self._points_passed = due
            return self._take_checkpoint()
        return None

    def _take_checkpoint(self) -> Checkpoint:
        """Also adds a point to the curves."""
        policy = self._policy()
        missed = self._measure(policy) if self._measures else ()
        point = self.envs.logger.mark(self.envs.env_steps)
        latest = Checkpoint(policy, self.envs.env_steps, point.own_return, self.seconds, missed)
        if not self._evaluations_passed:
            self.kept = keep(self.kept, latest, self._keep_rule)
        return latest

    def _policy(self) -> Policy:
        policy, weighting = self.learner.policy(), self.envs.weighting
        if self._observed:
            policy = Policy(policy.arrays, {**policy.about, "observed": self._observed})
        if self.envs.steering:
            return Policy(policy.arrays, {**policy.about, "steering": self.envs.steering.about()})
        return Policy(policy.arrays, {**policy.about, **weighting.about()}) if weighting else policy

    def _task_curve(self) -> tuple[float, ...]:
        return tuple(self._scores) if self._measures else self.envs.logger.task_curve()

    def so_far(self) -> TrainResult:
        curves = self.envs.logger.curves()
        return TrainResult(env_steps=self.envs.env_steps, curves=curves, task_curve=self._task_curve())

    def result(self, store: Store) -> TrainResult:
        """After `run`. It stores the kept policy."""
        envs, kept = self.envs, self.kept
        assert kept
        return TrainResult(
            env_steps=envs.env_steps,
            extra_steps=envs.counter.steps["test"],
            evaluation_steps=envs.counter.steps["evaluation"],
            stop_reason=self.stop_reason or "budget",
            policy=store.put_arrays(kept.policy.arrays, kept.policy.about),
            policy_env_steps=kept.env_steps,
            curves=envs.logger.curves(),
            task_curve=self._task_curve(),
            violation_curve=tuple(self._violations),
            options=to_jsonable_python(options_of(self.job, self.info)),
            details=getattr(self.learner, "details", {}),
            **(envs.weighting.result(self.job.reward, kept.policy) if envs.weighting else {}),
            **kept.policy.about.get("steering", {}),
        )

    def snapshot(self) -> Snapshot:
        assert isinstance(self.learner, Resumable)
        state = {
            "env_steps": self.envs.env_steps,
            "seconds": self.seconds,
            "passed": [self._points_passed, self._evaluations_passed],
            "measured": [self._scores, self._violations],
            "envs": self.envs.snapshot(),
            "learner": self.learner.snapshot(),
        }
        if kept := self.kept:
            policy = [dict(kept.policy.arrays), dict(kept.policy.about)]
            state["kept"] = [policy, kept.env_steps, kept.own_return, kept.shortfall]
        return state

    def restore(self, state: Snapshot) -> None:
        assert isinstance(self.learner, Resumable)
        self.envs.restore(state["envs"])
        self.learner.restore(state["learner"])
        self.seconds = state["seconds"]
        self._points_passed, self._evaluations_passed = state["passed"]
        self._scores, self._violations = state["measured"]
        if "kept" in state:
            policy, env_steps, own_return, missed = state["kept"]
            self.kept = Checkpoint(Policy(*policy), env_steps, own_return, self.seconds, tuple(missed))


def _uniform_physics(ranges: dict[str, tuple[float, float]], seed: int) -> dict[str, float]:
    rng = np.random.default_rng([seed, 3])
    return {name: rng.uniform(*bounds) for name, bounds in sorted(ranges.items())}


@contextmanager
def training(
    job: TrainJob, info: TaskInfo, store: Store, points: int = POINTS, counter: StepCounter | None = None
) -> Iterator[Training]:
    """A training that is ready for its first `advance`. A fault of the task raises SetupError."""
    with ExitStack() as stack, setup_faults(job.task.name):
        yield Training(job, info, store, stack, points, counter or StepCounter())


def checkpoints(job: TrainJob, info: TaskInfo, store: Store, points: int = POINTS) -> Iterator[Checkpoint]:
    """Trains, and yields the policy on the way."""
    with training(job, info, store, points) as run:
        while not run.stop_reason:
            if checkpoint := run.advance():
                yield checkpoint


def snapshots_of(job: TrainJob, info: TaskInfo, store: Store) -> SnapshotStore:
    return SnapshotStore(store, training_key(job, info))


def steps_needed(job: TrainJob, info: TaskInfo) -> int:
    """The simulator steps to reserve for a job up to its pause or end, with the rest of its last agent step.

    Tests of its checkpoints, and the rest of an update at a pause, come on top.
    """
    options, steps = options_of(job, info), min(job.until or job.steps, job.steps)
    at_once = max(options.num_envs * options.action_repeat, options.steps_per_step)
    if options.action_repeat == options.steps_per_step == 1:
        return math.ceil(steps / at_once) * at_once
    return steps + at_once - 1  # The end of an episode can cut a repeat short, so the last one may begin anywhere.


def train(job: TrainJob, info: TaskInfo, store: Store, step_cap: float = math.inf) -> tuple[TrainResult, float]:
    """The result and the seconds from first step to last update. A broken reward is a result too.

    Training and tests together never pass `step_cap` simulator steps. If they would, the cause is `STEP_CAP`.
    """
    snapshots, counter = snapshots_of(job, info, store), StepCounter(step_cap)
    points = POINTS_UNTIL_SOLVED if job.until_solved else POINTS
    if job.steer and info.requirements:
        points = measurements_in(job.steps)
    try:
        with (
            training(job, info, store, points, counter) as run,
            report_progress(store, training_key(job, info), run.so_far),
        ):
            run.run(snapshots)
    except StepCapReached:
        cause, line, message = STEP_CAP, None, "It has no steps left."
    except RewardFault as fault:
        snapshots.clear()
        cause, line, message = fault.cause, fault.line, fault.message
    else:
        return run.result(store), run.seconds
    spent, tested = counter.steps["training"], counter.steps["test"]
    return TrainResult(cause=cause, line=line, message=message, env_steps=spent, extra_steps=tested), 0.0
