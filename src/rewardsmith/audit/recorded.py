"""Episodes of trained policies that were stored before the audit began."""

from rewardsmith.audit.runs import Run
from rewardsmith.records.audit import Source
from rewardsmith.records.base import Record
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.store.cache import Store


class Recorded(Record):
    """One policy's stored episodes and their scores. `episodes` and `policy` name files in the store."""

    behaviour: str
    source: Source
    episodes: str
    scores: tuple[float, ...] | None
    policy: str | None = None

    @staticmethod
    def of(behaviour: str, source: Source, rollouts: Rollouts, policy: str | None = None) -> "Recorded":
        scores = rollouts.benchmark.scores if rollouts.benchmark else None
        return Recorded(behaviour=behaviour, source=source, episodes=rollouts.episodes, scores=scores, policy=policy)

    def runs(self, store: Store) -> list[Run]:
        """Loads the episodes."""
        return [
            Run(self.behaviour, self.source, episode, self.scores[i] if self.scores else None)
            for i, episode in enumerate(store.get_episodes(self.episodes))
        ]
