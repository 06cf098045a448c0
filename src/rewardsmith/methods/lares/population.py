"""LaRes's scheduler and strategy: SAC agents with a reward each share one simulator and one replay buffer, which is
relabelled under every reward.
"""

import logging
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
from numpy.random import Generator

from rewardsmith import plugins
from rewardsmith.config.settings import TrainSettings
from rewardsmith.errors import RewardFault
from rewardsmith.records.arrays import Array, Transitions, history_rows
from rewardsmith.records.base import Record
from rewardsmith.records.candidates import Brief
from rewardsmith.records.plans import TrainPlan
from rewardsmith.records.policy import Policy
from rewardsmith.records.state import SearchState, ranked
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import Trainings, TrainJob, TrainResult
from rewardsmith.rewards.source import RewardSource
from rewardsmith.sandbox.program import Program
from rewardsmith.select.strategy import Independent
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import setup_faults
from rewardsmith.tasks.scoring import Ending
from rewardsmith.tasks.sim.history_env import observing
from rewardsmith.tasks.sim.start import make_vec_env
from rewardsmith.train.environments import Batch, Environments
from rewardsmith.train.episode_logger import EpisodeLogger
from rewardsmith.train.job import POINTS
from rewardsmith.train.keys import options_of
from rewardsmith.train.learners.sac import Agent, Replay, collect_step, stacked
from rewardsmith.train.schedulers.scheduler import CostEstimate, Group, JobRunner

WINDOW = 50
"""Episodes of each agent that count."""


class Thompson:
    def __init__(self, arms: Sequence[str], rng: Generator) -> None:
        self.rng, self.outcomes = rng, {arm: deque[bool](maxlen=WINDOW) for arm in arms}

    def sweep(self, arms: Sequence[str]) -> list[str]:
        """Who acts next: the winners of as many draws as there are arms, each once. The untried go first."""
        if untried := [arm for arm in arms if not self.outcomes[arm]]:
            return untried
        return list(dict.fromkeys(max(arms, key=self._draw) for _ in arms))

    def tell(self, arm: str, success: bool) -> None:
        self.outcomes[arm].append(success)

    def _draw(self, arm: str) -> float:
        successes = sum(self.outcomes[arm])
        return self.rng.beta(1 + successes, 1 + len(self.outcomes[arm]) - successes)


RELABELLED_AT_ONCE = 8192


class PopulationJob(Record):
    jobs: dict[str, TrainJob]
    """By candidate. They have the same `steps`, which all spend together."""
    elites: tuple[str, ...] = ()
    """Those that go on under their own reward, fittest first."""
    replay: str | None = None
    """The blob of the buffer that the last round left."""


def matched(rewards: Array, target: Array, centre: bool) -> tuple[float, float]:
    """The scale and then the shift that give `rewards` the deviation, and if `centre` the mean, of `target`."""
    varied = np.ptp(rewards) > 0 and np.ptp(target) > 0
    scale = float(target.std() / rewards.std()) if varied else 1.0
    return scale, float(target.mean() - scale * rewards.mean()) if centre else 0.0


def by_agent_step(steps: Batch, action_repeat: int) -> dict[str, Array]:
    """One episode's steps, as the buffer keeps them: each agent step's states, action, start and number of steps."""
    lengths = np.bincount(steps.agent_steps)
    first = np.cumsum(lengths) - lengths
    later = first[:, None] + np.minimum(np.arange(action_repeat), lengths[:, None] - 1)
    moves = steps.transitions
    states = np.concatenate([moves.state[first, None], moves.next_state[later]], axis=1)
    kept = {"states": states, "env_action": moves.action[first], "start": np.tile(moves.state[0], (len(lengths), 1))}
    kept["history"] = _history(
        kept["env_action"], lengths, first == 0, steps.endings[later[:, -1]] == Ending.TERMINATED
    )
    return {name: column.astype(np.float32) for name, column in kept.items()} | {"steps": lengths}


