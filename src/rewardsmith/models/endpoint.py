"""Which server or command is asked, with which parameters and key."""

import os
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from rewardsmith.config.model_settings import JudgeSettings, ModelSettings
from rewardsmith.config.settings import AUTO
from rewardsmith.errors import InputError, SetupError
from rewardsmith.records.base import digest
from rewardsmith.records.calls import Request

OPENAI = "https://api.openai.com/v1"
KEY = "OPENAI_API_KEY"
JUDGE_KEY = "REWARDSMITH_JUDGE_API_KEY"
_OPENAI_HOSTS = (".api.openai.com", ".openai.azure.com")

S = TypeVar("S", bound=ModelSettings)


@dataclass(frozen=True)
class Endpoint:
    section: str
    """`model` or `judge`, for naming the setting to change."""
    name: str
    url: str
    """Empty for a command."""
    settings: ModelSettings

    @staticmethod
    def of(settings: ModelSettings) -> "Endpoint":
        section = "judge" if isinstance(settings, JudgeSettings) else "model"
        if not settings.name:
            raise InputError(f"{section}.name is unset. Set it to a model's name, or to `exchange`.")
        if settings.command:
            return Endpoint(section, settings.name, "", settings)
        url = settings.base_url or os.environ.get("OPENAI_BASE_URL", "").strip() or OPENAI
        try:
            ModelSettings(base_url=url)
        except ValueError:
            # Not quoted, because a password may be what is wrong with it.
            raise InputError(
                "OPENAI_BASE_URL must be a whole address without a key or a query, such as http://127.0.0.1:8080/v1. "
                "Azure's ends in /openai/v1."
            ) from None
        return Endpoint(section, settings.name, url.rstrip("/"), settings)

    def parameters(self, request: Request) -> dict[str, Any]:
        """Only what the user set: for each of these, some server answers 400."""
        at_openai = f".{urlsplit(self.url).hostname}".endswith(_OPENAI_HOSTS)
        return self._parameters(request, "max_completion_tokens" if at_openai else "max_tokens")

    def reply_key(self, request: Request) -> str:
        """Replies are filed under it for good, so it must not follow the name that `auto` gives the limit."""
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
    def key_variable(self) -> str:
        return JUDGE_KEY if self.section == "judge" and JUDGE_KEY in os.environ else KEY

    def key(self) -> str:
        """Empty if there is none, which only OpenAI itself is known to refuse."""
        key = os.environ.get(self.key_variable, "").strip()
        if not key and self.url == OPENAI:
            raise SetupError(
                f"{self.key_variable} is unset. Set it, or point {self.section}.base_url at your own server, "
                f"or set {self.section}.name=exchange to trade prompts and replies as files."
            )
        if not (key.isascii() and key.isprintable()):
            raise SetupError(f"{self.key_variable} holds a character that no key has. Copy the key again.")
        return key


def with_address(settings: S) -> S:
    """With `base_url` written out, so that a search records its server and keeps to it."""
    if not settings.name or settings.by_file or settings.command or settings.base_url:
        return settings
    return settings.model_copy(update={"base_url": Endpoint.of(settings).url})
