"""Steps a learner's environments together, and computes the rewards of the collected steps in batches.

An *agent step* (or decision) is one action of the policy, which is repeated for `action_repeat` simulator steps.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from rewardsmith.errors import SetupError
from rewardsmith.records.arrays import Array, ScoredSteps, Transitions
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.rewards.source import RewardSource
from rewardsmith.tasks.scoring import Ending, Scorer
from rewardsmith.tasks.sim.physics import Physics
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.train.episode_logger import EpisodeLogger
from rewardsmith.train.learner import Snapshot
from rewardsmith.train.learners.options import LearnerOptions

EVALUATION_SEEDS = 2**30
"""Training episodes take seeds below this and scored ones from it upwards, so those are unseen."""


@dataclass(frozen=True)
class Step:
    """The result of one agent step. Each array's first axis is the environment."""

    next_obs: Array
    """The observations that the actions led to, before any reset."""
    terminated: Array
    ended: Array
    """Terminated, truncated or cut short."""


@dataclass(frozen=True)
class Steps(ScoredSteps):
    """The simulator steps of all environments, in order of time."""

    outcomes: Array
    """The reference reward and the success flag of `info`, of shape (steps, 2)."""
    decisions: Array
    """The agent step that each belongs to, counted across environments."""
    owners: Array
    """The index of its environment."""
    endings: Array
    """The `Ending` of its episode, which is zero at all but the last step."""


