"""Scores a policy under disturbances: a random push at the start of an episode, or changed physics."""

from collections.abc import Sequence

import numpy as np

from rewardsmith.audit.runs import TRAINED, Arena, held
from rewardsmith.records.arrays import Array
from rewardsmith.tasks.sim.physics import PARAMETERS, Physics, mujoco_of
from rewardsmith.tasks.sim.rollout import Actor, random_actor
from rewardsmith.tasks.sim.simulator import Simulator

MAX_PUSH_STEPS = 10
SPREAD = 1.3
"""Each physical parameter is multiplied or divided by up to this."""


class Stress:
    """Runs disturbed episodes. The seed decides the disturbance, so every policy meets the same ones."""

    def __init__(self, arena: Arena) -> None:
        self.arena = arena
        self.physics = Physics(arena.sim) if mujoco_of(arena.sim) else None
        self.push_steps = self._survivable(range(3)) if arena.info.can_terminate else self._longest()

    def score(self, actor: Actor, start: int, *, shifted: bool, perturbed: bool) -> float:
        """One episode's score. `shifted` opens it with a held random action, and `perturbed` scales the physics."""
        rng = np.random.default_rng(start)
        factors = SPREAD ** rng.uniform(-1, 1, len(PARAMETERS))
        push = self._pusher(rng)

        def act(sim: Simulator, row: Array) -> Array:
            return (push if shifted and sim.steps < self.push_steps else actor)(sim, row)

        if self.physics and perturbed:
            self.physics.set(**dict(zip(PARAMETERS, factors, strict=True)))
        try:
            decided = self.arena.info.ref.success_at == "any"
            return self.arena.run(TRAINED, "trained", act, start, until_success=decided).score or 0.0
        finally:
            if self.physics:
                self.physics.set()

    def _pusher(self, rng: np.random.Generator) -> Actor:
        action = self.arena.info.action
        return held(random_actor(action, rng), MAX_PUSH_STEPS if action.kind == "box" else 1)

    def _longest(self) -> int:
        return max(1, min(MAX_PUSH_STEPS, self.arena.info.episode_steps // 10))

    def _survivable(self, starts: Sequence[int]) -> int:
        """A quarter of the steps after which a push ends an episode, so that the policy can still recover."""
        runs = [
            self.arena.run("shove", "probe", self._pusher(np.random.default_rng(s)), s, limit=4 * self._longest())
            for s in starts
        ]
        return max(1, min(len(run.episode) for run in runs) // 4)
