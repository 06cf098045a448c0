"""`Environments`: what a learner sees of a task. It restarts finished episodes, and computes and logs the rewards.

Rewards are pure functions of the transitions, so they are not needed while acting. A learner takes several agent
steps, and then gets all their rewards from one call of the sandbox.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from rewardsmith.errors import SetupError
from rewardsmith.records.arrays import Array, ScoredSteps, Transitions, history_rows
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.rewards.source import RewardSource
from rewardsmith.tasks.scoring import Ending, Scorer
from rewardsmith.tasks.sim.vec_env import Counted, SimSteps, StepCounter, StepOptions, VecEnv
from rewardsmith.train.episode_logger import EpisodeLogger
from rewardsmith.train.learner import Snapshot
from rewardsmith.train.learners.options import LearnerOptions
from rewardsmith.train.steering import Steering

EVALUATION_SEEDS = 2**30
"""Training episodes take seeds below this and scored ones from it upwards, so those are unseen."""


@dataclass(frozen=True)
class Step:
    """The result of one agent step. Each array's first axis is the copy."""

    next_obs: Array
    """The observations that the actions led to, before any reset."""
    terminated: Array
    ended: Array
    """Terminated, truncated or cut short."""
    skipped: Array
    """The copy took no step, because it waits for a simulator that cannot reset it alone. Leave such a row out.

    A learner that does not sees an episode of one step, which terminates where it began and earns nothing.
    """


@dataclass(frozen=True)
class Batch(ScoredSteps):
    """The simulator steps of several agent steps. `copies` and `endings` are those of `SimSteps`."""

    copies: Array
    endings: Array
    agent_steps: Array
    """The agent step that each belongs to, as an index into a flattened array of `shape`."""
    shape: tuple[int, int]
    """(agent steps, copies)."""

    def per_agent_step(self, values: Array) -> Array:
        """Sums values of shape (simulator steps,), such as one component's, into an array of `shape`."""
        return np.bincount(self.agent_steps, values, self.shape[0] * self.shape[1]).reshape(self.shape)


class Weighting(Protocol):
    """Weights for a reward's components that change during training. Built as `cls(num_envs, scorer, start)`."""

    def weighted(self, components: dict[str, Array], batch: Batch) -> dict[str, Array]:
        """The components times their weights. It sees each batch once, and may learn from it."""

    def about(self) -> dict[str, Any]:
        """The weights as JSON values, which join the policy file so that a warm start inherits them."""

    def result(self, code: str, policy: Policy) -> dict[str, Any]:
        """Fields of the `TrainResult`, for the weights as they stood when `policy` was taken."""

    def snapshot(self) -> Snapshot: ...

    def restore(self, state: Snapshot) -> None: ...


class _AgentStep(NamedTuple):
    """An agent step whose rewards are not computed yet. The arrays have a row for each copy."""

    states: Array
    starts: Array
    prev_actions: Array | None
    """None unless the reward reads history."""
    actions: Array
    steps: SimSteps


