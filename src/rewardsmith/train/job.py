"""Runs one training, which can pause and resume."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from pydantic_core import to_jsonable_python

from rewardsmith import plugins
from rewardsmith.errors import RewardFault
from rewardsmith.methods.mira.combining import Combining, combination_of
from rewardsmith.policies.actor import blended
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob, TrainResult
from rewardsmith.rewards.source import open_reward
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task, setup_faults
from rewardsmith.tasks.sim.start import make_simulator
from rewardsmith.train.examiner import CHECKPOINTS, CheckpointEvaluator
from rewardsmith.train.keys import options_of, training_key
from rewardsmith.train.learner import Learner, Resumable, Snapshot, SnapshotStore
from rewardsmith.train.mastery import CappedEnvironments, StepCapReached, passes
from rewardsmith.train.status import report_progress

POINTS = 10
POINTS_UNTIL_SOLVED = 24
"""Each is a chance to stop."""
GATE_SUCCESS = 0.01
SAVE_EVERY_S = 30.0
STEP_CAP = "step_cap"
"""The `cause` of a training that `caps.env_steps` interrupted. Such a result is never cached or recorded."""


@dataclass(frozen=True)
class Checkpoint:
    policy: Policy
    env_steps: int
    own_return: float
    train_seconds: float
    """Wall time spent acting and learning so far."""


def keep(kept: Checkpoint | None, latest: Checkpoint, rule: str) -> Checkpoint:
    """The checkpoint to keep. A peak looks at the candidate's own return alone; ties go to the first."""
    if kept is None or rule == "last" or latest.own_return > kept.own_return:
        return latest
    return kept


