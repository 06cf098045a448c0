"""Records of requests to a language model, and of its replies."""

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
