"""Soft Actor-Critic (Haarnoja et al., 2018), in the manner of CleanRL: one file, top to bottom.

It is made for testing a reward quickly. Acting and learning alternate in short stretches, so that the reward is
called, and the batches and their targets are prepared, once for a stretch and not once for an update.
"""

import math
from collections.abc import Mapping

import numpy as np

from rewardsmith.config.rules import refuse_too_short
from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError
from rewardsmith.records.arrays import Array
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import ActionInfo, TaskInfo
from rewardsmith.records.training import REFERENCE, TrainJob
from rewardsmith.train.environments import Environments
from rewardsmith.train.keys import options_of
from rewardsmith.train.learner import Snapshot
from rewardsmith.train.learners.network import (
    Adam,
    Network,
    ObsNormalizer,
    RunningMeanStd,
    hidden_of,
    restore_into,
    snapshot_of,
)
from rewardsmith.train.learners.sac_options import SacOptions

MAX_BYTES = 128 * 2**20


class Replay:
    """Named columns with a row per agent step. Past `max_bytes` or `max_rows`, new rows replace the oldest."""

    def __init__(self, max_bytes: int = MAX_BYTES, max_rows: int | None = None) -> None:
        self.max_bytes, self.max_rows, self.added, self.capacity = max_bytes, max_rows, 0, 1
        self._columns: dict[str, Array] = {}

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, rows: Mapping[str, Array]) -> None:
        if not self._columns:
            self.capacity = max(1, self.max_bytes // sum(column[:1].nbytes for column in rows.values()))
            self.capacity = min(self.capacity, self.max_rows or self.capacity)
            # Pages of zeros take no memory until they are written.
            self._columns = {name: np.zeros((self.capacity, *c.shape[1:]), c.dtype) for name, c in rows.items()}
        count = len(next(iter(rows.values())))
        places = (self.added + np.arange(count))[-self.capacity :] % self.capacity
        for name, column in self._columns.items():
            column[places] = rows[name][-self.capacity :]
        self.added += count

    def take(self, rows: Array, *names: str) -> dict[str, Array]:
        """The named columns, or all, at these row numbers. Row 0 is the oldest."""
        places = (self.added - len(self) + rows) % self.capacity
        return {name: self._columns[name][places] for name in names or self._columns}

    def reweigh(self, factors: Array) -> None:
        """Sets every row's `reward` to its `terms` times `factors`."""
        self._columns["reward"][: len(self)] = self._columns["terms"][: len(self)] @ factors

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """Random row numbers, never of a row that the column `skipped` marks."""
        rows = rng.integers(len(self), size=count)
        while (skipped := self.take(rows, "skipped")["skipped"]).any():
            rows[skipped] = rng.integers(len(self), size=skipped.sum())
        return rows

    def contents(self) -> dict[str, Array]:
        """Every row, oldest first. Adding them to an empty buffer makes an equal one."""
        return self.take(np.arange(len(self)))


LOG_STD_MIN, LOG_STD_MAX = -20.0, 2.0
REWARD_CLIP = 1e9
"""Keeps squared gradients within float32."""
PREPARED = 4
"""Updates whose targets are computed at once, before the target networks move."""
CRITIC_HEAD_START = 500
"""Updates for which an inherited actor stands still, so that a critic that knows nothing does not undo it."""
COLUMNS = ("obs", "action", "next_obs", "terminated", "ended", "skipped")
"""Of the replay buffer, beside the rewards. `environments.Step` explains them."""


def refuse_actions(action: ActionInfo, task: str) -> None:
    if action.kind != "box":
        raise InputError(
            f"SAC needs continuous actions, but those of {task} are discrete. Use a method with train.learner=ppo."
        )
    if None in (*action.low, *action.high):
        raise InputError(
            f"SAC squashes actions into their bounds, but {task} has an unbounded one. Bound its action space, "
            "or use a method with train.learner=ppo."
        )


class Agent:
    """An actor and its critics. Its actions lie between -1 and 1, and it learns from anyone's."""

    def __init__(self, envs: Environments, job: TrainJob, options: SacOptions, start: Policy | None) -> None:
        refuse_actions(envs.action, job.task.name)
        self.job, self.options, self.action = job, options, envs.action
        self.rng = np.random.default_rng([job.seed, 2])
        self.low, self.high = np.array(envs.action.low), np.array(envs.action.high)
        features = (
            options.features(envs.task, envs.observations.shape[1]) if envs.task and not job.own_observation else {}
        )
        self.normalizer = ObsNormalizer(envs.observations.shape[1], features, options.normalise, start)
        inputs, outputs = self.normalizer.size, envs.action.size
        sizes = (inputs, *hidden_of(start, options.hidden), 2 * outputs)
        self.actor = Network(sizes, self.rng)
        if options.normalise:  # It starts out all but ignoring its input.
            self.actor.weights[-1] *= 0.1
        self.critics, self.targets = (
            Network((inputs + outputs, *options.hidden, 1), self.rng, (options.critics,), norm=options.layer_norm)
            for _ in range(2)
        )
        self.targets.flat[:] = self.critics.flat
        self.log_alpha = np.log(np.array([options.alpha], np.float32))
        self.adams = [Adam(x, options.learning_rate) for x in (self.critics.flat, self.actor.flat, self.log_alpha)]
        self.noise = self._noise(len(envs.observations))
        self.reward_stats = RunningMeanStd(2)
        self.inherited, self.head_start = start is not None, CRITIC_HEAD_START if start else 0
        if start is not None:
            self.actor.load("actor", start.arrays)
        self.kept_actor = self.actor
        """The one that `policy` gives."""
        if options.actor_average:
            self.kept_actor = Network(sizes, np.random.default_rng(0))
            self.kept_actor.flat[:] = self.actor.flat

    def inherit_critics(self, start: Policy) -> None:
        """For a reward on the same scale as the one that `start` learned from. Critics of another shape are no use."""
        if start.arrays["critics"].shape == self.critics.flat.shape:
            self.critics.flat[:] = self.targets.flat[:] = start.arrays["critics"]
            self.log_alpha[:], self.head_start = start.arrays["log_alpha"], 0

    def act(self, obs: Array, stored: int) -> Array:
        """`stored` is how many agent steps there are to learn from."""
        if stored < self.options.learning_starts and not self.inherited:
            return self.rng.uniform(-1, 1, self.noise.shape).astype(np.float32)
        memory = self.options.noise_memory
        self.noise[:] = memory * self.noise + math.sqrt(1 - memory**2) * self._noise(len(obs))
        return squash(self.actor(self.normalizer(obs)), self.noise)[0]

    def within_bounds(self, action: Array) -> Array:
        return np.clip(self.low + (self.high - self.low) * (action + 1.0) / 2, self.low, self.high)

    def update_statistics(self, obs: Array, rewards: Array, terminated: Array) -> None:
        """Adds new agent steps to the statistics by which observations and rewards are standardised."""
        self.normalizer.update(obs)
        self.normalizer.apply()
        self.reward_stats.add(np.column_stack([rewards, terminated]))

    def reward_map(self) -> tuple[float, float]:
        """The scale and then the shift that standardise the rewards so far."""
        if not self.options.normalise:
            return 1.0, 0.0
        (mean, ends), (var, _) = self.reward_stats.mean.tolist(), self.reward_stats.var.tolist()
        # Where episodes end, the mean is part of what there is to learn.
        weight = min(1.0, 1e-6 + ends / (1 - self.options.gamma + 1e-9) ** 2)
        scale = 1 / (math.sqrt(var + weight * mean**2) or 1.0)
        return scale, -mean * scale if self.options.gamma < 1 else 0.0

    def learn(
        self, replay: Replay, fresh: int, column: str, reward_map: tuple[float, float], anchor: "Agent | None" = None
    ) -> None:
        """Takes the updates that are due for the `fresh` newest rows, on the rewards in `column`."""
        options = self.options
        # A sparse reward that has never been earned has nothing to teach.
        if len(replay) < options.learning_starts or not (self.reward_stats.mean[0] or self.reward_stats.var[0]):
            return
        rate = options.updates_per_decision
        count = int(rate * replay.added) - int(rate * (replay.added - fresh))
        for done in range(0, count, PREPARED):
            rows = replay.sample(self.rng, min(PREPARED, count - done) * options.batch_size)
            self.update(returns(replay, rows, len(self.noise), column, reward_map, options), anchor)
        if options.actor_average:
            self.kept_actor.flat += min(1.0, fresh / options.actor_average) * (self.actor.flat - self.kept_actor.flat)

    def update(self, batch: Mapping[str, Array], anchor: "Agent | None" = None) -> None:
        """An update for each `batch_size` rows. Both losses gain their squared distance to `anchor`."""
        options, (critic_adam, actor_adam, alpha_adam) = self.options, self.adams
        obs = self.normalizer(batch["obs"])
        td_target = self.soft_targets(
            batch["reward"], self.normalizer(batch["next_obs"]), batch["discount"], self._noise(len(obs))
        )
        inputs, starts = np.hstack([obs, batch["action"]]), range(0, len(obs), options.batch_size)
        for rows in (slice(start, start + options.batch_size) for start in starts):
            self.differentiate_critics(inputs[rows], td_target[rows])
            if anchor:
                self.critics.grad += 2 * (self.critics.flat - anchor.critics.flat)
            critic_adam.descend(self.critics.grad)
            if critic_adam.steps > self.head_start and critic_adam.steps % options.policy_frequency == 0:
                entropy = self.differentiate_actor(obs[rows], self._noise(len(obs[rows])))
                if anchor and anchor.actor.flat.shape == self.actor.flat.shape:
                    self.actor.grad += 2 * (self.actor.flat - anchor.actor.flat)
                actor_adam.descend(self.actor.grad)
                alpha_adam.descend(np.array([entropy - options.target_entropy * self.action.size], np.float32))
        self.targets.flat += (1 - (1 - options.tau) ** len(starts)) * (self.critics.flat - self.targets.flat)

    def soft_targets(self, rewards: Array, next_obs: Array, discount: Array, noise: Array) -> Array:
        action, log_prob, _ = squash(self.actor(next_obs), noise)
        values = self.targets(np.hstack([next_obs, action]))
        value = (self._shares(values) * values).sum(axis=0)[:, 0] - np.exp(self.log_alpha) * log_prob
        return (np.clip(rewards, -REWARD_CLIP, REWARD_CLIP) + discount * value).astype(np.float32)

    def differentiate_critics(self, inputs: Array, td_target: Array) -> None:
        """For the loss: half the sum of the critics' mean squared errors. `inputs` are observations and actions."""
        self.critics.backward((self.critics(inputs) - td_target[:, None]) / len(td_target))

    def differentiate_actor(self, obs: Array, noise: Array) -> float:
        """For the loss: the mean of alpha * log-probability - the critics' value. Gives the entropy."""
        size, alpha = self.action.size, np.exp(self.log_alpha)
        output = self.actor(obs)
        action, log_prob, offset = squash(output, noise)
        d_sums = self.critics.backward(self._shares(self.critics(np.hstack([obs, action]))), fill=False)
        dq_da = (d_sums @ self.critics.weights[0][:, -size:].mT).sum(axis=0)
        tanh_slope, log_std = 1 - action * action, output[:, size:]
        d_mean = (2 * alpha * action / (tanh_slope + 1e-6) - dq_da) * tanh_slope
        d_log_std = (d_mean * offset - alpha) * ((log_std >= LOG_STD_MIN) & (log_std <= LOG_STD_MAX))
        self.actor.backward(np.hstack([d_mean, d_log_std]) / len(obs))
        return -float(log_prob.mean())

    def _shares(self, values: Array) -> Array:
        """Each critic's weight in the value of each row."""
        if self.options.critic_value == "mean":
            return np.full_like(values, 1 / len(values))
        return (np.arange(len(values))[:, None, None] == values.argmin(axis=0)).astype(np.float32)

    def _noise(self, rows: int) -> Array:
        return self.rng.standard_normal((rows, self.action.size), np.float32)

    def policy(self) -> Policy:
        arrays = self.kept_actor.arrays("actor") | {"critics": self.critics.flat, "log_alpha": self.log_alpha}
        arrays |= {"action_low": self.low, "action_high": self.high}
        arrays |= {"action_shift": (self.high + self.low) / 2, "action_scale": (self.high - self.low) / 2}
        about = {"hold": self.options.action_repeat, "layers": len(self.actor.weights)}
        return self.normalizer.policy(arrays, self.action, self.job, activation="relu", squashed=True, **about)

    def _changing(self) -> tuple[list[Array], list[RunningMeanStd]]:
        arrays = [self.targets.flat, self.noise, *(array for adam in self.adams for array in adam.state)]
        if self.options.actor_average:
            arrays.append(self.kept_actor.flat)
        return arrays, [self.normalizer.stats, self.reward_stats]

    def snapshot(self) -> Snapshot:
        return snapshot_of(*self._changing(), self.rng)

    def restore(self, state: Snapshot) -> None:
        restore_into(*self._changing(), self.rng, state)
        self.normalizer.apply()


def squash(output: Array, noise: Array) -> tuple[Array, Array, Array]:
    """From the actor's means and log-deviations: an action, its log-probability, and the scaled noise."""
    size = noise.shape[1]
    log_std = np.minimum(np.maximum(output[:, size:], LOG_STD_MIN), LOG_STD_MAX)
    offset = np.exp(log_std) * noise
    action = np.tanh(output[:, :size] + offset)
    neg_log_prob = 0.5 * noise * noise + log_std + 0.5 * math.log(2 * math.pi) + np.log(1 - action * action + 1e-6)
    return action, -neg_log_prob.sum(axis=1), offset


def returns(
    replay: Replay, rows: Array, stride: int, column: str, reward_map: tuple[float, float], options: SacOptions
) -> dict[str, Array]:
    """The rows at `rows`, each with the return of up to `n_steps` agent steps, where that led, and the discount there.

    An environment's agent steps lie `stride` rows apart. An episode that ran out of time is continued by its value,
    and only one that terminated is not.
    """
    last, going = rows, np.ones(len(rows), dtype=bool)
    total, discount = np.zeros(len(rows)), np.ones(len(rows))
    for step in range(options.n_steps):
        if step:
            last = np.where(going, last + stride, last)
        row = replay.take(last, column, "ended")
        total += going * discount * (reward_map[0] * row[column] + reward_map[1])
        discount[going] *= options.gamma
        going &= ~row["ended"] & (last + stride < len(replay))
    end = replay.take(last, "next_obs", "terminated")
    if options.gamma < 1:  # A shift goes on being earned after the end, or it would decide whether ending is better.
        total += end["terminated"] * discount * reward_map[1] / (1 - options.gamma)
    return replay.take(rows, "obs", "action") | {
        "reward": total,
        "next_obs": end["next_obs"],
        "discount": discount * ~end["terminated"],
    }


def collect_step(agent: Agent, envs: Environments, stored: int) -> dict[str, Array]:
    """Takes one agent step in every environment, and gives the rows of `COLUMNS`."""
    obs = envs.observations
    action = agent.act(obs, stored)
    step = envs.step(agent.within_bounds(action))
    values = (
        obs.astype(np.float32),
        action,
        step.next_obs.astype(np.float32),
        step.terminated,
        step.ended,
        step.skipped,
    )
    return dict(zip(COLUMNS, values, strict=True))


def stacked(rows: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([row[name] for row in rows]) for name in COLUMNS}


class SAC:
    """The `sac` learner: one `Agent` and its replay buffer."""

    Options = SacOptions
    agent_class = Agent
    """What a population is made of."""

    @staticmethod
    def check(settings: Settings, task: TaskInfo) -> None:
        refuse_actions(task.action, task.ref.name)
        options = options_of(TrainJob.of(settings.train, task.ref, REFERENCE, 0), task)
        assert isinstance(options, SacOptions)
        deciding, first_update = f"learning_starts={options.learning_starts}", options.learning_starts
        # The rollout that reaches `learning_starts` already earns updates.
        if (further := math.ceil(options.policy_frequency / options.updates_per_decision) - options.rollout) > 0:
            deciding += f", policy_frequency={options.policy_frequency}"
            deciding += f" and updates_per_decision={options.updates_per_decision}"
            first_update += further
        refuse_too_short(settings, options.action_repeat, first_update, deciding)

    def __init__(self, environments: Environments, job: TrainJob, options: SacOptions, start: Policy | None) -> None:
        self.envs, self.job = environments, job
        self.agent = self.agent_class(environments, job, options, start)
        self.replay = Replay(max_rows=options.buffer_size)
        self._factors: list[float] = []
        """With steering: those behind the buffer's rewards."""

    def advance(self) -> None:
        agent, envs, replay = self.agent, self.envs, self.replay
        rollout: list[dict[str, Array]] = []
        while len(rollout) * envs.num_envs < agent.options.rollout and envs.env_steps < self.job.steps:
            rollout.append(collect_step(agent, envs, len(replay)))
        rows = stacked(rollout) | {"reward": envs.rewards().ravel()}
        if envs.steering:
            rows["terms"] = np.concatenate(envs.terms)
        replay.add(rows)
        taken = ~rows["skipped"]
        agent.update_statistics(rows["obs"][taken], rows["reward"][taken], rows["terminated"][taken])
        if envs.steering and envs.steering.factors.tolist() != self._factors:
            self._reweigh(envs.steering.factors)
        agent.learn(replay, len(rows["reward"]), "reward", agent.reward_map())

    def _reweigh(self, factors: Array) -> None:
        """Rewards all stored steps at the new weights. The critics follow within a few hundred updates."""
        self._factors = factors.tolist()
        self.replay.reweigh(factors)
        rows = self.replay.take(np.arange(len(self.replay)), "reward", "terminated", "skipped")
        self.agent.reward_stats = RunningMeanStd(2)
        self.agent.reward_stats.add(np.column_stack([rows["reward"], rows["terminated"]])[~rows["skipped"]])

    def policy(self) -> Policy:
        return self.agent.policy()

    def snapshot(self) -> Snapshot:
        return {
            "agent": self.agent.snapshot(),
            "replay": self.replay.contents(),
            "added": self.replay.added,
            "factors": self._factors,
        }

    def restore(self, state: Snapshot) -> None:
        self.agent.restore(state["agent"])
        self.replay.added = state["added"] - len(state["replay"]["reward"])
        self.replay.add(state["replay"])
        self._factors = state["factors"]