class Training:
    def __init__(self, job: TrainJob, envs: CappedEnvironments, learner: Learner, points: int) -> None:
        self.job, self.envs, self.learner, self.points = job, envs, learner, points
        self.kept: Checkpoint | None = None
        self.seconds, self.passed = 0.0, 0
        envs.on_step = self._between_steps
        self.examiner: CheckpointEvaluator | None = None
        self.examined, self.evaluation_steps = 0, 0
        self.solved = False

    def advance(self) -> Checkpoint | None:
        """One update. Gives a checkpoint at about `points` evenly spaced moments, the last at the end."""
        began = time.perf_counter()
        self.learner.advance()
        self.seconds += time.perf_counter() - began
        self._examine_if_due()
        return self.mark() if self.envs.finished else self._mark_if_due()

    def _between_steps(self) -> None:
        """Keeps the checkpoints coming where a trainer takes all its steps in one `advance`."""
        if self.envs.env_steps < self.job.steps:
            self._examine_if_due()
            self._mark_if_due()

    def _examine_if_due(self) -> None:
        if self.examiner and (due := self.envs.env_steps * CHECKPOINTS // self.job.steps) > self.examined:
            own_return, steps = self.examiner.own_return(policy := self.learner.policy())
            self.examined, self.evaluation_steps = due, self.evaluation_steps + steps
            self.kept = keep(self.kept, Checkpoint(policy, self.envs.env_steps, own_return, self.seconds), "peak")

    def _mark_if_due(self) -> Checkpoint | None:
        due = self.envs.env_steps * self.points // self.job.steps
        if due > self.passed and (self.envs.progress.has_new_episodes or self.envs.env_steps >= self.job.steps):
            self.passed = due
            return self.mark()
        return None

    def mark(self) -> Checkpoint:
        point = self.envs.progress.mark(self.envs.env_steps)
        latest = Checkpoint(self.learner.policy(), self.envs.env_steps, point.own_return, self.seconds)
        if not self.examined:
            self.kept = keep(self.kept, latest, self.job.checkpoint)
        return latest

    def test(self, checkpoint: Checkpoint) -> None:
        began = time.perf_counter()
        self.solved = passes(checkpoint.policy, self.envs, self.job)
        self.seconds += time.perf_counter() - began
        self.kept = checkpoint if self.solved else self.kept

    def so_far(self) -> TrainResult:
        progress = self.envs.progress
        return TrainResult(env_steps=self.envs.env_steps, curves=progress.curves(), task_curve=progress.task_curve())

    @property
    def hopeless(self) -> bool:
        job, progress = self.job, self.envs.progress
        at_gate = job.gate_share < 1 and self.envs.env_steps >= job.gate_share * job.steps
        return at_gate and max(progress.task_curve()) < GATE_SUCCESS

    def snapshot(self) -> Snapshot:
        assert isinstance(self.learner, Resumable)
        state = {"envs": self.envs.snapshot(), "learner": self.learner.snapshot(), "passed": self.passed}
        state["examined"] = [self.examined, self.evaluation_steps]
        if kept := self.kept:
            state["kept"] = [dict(kept.policy.arrays), dict(kept.policy.about), kept.env_steps, kept.own_return]
        return state | {"seconds": self.seconds, "env_steps": self.envs.env_steps, "test_steps": self.envs.test_steps}

    def restore(self, state: Snapshot) -> None:
        assert isinstance(self.learner, Resumable)
        self.envs.restore(state["envs"])
        self.learner.restore(state["learner"])
        self.passed, self.seconds, self.envs.test_steps = state["passed"], state["seconds"], state["test_steps"]
        self.examined, self.evaluation_steps = state["examined"]
        if "kept" in state:
            arrays, about, env_steps, own_return = state["kept"]
            self.kept = Checkpoint(Policy(arrays, about), env_steps, own_return, self.seconds)


@contextmanager
def training(job: TrainJob, info: TaskInfo, store: Store, points: int = POINTS) -> Iterator[Training]:
    task = load_task(job.task.name)
    options = options_of(job, info)
    learner_class = plugins.load("learners", job.learner)
    start = Policy(*store.get_arrays(job.start_policy)) if job.start_policy else None
    with ExitStack() as stack, setup_faults(job.task.name):
        reward = stack.enter_context(open_reward(job.reward, info, job.limits))
        sims = [stack.enter_context(closing(make_simulator(task))) for _ in range(options.num_envs)]
        envs = CappedEnvironments(sims, job, options, reward, info)
        if start and job.start_share < 1:
            start = blended(start, learner_class(envs, job, options, None).policy(), job.start_share)
        learner = learner_class(envs, job, options, start)
        run = Training(job, envs, Combining(learner, envs, start) if job.combine else learner, points)
        if job.checkpoint == "peak_evaluation" and plugins.traits("learners", job.learner).learns:
            run.examiner = CheckpointEvaluator(job, info, reward, stack)
        yield run


def checkpoints(job: TrainJob, info: TaskInfo, store: Store, points: int = POINTS) -> Iterator[Checkpoint]:
    """Trains, and yields the policy on the way."""
    with training(job, info, store, points) as run:
        while run.envs.env_steps < job.steps and not run.envs.finished:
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
    snapshots, run = snapshots_of(job, info, store), None
    try:
        with (
            training(job, info, store, POINTS_UNTIL_SOLVED if job.until_solved else POINTS) as run,
            report_progress(store, training_key(job, info), run.so_far),
        ):
            run.envs.step_cap = step_cap
            _train(run, snapshots)
    except StepCapReached:
        assert run
        spent, tested = run.envs.env_steps, run.envs.test_steps
        return TrainResult(cause=STEP_CAP, message="It has no steps left.", env_steps=spent, extra_steps=tested), 0.0
    except RewardFault as fault:
        snapshots.clear()
        spent, tested = (run.envs.env_steps, run.envs.test_steps) if run else (0, 0)
        return TrainResult(
            cause=fault.cause, line=fault.line, message=fault.message, env_steps=spent, extra_steps=tested
        ), 0.0
    assert run.kept
    result = TrainResult(
        env_steps=run.envs.env_steps,
        extra_steps=run.envs.test_steps,
        stop_reason="solved" if run.solved else "gate" if run.hopeless else "budget",
        policy=store.put_arrays(run.kept.policy.arrays, run.kept.policy.about),
        policy_env_steps=run.kept.env_steps,
        evaluation_steps=run.evaluation_steps,
        curves=run.envs.progress.curves(),
        task_curve=run.envs.progress.task_curve(),
        combination=combination_of(job.reward, run.kept.policy) if job.combine else None,
        options=to_jsonable_python(options_of(job, info)),
        details=getattr(run.learner, "details", {}),
    )
    return result, run.seconds


def _train(run: Training, snapshots: SnapshotStore) -> None:
    job, envs, resumable = run.job, run.envs, isinstance(run.learner, Resumable)
    stop = min(job.until or job.steps, job.steps)
    if resumable and (saved := snapshots.load()) and saved["env_steps"] < stop:
        run.restore(saved)
    marked, saved_at = None, run.seconds
    while envs.env_steps < stop and not envs.finished:
        marked = run.advance()
        if marked and job.until_solved:
            run.test(marked)
        if marked and (run.solved or run.hopeless):
            return snapshots.clear()
        if (
            resumable
            and envs.env_steps < job.steps
            and (envs.env_steps >= stop or run.seconds - saved_at > SAVE_EVERY_S)
        ):
            snapshots.save(run.snapshot())
            saved_at = run.seconds
    if envs.env_steps >= job.steps:
        snapshots.clear()
    if not marked:  # After the snapshot, so that a pause leaves no trace in the curves of the resumed training.
        run.mark()
