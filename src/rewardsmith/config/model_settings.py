"""The settings of the language model, the judge, requests to them, and spending caps."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, field_validator, model_validator

from rewardsmith.config.section import Section

HUMAN = "human"
EXCHANGE = "exchange"
COMMAND = "command"
LOWEST_PRICE = 0.005
"""Dollars per million tokens. No provider charges less, so a lower price was given per token or per thousand."""
_OWN_SETTINGS = {
    "model": "name",
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "temperature": "temperature",
    "seed": "send_seed",
}


def _words(command: Any) -> list[str]:
    """As a shell would split it, without anything else that a shell does."""
    words = list(map(str, command)) if isinstance(command, list | tuple) else shlex.split(str(command))
    if not (words and words[0]) or "\0" in "".join(words):
        raise ValueError("name a program, as in `python my_model.py`")
    return words


def _checked_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("give a whole address, such as http://127.0.0.1:8080/v1")
    if parts.query.lower().startswith("api-version="):
        raise ValueError("give Azure's address that ends in /openai/v1, which needs no api-version")
    if parts.username or parts.password or parts.query:
        raise ValueError("the address is stored with the search, so put keys in OPENAI_API_KEY")
    return url


class ModelSettings(Section):
    """The language model that writes rewards."""

    name: str | None = None
    """The model's name on the server, or `exchange` to pass prompts and replies as files."""
    command: str | None = None
    """A program to use instead of a server. It reads the prompt from stdin and prints the reply."""
    base_url: str | None = None
    """An OpenAI-compatible server. Unset: `OPENAI_BASE_URL`, else OpenAI."""
    temperature: float | None = Field(None, ge=0, le=2)
    """The sampling temperature. Unset: the server's default."""
    max_tokens: int | None = Field(None, ge=1)
    """The longest reply allowed. Unset: the server's default."""
    max_tokens_name: Literal["auto", "max_tokens", "max_completion_tokens"] = "auto"
    """The server's name for that limit. `auto` uses `max_completion_tokens` for OpenAI and Azure."""
    send_seed: bool = False
    """Send a seed with each request. Some servers refuse it."""
    options: dict[str, JsonValue] = {}
    """Extra fields for each request, such as `reasoning_effort`."""
    ask_again: int = Field(0, ge=0, le=100)
    """How many times to request a saved reply again if it was cut off."""

    @model_validator(mode="before")
    @classmethod
    def _named_after_its_command(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("command") and not given.get("name"):
            with suppress(ValueError):  # The field's own check says what is wrong.
                return given | {"name": " ".join(PurePath(word).name for word in _words(given["command"]))[:80]}
        return given

    @field_validator("command", mode="before")
    @classmethod
    def _one_line(cls, command: Any) -> str | None:
        return None if command is None else shlex.join(_words(command))

    @field_validator("options")
    @classmethod
    def _further_fields(cls, options: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name in options:
            if name in _OWN_SETTINGS:
                raise ValueError(f"that has a setting of its own, `{_OWN_SETTINGS[name]}`")
            if name in ("messages", "n", "best_of", "stream"):
                raise ValueError(f"each request asks for one whole reply, so leave `{name}` out")
        return options

    @field_validator("base_url")
    @classmethod
    def _plain_address(cls, url: str | None) -> str | None:
        return url if url is None else _checked_address(url)

    @property
    def by_file(self) -> bool:
        return (self.name or "").lower() in (EXCHANGE, HUMAN)


class JudgeSettings(ModelSettings):
    """The model or person that rates policies from their frames."""

    name: str | None = None
    """A vision-language model's name on the server, `exchange`, or `human` to judge for yourself."""
    rollouts: int = Field(2, ge=1, le=20)
    """How many episodes of each policy are rated on subtasks."""
    frames: int = Field(8, ge=2, le=200)
    """Frames shown per episode."""
    frame_px: int = Field(256, ge=32, le=1024)
    """A frame's longer side, in pixels."""
    states: bool = False
    """Also show the fields' values, except those that reveal the score."""
    components: bool = False
    """Also show the reward's components when subtasks are rated."""
    scale: Literal["three_point", "continuous"] = "three_point"
    """Rate subtasks as 0, 0.5 or 1, or anywhere from 0 to 1."""
    repeats: int = Field(1, ge=1, le=10)
    """How often each subtask question is asked. The answers are averaged."""

    @property
    def is_person(self) -> bool:
        return (self.name or "").lower() == HUMAN


class RequestSettings(Section):
    """How requests to the model and the judge are sent. These do not affect results."""

    parallel: int = Field(8, ge=1, le=256)
    """How many requests run at once."""
    timeout_s: float = Field(600, gt=0)
    """How long to wait for one reply."""
    retries: int | None = Field(None, ge=0, le=100)
    """How often to retry a failed request. Unset: 4 times, or 7 if the server is busy."""
    key_for: str | None = None
    """The only address that receives `OPENAI_API_KEY`, or `command`. Unset: the model's address."""
    folder: str = "exchange"
    """Where `exchange` and `human` put their questions, relative to the project's root."""

    @field_validator("key_for")
    @classmethod
    def _address_or_command(cls, target: str | None) -> str | None:
        if target is None:
            return None
        return COMMAND if target.lower() == COMMAND else _checked_address(target)


class CapSettings(Section):
    """Spending limits. The search stops before any work that could exceed one."""

    model_calls: int | None = Field(None, ge=1)
    """Calls to the model and the judge."""
    tokens: int | None = Field(None, ge=1)
    """Prompt and reply tokens. Needs `model.max_tokens`."""
    usd: float | None = Field(None, gt=0)
    """Dollars, at the prices below. Needs `model.max_tokens`."""
    env_steps: int | None = Field(None, ge=1)
    """Simulator steps spent during candidates' trainings. Episodes afterwards, confirmation and the audit are extra."""
    model_prompt_price: float | None = Field(None, ge=0)
    """Dollars per million prompt tokens."""
    model_reply_price: float | None = Field(None, ge=0)
    """Dollars per million reply tokens."""
    judge_prompt_price: float | None = Field(None, ge=0)
    """The same for the judge."""
    judge_reply_price: float | None = Field(None, ge=0)
    """The same for the judge."""

    def clashes(self, models: Mapping[str, ModelSettings]) -> Iterator[str]:
        """Why these caps could not be kept. `models` holds those in use, by their section: `model` or `judge`."""
        for section, model in models.items():
            if not model.name or model.by_file:
                continue
            for cap in ("tokens", "usd"):
                if getattr(self, cap) is not None and model.max_tokens is None:
                    yield f"caps.{cap} cannot hold while a reply may have any length. Set {section}.max_tokens."
            for name in (f"{section}_prompt_price", f"{section}_reply_price"):
                if self.usd is not None and getattr(self, name) is None:
                    yield f"caps.usd needs the prices of {model.name}. Set caps.{name}, in dollars per million tokens."
        for name, price in self.model_dump(exclude_none=True).items():
            if name.endswith("_price") and 0 < price < LOWEST_PRICE:
                yield (
                    f"caps.{name} is in dollars per million tokens, and {price:g} is too low for that. If it is per "
                    f"token, write {price * 1e6:g}; if per thousand, {price * 1e3:g}. For a free model, write 0."
                )