class Environments:
    """A learner reads `observations`, calls `step` one or more times, and then collects the `rewards`.

    A copy whose episode ends is reset within the same `step`, and `observations` then shows its new initial state.
    """

    def __init__(
        self,
        env: VecEnv,
        job: TrainJob,
        options: LearnerOptions,
        reward: RewardSource,
        task: TaskInfo,
        *,
        counter: StepCounter | None = None,
        weighting: Weighting | None = None,
        on_step: Callable[[], object] = lambda: None,
    ) -> None:
        self.env, self.reward, self.task, self.weighting = env, reward, task, weighting
        self.steering: Steering | None = None
        if job.steer and task.requirements and reward.program:
            self.steering = Steering(job, task)
        self.terms = np.zeros(0)
        """With steering, the latest `rewards` are these, of shape (agent steps, copies, terms), times its `factors`."""
        self.num_envs, self.sims = env.num_envs, env.sims
        self.action, self.can_terminate = env.spec.action, env.spec.task.can_terminate
        self.scorer = replace(Scorer.of(task), success_at=job.task.success_at)
        self.logger = EpisodeLogger(env.num_envs, self.scorer)
        self.counter = counter or StepCounter()
        self.on_step = on_step
        """A learner that trains in one `advance` calls it after each step's rewards, so that checkpoints are taken."""
        self._counted = Counted(env, self.counter, "training")
        self._options = StepOptions(
            options.action_repeat,
            limit=None if env.spec.verdict_at_end else options.episode_steps,
            outcome_every=env.spec.outcome_every if reward.program else 1,
        )
        self._all = np.arange(env.num_envs)
        self._rng = np.random.default_rng([job.seed, 1])
        self._pending: list[_AgentStep] = []
        # What it takes to replay each copy's current episode: its seed, its length in agent steps, and the actions.
        self._seeds, self._lengths = np.zeros((2, env.num_envs), dtype=np.int64)
        self._actions: deque[Array] = deque(maxlen=env.spec.episode_steps)
        self._starts = env.states.copy()
        self._reset(self._all)
        self.observations = self._observe(self._all)
        """Of shape (copies, observation size)."""

    @property
    def env_steps(self) -> int:
        """The simulator steps that training has taken."""
        return self.counter.steps["training"]

    def step(self, actions: Array) -> Step:
        """Takes one agent step in every copy. `actions` has shape (copies, action size)."""
        env = self.env
        actions = np.array(actions, np.float64).reshape(self.num_envs, -1)
        states, skipped, acting = env.states.copy(), ~env.running, self._all[env.running]
        prev_actions = env.prev_actions(self._all) if self.reward.reads_history else None
        steps = self._counted.step(acting, actions[acting], self._options)
        self._pending.append(_AgentStep(states, self._starts, prev_actions, actions, steps))
        self._actions.append(actions)
        self._lengths += 1

        next_obs = self.observations = self._observe(self._all)
        terminated, ended = skipped.copy(), ~env.running
        if ended.any():
            terminated[steps.copies[steps.endings == Ending.TERMINATED]] = True
            due = env.due_for_reset()
            interrupted = due[env.running[due]]
            steps.endings[steps.copies.searchsorted(interrupted, side="right") - 1] = Ending.CUT
            ended[interrupted] = True
            if len(due):
                self._reset(due)
                self.observations = next_obs.copy()
                self.observations[due] = self._observe(due)
        return Step(next_obs, terminated, ended, skipped)

    def rewards(self) -> Array:
        """The reward of each agent step since the last call, of shape (agent steps, copies). It also logs the steps."""
        batch = self.collect()
        components = self.reward.components(batch)
        if self.weighting:
            components = self.weighting.weighted(components, batch)
        total = np.sum(list(components.values()), axis=0)
        self.logger.add(components, total, batch.step_score, batch.copies, batch.endings)
        if not self.steering:
            return batch.per_agent_step(total)
        terms = self.steering.terms(components, batch.transitions.next_state)
        self.terms = np.stack([batch.per_agent_step(term) for term in terms], axis=-1)
        return self.terms @ self.steering.factors

    def collect(self) -> Batch:
        """The simulator steps since the last call, for a learner that computes and logs its rewards by itself."""
        states, starts, prev_actions, actions, parts = zip(*self._pending, strict=True)
        self._pending = []
        steps = SimSteps.join(parts)
        if not np.isfinite(steps.next_states).all():
            raise SetupError(f"A field became NaN or infinite within {self.env_steps:,} steps. Fix the task.")
        times = np.arange(len(parts)).repeat([len(part.copies) for part in parts])
        agent_steps = times * self.num_envs + steps.copies
        # Within an agent step, each simulator step begins where the one before it ended.
        before = np.concatenate(states)[agent_steps]
        repeated = np.flatnonzero(agent_steps[1:] == agent_steps[:-1])
        before[repeated + 1] = steps.next_states[repeated]
        start = np.concatenate(starts)[agent_steps] if self.reward.reads_start else None
        taken, history = np.concatenate(actions)[agent_steps], None
        if self.reward.reads_history:
            previous = np.concatenate(prev_actions)[agent_steps]
            previous[repeated + 1] = taken[repeated]
            history = history_rows(previous, steps.numbers - 1, steps.endings == Ending.TERMINATED)
        transitions = Transitions(before, taken, steps.next_states, start, history)

        if self.scorer.success_at == "share":  # A sampled success flag counts for all steps since the last sample.
            steps.outcomes[:, 1] *= (steps.numbers - 1) % (self._options.outcome_every or 1) + 1
        sparse = scores = self.env.spec.step_score(steps.next_states, steps.outcomes)
        if self.scorer.pays_at_end and not self.reward.program:
            sparse = self.logger.final_scores(scores, steps.copies, steps.endings)
        shape = len(parts), self.num_envs
        return Batch(transitions, steps.outcomes[:, 0], scores, sparse, steps.copies, steps.endings, agent_steps, shape)

    def restart(self, copy: int, seed: int | None) -> None:
        """Ends a copy's episode early, after its rewards have been collected."""
        self.logger.end(copy)
        self._reset(np.array([copy]), None if seed is None else np.array([seed]))
        self.observations = self._observe(self._all)

    def snapshot(self) -> Snapshot:
        """The state after a call of `rewards`. Simulators cannot be copied, so `restore` replays their episodes."""
        return {
            "episodes": [self._seeds, self._lengths, np.array(list(self._actions)[-max(self._lengths.max(), 1) :])],
            "rng": self._rng.bit_generator.state,
            "logger": self.logger.snapshot(),
            "steps": dict(self.counter.steps),
            "weighting": self.weighting.snapshot() if self.weighting else None,
            "steering": self.steering.snapshot() if self.steering else None,
        }

    def restore(self, state: Snapshot) -> None:
        self._seeds[:], self._lengths[:], actions = state["episodes"]
        self._actions.extend(actions)
        self._rng.bit_generator.state = state["rng"]
        self.logger.restore(state["logger"])
        self.counter.steps.update(state["steps"])
        if self.weighting:
            self.weighting.restore(state["weighting"])
        if self.steering:
            self.steering.restore(state["steering"])
        self._replay(self._all)

    @contextmanager
    def borrowed(self) -> Iterator[VecEnv]:
        """Lends the first copy after a call of `rewards`, and then puts the training's episodes back as they were."""
        yield self.env
        self._replay(self._all[:1] if self.sims else self._all)

    def _replay(self, copies: Array) -> None:
        """Brings these copies back to where their episodes were, or else starts new ones. No step is counted."""
        seeds, lengths = self._seeds[copies], self._lengths[copies]
        if not self.env.spec.resets_one_copy:
            lengths[:] = 0
            for copy in copies:
                self.logger.end(copy)
        # The longest episode begins first, so that all arrive at the present together.
        for ago in range(lengths.max(), 0, -1):
            if (begins := lengths == ago).any():
                self._reset(copies[begins], seeds[begins])
            if len(acting := copies[lengths >= ago]):
                self.env.step(acting, self._actions[-ago][acting], self._options._replace(outcome_every=None))
                lengths[~self.env.running[copies] & (lengths >= ago)] = 0  # It does not repeat itself.
        if (fresh := lengths == 0).any():
            self._reset(copies[fresh], seeds[fresh])
        self._lengths[copies] = lengths
        self.observations = self._observe(self._all)

    def _reset(self, copies: Array, seeds: Array | None = None) -> None:
        if seeds is None:
            seeds = self._rng.integers(EVALUATION_SEEDS, size=len(copies))
        self.env.reset(copies, seeds)
        self._seeds[copies], self._lengths[copies] = seeds, 0
        self._starts = self._starts.copy()  # Pending steps refer to the old array.
        self._starts[copies] = self.env.states[copies]

    def _observe(self, copies: Array) -> Array:
        observations = self.env.observations(copies)
        if not np.isfinite(observations).all():
            raise SetupError(f"An observation became NaN or infinite at step {self.env_steps:,}. Fix the task.")
        return observations
