"""Learns how to weigh a reward's factors while another learner trains on the result (after MIRA)."""

from typing import Any

import numpy as np

from rewardsmith.methods.mira.gates import Gates, gated_code
from rewardsmith.records.arrays import Array
from rewardsmith.records.combination import Combination
from rewardsmith.records.policy import Policy
from rewardsmith.tasks.scoring import Ending
from rewardsmith.train.environments import Environments
from rewardsmith.train.learner import Learner, Resumable, Snapshot

KEPT_STEPS = 65_536
"""Past this, every other stored episode is forgotten."""
LEAST_EPISODES = 8
GROWTH = 0.15
"""The gates are fitted again when the stored steps have grown by this share."""


class Combining:
    """A learner around another. The gates travel in the policy file, so a warm start keeps them too."""

    def __init__(self, learner: Learner, environments: Environments, start: Policy | None) -> None:
        self.learner, self.scorer = learner, environments.scorer
        self.inherited = dict(start.about.get("gates", ())) if start else {}
        self.gates: Gates | None = None
        # Episodes have a row per step: the factors, then the step's score.
        self.running: list[list[Array]] = [[] for _ in environments.sims]
        self.episodes: list[Array] = []
        self.outcomes: list[float] = []
        """Each stored episode's score, which is all that the gates learn from."""
        self.unfitted_steps = 0
        environments.combine = self.combine
        if isinstance(learner, Resumable):
            self.snapshot, self.restore = self._snapshot, self._restore

    def advance(self) -> None:
        self.learner.advance()

    def combine(
        self, components: dict[str, Array], step_score: Array, owners: Array, endings: Array
    ) -> dict[str, Array]:
        gates = self.gates or Gates.start(list(components), self.inherited)
        factors = np.column_stack([components[name] for name in gates.names])
        self._store(np.column_stack([factors, step_score]), owners, endings)
        stored = sum(map(len, self.episodes))
        if len(self.episodes) >= LEAST_EPISODES and self.unfitted_steps >= GROWTH * stored:
            anchor = Gates.start(gates.names, self.inherited)
            gates = gates.fitted([episode[:, :-1] for episode in self.episodes], np.array(self.outcomes), anchor)
            self.unfitted_steps = 0
        if stored > KEPT_STEPS and len(self.episodes) >= 2 * LEAST_EPISODES:
            self.episodes, self.outcomes = self.episodes[::2], self.outcomes[::2]
        self.gates = gates
        return dict(zip(gates.names, (gates(factors) * factors).T, strict=True))

    def _store(self, table: Array, owners: Array, endings: Array) -> None:
        for i, running in enumerate(self.running):
            own = endings[owners == i]
            *ends, rest = np.split(table[owners == i], np.flatnonzero(own) + 1)
            for end, ending in zip(ends, own[own != 0], strict=True):
                self.episodes.append(np.concatenate([*running, end]))
                self.outcomes.append(self.scorer.score(self.episodes[-1][:, -1], Ending(ending)))
                self.unfitted_steps += len(self.episodes[-1])
                running.clear()
            running.append(rest)

    def policy(self) -> Policy:
        policy = self.learner.policy()
        if self.gates is None:
            return policy
        about = {"gates": list(self.gates.rows().items()), "combination": self._figures(self.gates)}
        return Policy(policy.arrays, {**policy.about, **about})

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

    def _snapshot(self) -> Snapshot:
        assert isinstance(self.learner, Resumable) and self.gates
        kept = [self.running, self.episodes, self.outcomes, self.unfitted_steps]
        return {"learner": self.learner.snapshot(), "gates": self.gates.rows(), "kept": kept}

    def _restore(self, state: Snapshot) -> None:
        assert isinstance(self.learner, Resumable)
        self.learner.restore(state["learner"])
        self.gates = Gates.start(list(state["gates"]), state["gates"])
        self.running, self.episodes, self.outcomes, self.unfitted_steps = state["kept"]


def combination_of(code: str, policy: Policy) -> Combination:
    """The combination as it stood when `policy` was taken."""
    return Combination(code=gated_code(code, dict(policy.about["gates"])), **policy.about["combination"])
