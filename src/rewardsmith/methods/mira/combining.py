"""Learns how to weigh a reward's factors while a learner trains on the result (after MIRA)."""

from typing import Any

import numpy as np

from rewardsmith.methods.mira.gates import Gates, gated_code
from rewardsmith.records.arrays import Array
from rewardsmith.records.combination import Combination
from rewardsmith.records.policy import Policy
from rewardsmith.tasks.scoring import Ending, Scorer
from rewardsmith.train.environments import Batch
from rewardsmith.train.learner import Snapshot

KEPT_STEPS = 65_536
"""Past this, every other stored episode is forgotten."""
LEAST_EPISODES = 8
GROWTH = 0.15
"""The gates are fitted again when the stored steps have grown by this share."""


class LearnedCombination:
    """A `Weighting` whose gates are fitted so that the episodes' returns agree with their scores."""

    def __init__(self, num_envs: int, scorer: Scorer, start: Policy | None) -> None:
        self.scorer = scorer
        self.inherited = dict(start.about.get("gates", ())) if start else {}
        self.gates: Gates | None = None
        # Episodes have a row per step: the factors, then the step's score.
        self.running: list[list[Array]] = [[] for _ in range(num_envs)]
        self.episodes: list[Array] = []
        self.outcomes: list[float] = []
        """Each stored episode's score, which is all that the gates learn from."""
        self.unfitted_steps = 0

    def weighted(self, components: dict[str, Array], batch: Batch) -> dict[str, Array]:
        gates = self.gates or Gates.start(list(components), self.inherited)
        factors = np.column_stack([components[name] for name in gates.names])
        self._store(np.column_stack([factors, batch.step_score]), batch.copies, batch.endings)
        stored = sum(map(len, self.episodes))
        if len(self.episodes) >= LEAST_EPISODES and self.unfitted_steps >= GROWTH * stored:
            anchor = Gates.start(gates.names, self.inherited)
            gates = gates.fitted([episode[:, :-1] for episode in self.episodes], np.array(self.outcomes), anchor)
            self.unfitted_steps = 0
        if stored > KEPT_STEPS and len(self.episodes) >= 2 * LEAST_EPISODES:
            self.episodes, self.outcomes = self.episodes[::2], self.outcomes[::2]
        self.gates = gates
        return dict(zip(gates.names, (gates(factors) * factors).T, strict=True))

    def _store(self, table: Array, copies: Array, endings: Array) -> None:
        for i, running in enumerate(self.running):
            own = endings[copies == i]
            *ends, rest = np.split(table[copies == i], np.flatnonzero(own) + 1)
            for end, ending in zip(ends, own[own != 0], strict=True):
                self.episodes.append(np.concatenate([*running, end]))
                self.outcomes.append(self.scorer.score(self.episodes[-1][:, -1], Ending(ending)))
                self.unfitted_steps += len(self.episodes[-1])
                running.clear()
            running.append(rest)

    def about(self) -> dict[str, Any]:
        if self.gates is None:
            return {}
        return {"gates": list(self.gates.rows().items()), "combination": self._figures(self.gates)}

    def result(self, code: str, policy: Policy) -> dict[str, Any]:
        frozen = gated_code(code, dict(policy.about["gates"]))
        return {"combination": Combination(code=frozen, **policy.about["combination"])}

    def _figures(self, gates: Gates) -> dict[str, Any]:
        factors = np.concatenate([*self.episodes, *(part for parts in self.running for part in parts)])[:, :-1]
        multipliers = gates(factors)

        def named(values: Array) -> dict[str, float]:
            return dict(zip(gates.names, values.tolist(), strict=True))

        def influence(parts: Array) -> dict[str, float]:
            spread = parts.std(axis=0) * (np.ptp(factors, axis=0) > 0)
            return named(spread / (spread.sum() or 1.0))

        returns = np.array([(gates(episode[:, :-1]) * episode[:, :-1]).sum() for episode in self.episodes])
        agreement = None
        if len(returns) >= LEAST_EPISODES and np.ptp(outcomes := np.array(self.outcomes)) > 0:
            agreement = float(np.corrcoef(returns, outcomes)[0, 1]) if returns.std() > 0 else 0.0
        return {
            "gates": named(multipliers.mean(axis=0)),
            "influence": influence(multipliers * factors),
            "plain_influence": influence(factors),
            "agreement": agreement,
        }

    def snapshot(self) -> Snapshot:
        assert self.gates
        return {"gates": self.gates.rows(), "kept": [self.running, self.episodes, self.outcomes, self.unfitted_steps]}

    def restore(self, state: Snapshot) -> None:
        self.gates = Gates.start(list(state["gates"]), state["gates"])
        self.running, self.episodes, self.outcomes, self.unfitted_steps = state["kept"]
