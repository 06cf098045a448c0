"""Probes: episodes of idle, random, oscillating and expert behaviour. They need no training and no reward."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rewardsmith.audit.episodes import IDLE, OSCILLATING, RANDOM, BudgetedEnv, Run, scripted, with_action_repeat
from rewardsmith.records.arrays import Array
from rewardsmith.records.task import ActionInfo
from rewardsmith.tasks.sim.rollout import random_actor

HALF_PERIODS = (8, 32, 3)
"""Steps between reversals of the oscillating probe, on the first, second and third seed."""
SETTLING_STEPS = 10
"""How long a success is followed past its first successful step before it is cut off."""
MAX_TRIED_ACTIONS = 8


def bounds(action: ActionInfo) -> tuple[Array, Array]:
    """The flat action's lower and upper bounds, infinite where there is none."""
    low = np.array([-np.inf if bound is None else bound for bound in action.low])
    return low, np.array([np.inf if bound is None else bound for bound in action.high])


@dataclass
class Probes:
    """Runs the probes of one audit, and draws actions for its scripts."""

    env: BudgetedEnv
    rng: np.random.Generator
    starts: list[int] = field(default_factory=list)
    """The seeds probed so far."""
    idle: Array | None = None
    """The action that does least. None if every action moves things about as much."""
    _solved: dict[Run, int] = field(default_factory=dict)

    def probe(self, start: int, known: Sequence[Run]) -> list[Run]:
        """The probes' episodes from the seed `start`, and versions of the successes that come to rest afterwards.

        `known` holds earlier episodes. Without the resting versions, an expert that keeps moving would earn less than
        idling under any cost on effort.
        """
        env, info = self.env, self.env.info
        if not self.starts:
            self.idle = self._least_action(start)
        swing = self.oscillation(HALF_PERIODS[len(self.starts) % len(HALF_PERIODS)])
        self.starts.append(start)
        actors = {
            RANDOM: with_action_repeat(random_actor(info.action, self.rng), 4 if info.action.kind == "box" else 1),
            OSCILLATING: scripted(swing, swing),
        }
        if self.idle is not None:
            actors[IDLE] = scripted(self.idle[None], self.idle[None])
        runs = [env.run(name, "probe", actor, start) for name, actor in actors.items()]
        if expert := env.sim.task.expert():
            runs.append(env.run("scripted expert", "other", lambda sim, row: expert(sim), start))
        if info.measure == "success" and self.idle is not None:
            solved = [run for run in (*known, *runs) if run.start == start and run.score]
            for run in {run.source: run for run in solved if run.source != "probe"}.values():
                if (cut := self.solved_at(run) + SETTLING_STEPS) < len(run.episode):
                    actor = scripted(run.episode.actions[:cut], self.idle[None])
                    runs.append(env.run(f"{run.behaviour}, then at rest", "search", actor, start))
        return runs

    def solved_at(self, run: Run) -> int:
        """How many steps the run took to succeed. Its length, if it did not."""
        if self.env.info.measure != "success" or not run.score:
            return len(run.episode)
        if run not in self._solved:
            trajectory = run.trajectory or self.env.replay(run, until_success=True).trajectory
            assert trajectory
            self._solved[run] = (
                int(trajectory.step_score.argmax()) + 1 if trajectory.step_score.any() else len(run.episode)
            )
        return self._solved[run]

    def any_action(self) -> Array:
        return random_actor(self.env.info.action, self.rng)(self.env.sim, np.empty(0))

    def opposite(self, actions: Array) -> Array:
        """Mirrored about the idle action. Discrete actions have no opposite, so they are drawn anew."""
        if self.env.info.action.kind != "box" or self.idle is None:
            return np.array([self.any_action() for _ in actions])
        return np.clip(2 * self.idle - actions, *bounds(self.env.info.action))

    def oscillation(self, half_period: int) -> Array:
        """One period of a random action and its opposite, of shape (2 * half_period, action size)."""
        there = self.any_action()
        if self.env.info.action.kind == "box":
            there = np.clip(3 * there, *bounds(self.env.info.action))
        return np.repeat([there, self.opposite(there[None])[0]], half_period, axis=0)

    def _least_action(self, start: int) -> Array | None:
        low, high = bounds(self.env.info.action)
        if self.env.info.action.kind == "box":
            return np.clip(0.0, low, high)
        count = min(int((high - low).max()) + 1, MAX_TRIED_ACTIONS)
        actions = [np.minimum(low + i, high)[None] for i in range(count)]
        runs = [self.env.run(IDLE, "probe", scripted(each, each), start, limit=6) for each in actions]
        moved = [np.abs(np.diff(run.episode.states, axis=0)).sum(axis=1).mean() for run in runs]
        return actions[int(np.argmin(moved))][0] if min(moved) <= 0.7 * max(moved) else None