def _history(actions: Array, lengths: Array, begins: Array, terminated: Array) -> Array:
    """`history_rows` of consecutive agent steps. `begins` marks the first of each episode."""
    before = np.cumsum(lengths) - lengths
    prev_actions = np.where(begins[:, None], 0, np.roll(actions, 1, axis=0))
    return history_rows(prev_actions, before - before[begins][np.cumsum(begins) - 1], terminated)


_EARLIER_COLUMNS = {"seen": "obs", "reached": "next_obs", "taken": "env_action", "held": "steps"}


def from_stored(stored: Mapping[str, Array]) -> dict[str, Array]:
    """A stored buffer's columns. Formats 1 and 2 named some differently, and lacked others."""
    rows = {_EARLIER_COLUMNS.get(name, name): column for name, column in stored.items()}
    states = rows["states"]
    rows.setdefault("skipped", np.zeros(len(states), dtype=bool))
    # Without a record of where episodes end, no return may span two rows.
    rows.setdefault("ended", np.ones(len(states), dtype=bool))
    # An episode begins with any row that does not follow on from the last.
    begins = np.append(True, (states[1:, 0] != states[:-1, -1]).any(axis=1))
    if "start" not in rows:
        rows["start"] = states[begins, 0][np.cumsum(begins) - 1]
    if "history" not in rows:
        rows["history"] = _history(rows["env_action"], rows["steps"], begins, rows["terminated"]).astype(np.float32)
    return rows


def relabel(rows: Mapping[str, Array], program: Program) -> Array:
    """Each stored agent step's reward: the sum over the steps for which its action was repeated."""
    states = rows["states"].astype(np.float64)
    row, step = np.nonzero(np.arange(states.shape[1] - 1) < rows["steps"][:, None])
    moves = Transitions(states[row, step], rows["env_action"][row].astype(np.float64), states[row, step + 1])
    if program.reads_start:
        moves = replace(moves, start=rows["start"][row].astype(np.float64))
    if program.reads_history:
        first, is_last = rows["history"][row], step == rows["steps"][row] - 1
        prev_actions = np.where(step[:, None] == 0, first[:, :-2], moves.action)
        moves = replace(moves, history=history_rows(prev_actions, first[:, -2] + step, first[:, -1] * is_last))
    return np.bincount(row, program.total(moves))


@dataclass
class PopulationAgent:
    agent: Agent
    program: Program
    logger: EpisodeLogger
    fixed_map: tuple[float, float] | None = None
    """A scale and shift of its reward that hold for the whole round. Without them it standardises as it goes."""
    env_steps: int = 0
    episodes: int = 0
    marked_steps: int = 0

    @property
    def reward_map(self) -> tuple[float, float]:
        return self.fixed_map or self.agent.reward_map()

    def record(self, steps: Batch) -> None:
        """`steps` are one episode's, from its start."""
        moves = steps.transitions
        components = self.program.components(replace(moves, start=np.broadcast_to(moves.state[0], moves.state.shape)))
        self.logger.add(
            components, np.sum([*components.values()], axis=0), steps.step_score, steps.copies, steps.endings
        )

    def mark(self, pooled_steps: int) -> None:
        self.logger.mark(pooled_steps)
        self.marked_steps = self.env_steps


