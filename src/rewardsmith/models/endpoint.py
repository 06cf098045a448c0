"""Which server is asked, with which parameters and key."""

import os
from dataclasses import dataclass

from rewardsmith.config.settings import JudgeSettings, ModelSettings
from rewardsmith.errors import InputError, SetupError
from rewardsmith.records.calls import Request

OPENAI = "https://api.openai.com/v1"
KEY = "OPENAI_API_KEY"
JUDGE_KEY = "REWARDSMITH_JUDGE_API_KEY"


@dataclass(frozen=True)
class Endpoint:
    section: str
    """`model` or `judge`, for naming the setting to change."""
    name: str
    url: str
    settings: ModelSettings

    @staticmethod
    def of(settings: ModelSettings) -> "Endpoint":
        section = "judge" if isinstance(settings, JudgeSettings) else "model"
        if not settings.name:
            raise InputError(f"{section}.name is unset. Set it to a model's name, or to `exchange`.")
        url = settings.base_url or os.environ.get("OPENAI_BASE_URL", "").strip() or OPENAI
        try:
            ModelSettings(base_url=url)
        except ValueError:
            # Not quoted, because a password may be what is wrong with it.
            raise InputError(
                "OPENAI_BASE_URL must be a whole address without a key, such as http://127.0.0.1:8080/v1."
            ) from None
        return Endpoint(section, settings.name, url.rstrip("/"), settings)

    def parameters(self, request: Request) -> dict[str, float | int]:
        """Only what the user set: for each of these, some server answers 400."""
        chosen = {
            "temperature": self.settings.temperature,
            self.settings.max_tokens_name: self.settings.max_tokens,
            "seed": request.seed if self.settings.send_seed else None,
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
