"""What the rest of the loop needs of a language model."""

from collections.abc import Callable, Sequence
from typing import Protocol

from rewardsmith.errors import SetupError
from rewardsmith.records.calls import ModelCall, Request
from rewardsmith.records.caps import Usage
from rewardsmith.store.cache import Store

MAX_RESPONSE_BYTES = 16_000_000
INTERRUPTED = ("error", "abort", "aborted", "insufficient_system_resource")
"""The finish reasons of a reply that the server itself broke off."""

Billed = Callable[[Request, Sequence[Usage], ModelCall | None], None]
"""Is told a request's tries that brought no reply, and then its reply. Without one, a try is about to be sent,
which it may forbid by raising."""


class Model(Protocol):
    def ask(self, requests: Sequence[Request]) -> list[ModelCall]:
        """One call per request, in order. Raises SetupError or WaitingForReplies, having saved what came."""


class Failed(SetupError):
    """A try that brought no reply. `usage` is set if it may have been billed, and `passing` if another may work."""

    def __init__(
        self, message: str, *, usage: Usage | None = None, passing: bool = False, wait_s: float | None = None
    ) -> None:
        super().__init__(message)
        self.usage, self.passing, self.wait_s = usage, passing, wait_s


class Client(Protocol):
    def complete(self, request: Request, store: Store) -> ModelCall:
        """One try. Raises Failed."""

    def probe(self) -> str:
        """One line on where replies will come from, at no charge. Raises SetupError if none can."""

    def close(self) -> None: ...
