"""The records of model requests and replies, and of what a search has spent against its caps."""

from collections.abc import Iterable
from typing import Literal

from pydantic import JsonValue

from rewardsmith.records.base import Record, Stored


class Message(Record):
    role: Literal["system", "user", "assistant"]
    text: str
    images: tuple[str, ...] = ()
    """Names of JPEG blobs, shown after the text."""


class Request(Record):
    purpose: str
    """Such as `propose`, `repair`, `summarise` or `judge`."""
    messages: tuple[Message, ...]
    seed: int
    """Derived from the search's seed and the sample's index, so equal prompts get separate replies."""

    @property
    def characters(self) -> int:
        return sum(len(message.text) for message in self.messages)


class ModelCall(Stored):
    request: Request
    model: str
    """The name that the server gave back."""
    parameters: dict[str, JsonValue] = {}
    """Everything sent besides the model's name and the messages."""
    reply: str
    finish_reason: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    """None where the server did not say."""
    key: str = ""
    """Where the cache files it, so that a search's records can put it back."""

    @property
    def tokens(self) -> int:
        return (self.prompt_tokens or 0) + (self.completion_tokens or 0)


def images_in(calls: Iterable[ModelCall]) -> list[str | None]:
    return [image for call in calls for message in call.request.messages for image in message.images]


class Usage(Record):
    """What one try was billed, thinking included. None where the server did not say."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None

    @staticmethod
    def of(call: ModelCall) -> "Usage":
        return Usage(prompt_tokens=call.prompt_tokens, completion_tokens=call.completion_tokens)


class Charge(Record):
    """One model call. A count that the server left out is replaced by its upper bound."""

    judge: bool
    prompt_tokens: int = 0
    reply_tokens: int = 0
    excess: tuple[int, int] = (0, 0)
    """By how much the prompt's and the reply's tokens passed their upper bounds."""
    lost: bool = False
    """It stands for tries that brought no reply. They cost tokens, but are no further call."""


class Spending(Stored):
    """What one stage added, by the digest of each request and training, so that none counts twice."""

    calls: dict[str, Charge] = {}
    env_steps: dict[str, int] = {}


class Spent(Record):
    """A whole search's spending, under the names of the caps."""

    model_calls: int = 0
    tokens: int = 0
    usd: float = 0.0
    env_steps: int = 0


class Stopped(Stored):
    """Stands for the output of the stage that a cap stopped, and of those after it."""

    stopped_by: str
    """The cap's name."""
    round: int
    spent: Spent
    """With the unfinished round."""
    message: str
