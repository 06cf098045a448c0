"""Learns gates that weigh a reward's components while a learner trains on the result, and freezes them into code
(after MIRA).
"""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.records.base import derive_seed
from rewardsmith.records.policy import Policy
from rewardsmith.records.training import Combination
from rewardsmith.tasks.scoring import Ending, Scorer
from rewardsmith.train.environments import Batch
from rewardsmith.train.learner import Snapshot

HIDDEN = 8
BIAS_PULL, WEIGHT_PULL = 0.01, 2.0
"""Towards the weights that a training began with. Without it, a factor that guides early learning is dropped as
soon as another predicts the outcome better."""
DOUBT = 10
"""Episodes. With only this many, the pull is doubled."""
ITERATIONS = 10
TURN_DOWN = 3.0
LARGEST_WEIGHT = 8.0
"""So that no logit can overflow the softmax."""


@dataclass(frozen=True)
class Gates:
    names: tuple[str, ...]
    table: Array
    """A row per factor: its bias, its `HIDDEN` weights into the hidden layer, and as many out of it."""
    mean: Array
    std: Array

    @staticmethod
    def start(names: Sequence[str], earlier: Mapping[str, Any]) -> "Gates":
        """The plain sum, except that a factor in `earlier`, which came from `rows`, keeps its weights."""

        def fresh(name: str) -> list[float]:
            inward = np.random.default_rng(derive_seed(name)).normal(0, len(names) ** -0.5, HIDDEN)
            return [0.0, 1.0, 0.0, *inward, *np.zeros(HIDDEN)]

        rows = np.array([earlier.get(name) or fresh(name) for name in names])
        return Gates(tuple(names), rows[:, 2:], rows[:, 0], rows[:, 1])

    def rows(self) -> dict[str, list[float]]:
        """By factor: its mean, its deviation and its row of `table`."""
        return dict(zip(self.names, np.column_stack([self.mean, self.std, self.table]).tolist(), strict=True))

    def __call__(self, factors: Array) -> Array:
        """(steps, factors) to their gates."""
        return _forward(self.table, (factors - self.mean) / self.std)[1]

    def fitted(self, episodes: Sequence[Array], outcomes: Array, anchor: "Gates") -> "Gates":
        """With returns that correlate better with `outcomes`. Unchanged while those are all alike."""
        from scipy.optimize import minimize

        if np.ptp(outcomes) == 0:
            return self
        factors, owners = np.concatenate(episodes), np.repeat(np.arange(len(episodes)), [len(e) for e in episodes])
        mean, std = factors.mean(axis=0), np.where(np.ptp(factors, axis=0) > 0, factors.std(axis=0), 1.0)
        known = (anchor.table, factors, (factors - mean) / std, owners, outcomes)
        bounds, options = [(-LARGEST_WEIGHT, LARGEST_WEIGHT)] * self.table.size, {"maxiter": ITERATIONS}
        # The loss is flat where one factor drowns the rest, so the descent may begin with any one turned down.
        starts = np.repeat(self.table[None], 1 + len(self.names), axis=0)
        starts[1:, :, 0] -= TURN_DOWN * (np.eye(len(self.names)) - 1 / len(self.names))
        start = min(starts.reshape(len(starts), -1).clip(*bounds[0]), key=lambda flat: loss(flat, *known)[0])
        found = minimize(loss, start, known, "L-BFGS-B", jac=True, bounds=bounds, options=options)
        return replace(self, table=found.x.reshape(self.table.shape), mean=mean, std=std)


def _forward(table: Array, standardised: Array) -> tuple[Array, Array]:
    hidden = np.tanh(standardised @ table[:, 1 : 1 + HIDDEN])
    powers = np.exp(table[:, 0] + hidden @ table[:, 1 + HIDDEN :].T)
    return hidden, powers / (powers @ np.full((len(table), 1), 1 / len(table)))


def loss(
    flat: Array, anchor: Array, factors: Array, standardised: Array, owners: Array, outcomes: Array
) -> tuple[float, Array]:
    """One minus the correlation of returns and outcomes, plus the pull towards `anchor`; and its gradient.

    That is a regression of the outcome on the return, with a free positive slope and intercept.
    """
    table = flat.reshape(anchor.shape)
    hidden, gates = _forward(table, standardised)
    weighed = gates * factors
    rewards = weighed @ np.ones(len(table))
    returns = np.bincount(owners, rewards)
    returns, target = returns - returns.mean(), outcomes - outcomes.mean()
    size = np.linalg.norm(returns) or np.inf
    returns, target = returns / size, target / np.linalg.norm(target)
    correlation = returns @ target

    at_reward = ((correlation * returns - target) / size)[owners, None]
    at_logit = at_reward * (weighed - gates * rewards[:, None] / len(table))
    at_hidden = (at_logit @ table[:, 1 + HIDDEN :]) * (1 - hidden * hidden)
    grad = np.column_stack([at_logit.sum(axis=0), standardised.T @ at_hidden, at_logit.T @ hidden])
    pull = np.array([BIAS_PULL, *[WEIGHT_PULL] * 2 * HIDDEN]) * (1 + DOUBT / len(outcomes))
    gap = table - anchor
    return float(1 - correlation + (pull * gap * gap).sum()), (grad + 2 * pull * gap).ravel()


_TEMPLATE = '''{code}


{factors} = reward


def reward(state, action, next_state):
    """The factors above, each multiplied by a gate that was learned from the task's outcomes."""
    import numpy as np

    # Each factor's mean, deviation and bias, its {hidden} weights into the hidden layer, and its {hidden} out of it.
    learned = {{
{rows}    }}
    parts = {factors}(state, action, next_state)
    total, parts = parts if isinstance(parts, tuple) else (None, parts)
    parts = dict(parts or {{"reward": total}}) if hasattr(parts, "keys") else {{"reward": parts}}
    if total is not None:
        # What the total holds beyond its named parts belongs to the last factor.
        last = list(learned)[-1]
        parts[last] = total - sum(1.0 * part for name, part in parts.items() if name != last)
    values = np.stack([parts[name] + np.zeros(len(action)) for name in learned], axis=1)
    table = np.array(list(learned.values()))
    hidden = np.tanh((values - table[:, 0]) / table[:, 1] @ table[:, 3:{split}])
    powers = np.exp(table[:, 2] + hidden @ table[:, {split}:].T)
    gates = powers / powers.mean(axis=1, keepdims=True)
    return dict(zip(learned, (gates * values).T))
'''


def gated_code(code: str, rows: Mapping[str, Sequence[float]]) -> str:
    """`rows` are those of `Gates`, in the order of the reward's components."""
    factors = "plain_factors"
    while factors in code:
        factors += "_"
    lines = ""
    for name, row in rows.items():
        numbers = "\n".join(textwrap.wrap(", ".join(f"{x:.8g}" for x in row), 100, break_on_hyphens=False))
        lines += f"        {name!r}: [\n{textwrap.indent(numbers, 12 * ' ')},\n        ],\n"
    return _TEMPLATE.format(code=code.rstrip(), factors=factors, rows=lines, hidden=HIDDEN, split=3 + HIDDEN)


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
