"""The interfaces of a language model, as the search sees it (`Model`) and as a backend provides it (`Client`).

An `Endpoint` says where its requests go, with which parameters, and which API key may go with them.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar
from urllib.parse import urlsplit

from rewardsmith.config.credentials import JUDGE_KEY, MODEL_KEY
from rewardsmith.config.model_settings import COMMAND, JudgeSettings, ModelSettings
from rewardsmith.config.settings import AUTO
from rewardsmith.errors import InputError, SetupError
from rewardsmith.records.base import digest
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


OPENAI = "https://api.openai.com/v1"
_OPENAI_HOSTS = (".api.openai.com", ".openai.azure.com")

S = TypeVar("S", bound=ModelSettings)


@dataclass(frozen=True)
class Endpoint:
    """The server or command of the model or the judge."""

    section: str
    """`model` or `judge`, for naming the setting to change."""
    name: str
    url: str
    """Empty for a command."""
    settings: ModelSettings
    key_for: str | None = None
    """The address that `OPENAI_API_KEY` was given for, or `command`. None for the environment's default server."""

    @staticmethod
    def of(settings: ModelSettings, key_for: str | None = None) -> "Endpoint":
        section = "judge" if isinstance(settings, JudgeSettings) else "model"
        if not settings.name:
            raise InputError(f"{section}.name is unset. Set it to a model's name, or to `exchange`.")
        url = "" if settings.command else settings.base_url or _default_url()
        return Endpoint(section, settings.name, url.rstrip("/"), settings, key_for)

    def parameters(self, request: Request) -> dict[str, Any]:
        """The request's optional fields. Only those that the user set are sent, since each is refused somewhere."""
        at_openai = f".{urlsplit(self.url).hostname}".endswith(_OPENAI_HOSTS)
        return self._parameters(request, "max_completion_tokens" if at_openai else "max_tokens")

    def reply_key(self, request: Request) -> str:
        """The reply's cache key. It always calls the limit `max_tokens`, so that stored replies stay findable."""
        return digest(self.name, self.settings.command or self.url, self._parameters(request, "max_tokens"), request)

    def _parameters(self, request: Request, auto: str) -> dict[str, Any]:
        settings = self.settings
        chosen = settings.options | {
            "temperature": settings.temperature,
            auto if settings.max_tokens_name == AUTO else settings.max_tokens_name: settings.max_tokens,
            "seed": request.seed if settings.send_seed else None,
        }
        return {name: value for name, value in chosen.items() if value is not None}

    @property
    def key_variable(self) -> str | None:
        """The environment variable whose key may be sent here, if any."""
        if self.section == "judge" and JUDGE_KEY in os.environ:
            return JUDGE_KEY
        if self.settings.command or self.key_for == COMMAND:
            return MODEL_KEY if self.settings.command and self.key_for == COMMAND else None
        return MODEL_KEY if _same_address(self.url, self.key_for or _default_url()) else None

    @property
    def is_default_server(self) -> bool:
        """Whether this is the server that the environment's other `OPENAI_*` variables describe."""
        return _same_address(self.url, os.environ.get("OPENAI_BASE_URL", "").strip() or OPENAI)

    def key(self) -> str:
        """The key to send, or an empty string. Raises SetupError if OpenAI itself would get none."""
        variable = self.key_variable
        key = os.environ.get(variable, "").strip() if variable else ""
        if not key and self.url == OPENAI:
            raise SetupError(
                f"{f'{variable} is unset. Set it.' if variable else self.key_advice()} Or point "
                f"{self.section}.base_url at your own server, or set {self.section}.name=exchange to trade prompts "
                "and replies as files."
            )
        if not (key.isascii() and key.isprintable()):
            raise SetupError(f"{variable} holds a character that no key has. Copy the key again.")
        return key

    def key_advice(self) -> str:
        """What to do when the server refuses the key."""
        if self.key_variable:
            return f"Set {self.key_variable} to a key that may use {self.name}."
        fix = f"Set {JUDGE_KEY} to the judge's key." if self.section == "judge" else f"Set requests.key_for={self.url}."
        return f"No key is sent to {self.url}, because {MODEL_KEY} is for {self.key_for or _default_url()}. {fix}"


def with_address(settings: S) -> S:
    """The settings with `base_url` written out, so that a search records its server and keeps to it."""
    if not settings.name or settings.by_file or settings.command or settings.base_url:
        return settings
    return settings.model_copy(update={"base_url": Endpoint.of(settings).url})


def _default_url() -> str:
    url = os.environ.get("OPENAI_BASE_URL", "").strip() or OPENAI
    try:
        ModelSettings(base_url=url)
    except ValueError:
        # Not quoted, because a password may be what is wrong with it.
        raise InputError(
            "OPENAI_BASE_URL must be a whole address without a key or a query, such as http://127.0.0.1:8080/v1. "
            "Azure's ends in /openai/v1."
        ) from None
    return url


def _same_address(first: str, second: str) -> bool:
    """The path counts too, because a gateway may serve several providers from one host."""
    return first.rstrip("/").lower() == second.rstrip("/").lower()
