"""What the rest of the loop needs of a language model."""

from collections.abc import Sequence
from typing import Protocol

from rewardsmith.records.calls import ModelCall, Request


class Model(Protocol):
    def ask(self, requests: Sequence[Request]) -> list[ModelCall]:
        """One call per request, in order. Raises SetupError or WaitingForReplies, having saved what came."""