class Population:
    """A reward that breaks drops out, and the others carry on."""

    def __init__(self, job: PopulationJob, info: TaskInfo, store: Store, stack: ExitStack) -> None:
        self.job, self.info, self.store, self.first = job, info, store, next(iter(job.jobs.values()))
        self.options = options_of(self.first, info)
        self.members: dict[str, PopulationAgent] = {}
        self.broken: dict[str, TrainResult] = {}
        programs = {}
        for id, each in job.jobs.items():
            with self._guard(id):
                programs[id] = stack.enter_context(Program(each.reward, info, each.limits))
        # The agents share their experience from round to round, so their inputs cannot follow each reward.
        env = observing(stack.enter_context(closing(make_vec_env(info, 1))), info, info.observed)
        self.envs = Environments(
            env, self.first, self.options, RewardSource(self.first.reward, next(iter(programs.values()), None)), info
        )
        self.replay, self.recent_scores = Replay(), deque[float](maxlen=WINDOW)
        self.bandit = Thompson(list(programs), np.random.default_rng([self.first.seed, 4]))

        starts = {id: Policy(*store.get_arrays(j.start_policy)) for id, j in job.jobs.items() if j.start_policy}
        for id, program in programs.items():
            agent = plugins.load("learners", self.first.learner).agent_class(
                self.envs, job.jobs[id], self.options, starts.get(id)
            )
            self.members[id] = PopulationAgent(agent, program, EpisodeLogger(1, self.envs.scorer))
        if job.replay:
            self._take_over(from_stored(store.get_arrays(job.replay)[0]), starts)

    @contextmanager
    def _guard(self, id: str) -> Iterator[None]:
        try:
            yield
        except RewardFault as fault:
            spent = self.members.pop(id).env_steps if id in self.members else 0
            self.broken[id] = TrainResult(cause=fault.cause, line=fault.line, message=fault.message, env_steps=spent)

    @property
    def leader(self) -> str | None:
        return next((id for id in self.job.elites if id in self.members), None)

    def _labels(self, rows: Mapping[str, Array]) -> dict[str, Array]:
        """A column for every candidate. A broken reward's holds zeros."""
        count = len(rows["steps"])
        labels = {id: np.zeros(count) for id in self.job.jobs}
        for id, member in list(self.members.items()):
            with self._guard(id):
                for start in range(0, count, RELABELLED_AT_ONCE):
                    part = slice(start, start + RELABELLED_AT_ONCE)
                    labels[id][part] = relabel({name: column[part] for name, column in rows.items()}, member.program)
        return labels

    def _take_over(self, rows: Mapping[str, Array], starts: Mapping[str, Policy]) -> None:
        """Relabels the last round's buffer, and brings new rewards to the leader's scale, so its critics fit them."""
        labels = self._labels(rows)
        self.replay.add({**rows, **labels})
        leader = self.leader
        for id, member in self.members.items():
            if leader is None or id not in starts:
                member.agent.update_statistics(rows["obs"], labels[id], rows["terminated"])
                continue
            scale, shift = starts[id if id in self.job.elites else leader].about["reward_map"]
            if id not in self.job.elites:
                scale, shift = matched(labels[id], scale * labels[leader] + shift, not self.envs.can_terminate)
            member.fixed_map = scale, shift
            member.agent.inherit_critics(starts[id])

    def train(self) -> None:
        envs, passed = self.envs, 0
        while self.members and envs.env_steps < self.first.steps:
            for id in self.bandit.sweep(list(self.members)):
                if id in self.members and envs.env_steps < self.first.steps:
                    self.turn(id)
            if (due := envs.env_steps * POINTS // self.first.steps) > passed:
                passed = due
                for member in self.members.values():
                    if member.env_steps > member.marked_steps:
                        member.mark(envs.env_steps)

    def turn(self, id: str) -> None:
        """One agent plays an episode. Then every agent learns."""
        envs, actor, rollout, over = self.envs, self.members[id], [], False
        while not over and envs.env_steps < self.first.steps:
            rollout.append(collect_step(actor.agent, envs, len(self.replay)))
            [over] = rollout[-1]["ended"]
        rollout[-1]["ended"][:] = True  # The next row may be another round's.
        self.latest = steps = envs.collect()
        actor.env_steps += len(steps.step_score)
        actor.episodes += 1
        self.bandit.tell(id, self._succeeded(envs.scorer.score(steps.step_score, Ending(steps.endings[-1]))))
        with self._guard(id):
            actor.record(steps)

        rows = stacked(rollout) | by_agent_step(steps, self.options.action_repeat)
        labels = self._labels(rows)
        self.replay.add(rows | labels)
        leader = self.members[self.leader].agent if self.leader else None
        for each, member in self.members.items():
            member.agent.update_statistics(rows["obs"], labels[each], rows["terminated"])
            follows = member.fixed_map is not None and each not in self.job.elites
            member.agent.learn(self.replay, len(rollout), each, member.reward_map, leader if follows else None)

    def _succeeded(self, step_score: float) -> bool:
        """Where scores are not 0 or 1, an episode succeeds if it beats the median of everyone's latest."""
        if self.info.measure == "success" and self.info.ref.success_at != "share":
            return step_score > 0
        self.recent_scores.append(step_score)
        return step_score > median(self.recent_scores)

    def results(self) -> dict[str, TrainResult]:
        for id, member in list(self.members.items()):
            if not member.episodes:  # The budget ended before its turn. Its curves show the last shared episode.
                with self._guard(id):
                    member.record(self.latest)
                    member.mark(self.envs.env_steps)
        shared = {name: column for name, column in self.replay.contents().items() if name not in self.job.jobs}
        replay = self.store.put_arrays(shared) if self.members else None
        results = dict(self.broken)
        for id, member in self.members.items():
            policy = member.agent.policy()
            observed = {"observed": self.info.observed} if self.info.observed else {}
            results[id] = TrainResult(
                env_steps=member.env_steps,
                policy=self.store.put_arrays(
                    policy.arrays, {**policy.about, **observed, "reward_map": member.reward_map, "replay": replay}
                ),
                policy_env_steps=self.envs.env_steps,
                curves=member.logger.curves(),
                task_curve=member.logger.task_curve(),
                details={"episodes_acted": member.episodes, "elite": id in self.job.elites},
                replay=replay,
            )
        return results


def train_population(
    jobs: Mapping[str, TrainJob], elites: Sequence[str], replay: str | None, info: TaskInfo, store: Store
) -> dict[str, TrainResult]:
    with ExitStack() as stack, setup_faults(info.ref.name):
        population = Population(PopulationJob(jobs=dict(jobs), elites=tuple(elites), replay=replay), info, store, stack)
        population.train()
        return population.results()


log = logging.getLogger(__name__)


class SharedReplay:
    """An elite is a candidate with its parent's reward unchanged. The fittest of them leads."""

    @staticmethod
    def estimate(train: TrainSettings, size: int, inherits: bool) -> CostEstimate:
        return CostEstimate(1.0)

    def __init__(self, plan: TrainPlan) -> None:
        pass

    def train(
        self,
        jobs: Mapping[str, TrainJob],
        parents: Mapping[str, tuple[str, ...]],
        state: SearchState,
        runner: JobRunner,
    ) -> Trainings:
        elites = [
            id
            for member in ranked(state.members.values())
            for id, job in jobs.items()
            if parents[id][:1] == (member.id,) and job.reward.strip() == member.code.strip()
        ]
        store, policies = runner.store, [member.policy for member in state.members.values() if member.policy]
        replay = store.get_arrays(policies[-1])[1].get("replay") if policies else None
        results = runner.train_groups(
            train_population, [Group(jobs, next(iter(jobs.values())).steps, (elites, replay))]
        )
        for id, result in results.items():
            log.info("  %s: %s", id, result.message or f"acted for {result.env_steps:,} of the shared steps")
        return Trainings(jobs=dict(jobs), results={id: results[id] for id in jobs})


class Elites(Independent):
    """Three places in five go to the last round's fittest, unchanged. The other places refine the best of them."""

    def ask(self, state: SearchState, count: int, rng: Generator) -> list[Brief]:
        rated = ranked(state.members.values())
        if not rated:
            return [Brief()] * count
        latest = max(member.round for member in rated)
        population = [member for member in rated if member.round == latest]
        kept = [Brief(operator="keep", parents=(member.id,)) for member in population[: count * 3 // 5]]
        return kept + [Brief(operator="refine", parents=(population[0].id,))] * (count - len(kept))
