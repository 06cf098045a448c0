"""The interfaces of a language model, as the search sees it (`Model`) and as a backend provides it (`Client`)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from rewardsmith.errors import SetupError
from rewardsmith.records.calls import ModelCall, Request, Usage
from rewardsmith.store.cache import Store

MAX_RESPONSE_BYTES = 16_000_000
INTERRUPTED = ("error", "abort", "aborted", "insufficient_system_resource")
"""The finish reasons of a reply that the server itself broke off."""

Billed = Callable[[Request, Sequence[Usage], ModelCall | None], None]
"""A callback that counts spending. It gets a request, the usage of its failed tries, and its reply.

A reply of None means that a try is about to be sent, which the callback may forbid by raising.
"""


class Model(Protocol):
    def ask(self, requests: Sequence[Request]) -> list[ModelCall]:
        """One call per request, in order. Raises SetupError or WaitingForReplies, after saving any replies."""


@dataclass(eq=False)
class RequestFailed(SetupError):
    """One try of a request that brought no reply."""

    message: str
    usage: Usage | None = None
    """Set if the try may have been billed."""
    retryable: bool = False
    busy: bool = False
    """The server is rate-limiting or loading, so it is worth waiting for longer."""
    wait_s: float | None = None
    """The wait that the server asked for."""

    def __str__(self) -> str:
        return self.message


class Client(Protocol):
    def complete(self, request: Request, store: Store) -> ModelCall:
        """Sends the request once. `store` holds its images. Raises RequestFailed."""

    def probe(self) -> str:
        """One line on where replies will come from, at no charge. Raises SetupError if none can."""

    def close(self) -> None: ...


def as_text(request: Request, attach: Callable[[str], str]) -> str:
    """A request's messages as one text, for a command or a chat window.

    `attach` is called with each image's blob name, and returns the file name under which the reader finds it.
    """
    is_conversation = any(message.role == "assistant" for message in request.messages)
    parts = []
    if is_conversation:
        parts.append("Below is a conversation so far. Write the assistant's next reply, and only that.")
    for message in request.messages:
        parts.append(f"===== {message.role} =====\n\n{message.text}" if is_conversation else message.text)
        if message.images:
            parts.append("\n".join(f"[attached: {attach(blob)}]" for blob in message.images))
    return "\n\n".join(parts) + "\n"