class Environments:
    """An environment that ends is reset within the same call, and `observations` then shows its new start.

    Rewards are pure, so they are not needed while acting: `rewards` scores a whole rollout in one call.
    """

    def __init__(
        self,
        sims: Sequence[Simulator],
        job: TrainJob,
        options: LearnerOptions,
        reward: RewardSource,
        task: TaskInfo,
    ):
        self.sims, self.action = sims, sims[0].action
        self.can_terminate = sims[0].task.can_terminate
        self.scorer = replace(Scorer.of(task), success_at=job.task.success_at)
        self.progress = EpisodeLogger(len(sims), self.scorer)
        self.env_steps, self.task = 0, task
        self.combine: Callable[[dict[str, Array], Array, Array, Array], dict[str, Array]] | None = None
        self._job, self._options, self.reward, self.program = job, options, reward, reward.program
        self.on_step: Callable[[], object] = lambda: None
        """A learner that trains in one `advance` calls it after each step, and sets `finished` at the end."""
        self.finished = False
        self._seeds = np.random.default_rng([job.seed, 1])
        self._outcome_every = sims[0].outcome_every if reward.program else 1
        self._cut = None if sims[0].verdict_at_end else options.episode_steps
        self._physics = [Physics(sim) for sim in sims] if job.physics else []
        self._episodes: dict[int, tuple[int, list[Array]]] = {}  # Each one's seed and decisions so far.
        self._starts: dict[int, Array] = {}
        self._pending_starts: list[Array] | None = [] if reward.reads_start else None
        self._rows = [self._reset(i) for i in range(len(sims))]
        self._pending: list[tuple[Array, Array, Array, tuple[float, float], int, Ending]] = []
        self._decisions = 0
        self.observations = self._observe(range(len(sims)))

    def step(self, actions: Array) -> Step:
        """Takes one agent step. `actions` has shape (environments, action size)."""
        self.sims[0].step_ahead(self.sims, actions, self._options.action_repeat, self._cut)
        terminated, ended = np.zeros((2, len(self.sims)), dtype=bool)
        for i, (sim, action) in enumerate(zip(self.sims, actions, strict=True)):
            self._episodes[i][1].append(action)
            for _ in range(self._options.action_repeat):
                row, is_terminal, truncated = sim.step(action)
                over = is_terminal or truncated or sim.steps == self._cut
                ending = Ending.of(is_terminal, truncated, cut=True) if over else Ending.RUNNING
                outcome = self._outcome(sim) if over or sim.steps % self._outcome_every == 0 else (0.0, False)
                self._pending.append((self._rows[i], action, row, outcome, self._decisions, ending))
                if self._pending_starts is not None:
                    self._pending_starts.append(self._starts[i])
                self._rows[i] = row
                self.env_steps += 1
                if over:
                    terminated[i], ended[i] = is_terminal, True
                    break
            self._decisions += 1
        next_obs = self.observations = self._observe(range(len(self.sims)))
        if restarted := np.flatnonzero(ended).tolist():
            for i in restarted:
                self._rows[i] = self._reset(i)
            self.observations = next_obs.copy()
            self.observations[restarted] = self._observe(restarted)
        return Step(next_obs, terminated, ended)

    def restart(self, i: int, seed: int | None) -> None:
        """Ends an episode early, after its rewards have been collected."""
        self.progress.end(i)
        self._rows[i] = self._reset(i, seed)
        self.observations = self._observe(range(len(self.sims)))

    def collect(self) -> Steps:
        """The simulator steps since the last call."""
        states, actions, next_states, outcomes, decisions, endings = map(np.array, zip(*self._pending, strict=True))
        if not np.isfinite(next_states).all():
            raise SetupError(f"A field became NaN or infinite within {self.env_steps:,} steps. Fix the task.")
        self._pending, self._decisions = [], 0
        moves = Transitions(
            states, actions, next_states, np.array(self._pending_starts) if self._pending_starts else None
        )
        if self._pending_starts:
            self._pending_starts = []
        owners = decisions % len(self.sims)
        sparse = scores = self.sims[0].step_score(next_states, outcomes)
        if self.scorer.pays_at_end and not self.program:
            sparse = self.progress.final_scores(scores, owners, endings)
        return Steps(moves, outcomes[:, 0], scores, sparse, outcomes, decisions, owners, endings)

    def rewards(self) -> Array:
        """The reward of each agent step since the last call, of shape (agent steps, environments). Logs the steps."""
        steps = self.collect()
        components = self.reward.components(steps)
        if self.combine:
            components = self.combine(components, steps.step_score, steps.owners, steps.endings)
        total = np.sum(list(components.values()), axis=0)
        self.progress.add(components, total, steps.step_score, steps.owners, steps.endings)
        return np.bincount(steps.decisions, total).reshape(-1, len(self.sims))

    def snapshot(self) -> Snapshot:
        """The state between rollouts. Environments cannot be copied, so `restore` replays each episode's actions."""
        return {
            "episodes": [[seed, np.array(actions)] for seed, actions in self._episodes.values()],
            "seeds": self._seeds.bit_generator.state,
            "progress": self.progress.snapshot(),
            "env_steps": self.env_steps,
        }

    def restore(self, state: Snapshot) -> None:
        for i, (seed, actions) in enumerate(state["episodes"]):
            self._replay(i, seed, actions)
        self._seeds.bit_generator.state, self.env_steps = state["seeds"], state["env_steps"]
        self.progress.restore(state["progress"])
        self.observations = self._observe(range(len(self.sims)))

    @contextmanager
    def borrowed(self) -> Iterator[Simulator]:
        """Lends the first simulator between rollouts, and replays its episode afterwards."""
        seed, actions = self._episodes[0]
        yield self.sims[0]
        self._replay(0, seed, np.array(actions))
        self.observations = self._observe(range(len(self.sims)))

    def _replay(self, i: int, seed: int, actions: Array) -> None:
        self._rows[i] = self._reset(i, seed)
        self._episodes[i][1].extend(actions)
        for action in actions.repeat(self._options.action_repeat, axis=0):
            self._rows[i], is_terminal, truncated = self.sims[i].step(action)
            if is_terminal or truncated:  # The environment does not repeat itself.
                self._rows[i] = self._reset(i, seed)
                break

    def _outcome(self, sim: Simulator) -> tuple[float, float]:
        """The reference reward and success flag. Under `share`, a sampled flag counts for all steps since the last."""
        reference, flag = sim.outcome()
        if self.scorer.success_at != "share":
            return reference, flag
        steps_since_sample = (sim.steps - 1) % self._outcome_every + 1
        return reference, flag * steps_since_sample

    def _reset(self, i: int, seed: int | None = None) -> Array:
        seed = int(self._seeds.integers(EVALUATION_SEEDS)) if seed is None else seed
        self._episodes[i] = (seed, [])
        if self._physics:
            draw = np.random.default_rng([seed, 3]).uniform
            self._physics[i].set(**{name: draw(*bounds) for name, bounds in sorted(self._job.physics.items())})
        self._starts[i] = self.sims[i].reset(seed)
        return self._starts[i]

    def _observe(self, which: Sequence[int]) -> Array:
        if self.program and self._job.own_observation:
            return self.program.observe(np.array([self._rows[i] for i in which]))
        observations = np.array([self.sims[i].observation() for i in which])
        if not np.isfinite(observations).all():
            raise SetupError(f"An observation became NaN or infinite at step {self.env_steps:,}. Fix the task.")
        return observations
