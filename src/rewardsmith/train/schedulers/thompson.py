"""Thompson sampling of which agent acts."""

from collections import deque
from collections.abc import Sequence

from numpy.random import Generator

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
