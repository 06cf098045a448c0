"""Records of human rating: the questions that a search asks about episodes, and the raters' answers."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import Field, model_validator

from rewardsmith.records.base import Record, Stored, digest

LONGEST_COMMENT = 2000
LONGEST_NAME = 60


class Clip(Record):
    """One recorded episode. It says nothing of the reward behind it."""

    episodes: str
    """A blob's name."""
    index: int = 0

    @property
    def key(self) -> str:
        return digest(self)


class Question(Stored):
    """What a request to a human judge is about, so that the rating page can ask it with video."""

    kind: Literal["score", "compare", "review"]
    clips: tuple[Clip, ...]
    """For `compare`, A and then B."""
    task: str
    """The fingerprint of the search that waits."""
    seed: int


class Rating(Stored):
    """One rater on one clip, or on a pair."""

    rater: str = Field(min_length=1, max_length=LONGEST_NAME)
    clips: tuple[Clip, ...] = Field(min_length=1, max_length=2)
    """As shown, from left to right."""
    completion: int | None = Field(None, ge=1, le=5)
    naturalness: int | None = Field(None, ge=1, le=5)
    preference: Literal["left", "tie", "right"] | None = None
    confidence: int = Field(ge=1, le=3)
    comment: str = Field("", max_length=LONGEST_COMMENT)
    shown: tuple[str | None, ...] = ()
    """Each clip's `episode_id`, which identifies it whatever file holds it."""

    @model_validator(mode="after")
    def _whole(self) -> Self:
        single = len(self.clips) == 1
        given = [answer is not None for answer in (self.completion, self.naturalness, self.preference)]
        if given != [single, single, not single]:
            raise ValueError("a clip needs completion and naturalness, and a pair needs a preference")
        return self

    @property
    def subject(self) -> str:
        return subject(self.shown)

    def share_of(self, episode: str | None) -> float:
        """For a pair: 1 if this episode was preferred, 0 if the other was, and 0.5 for a tie."""
        left = {"left": 1.0, "tie": 0.5, "right": 0.0}[str(self.preference)]
        return left if episode == self.shown[0] else 1 - left


def subject(episodes: Iterable[str | None]) -> str:
    """An id for one episode, or for a pair whichever way round it is shown."""
    return digest(sorted(map(str, episodes)))
