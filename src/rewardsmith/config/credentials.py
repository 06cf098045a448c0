"""Keeps API keys out of everything that a search stores: settings that hold one are refused, and text is masked."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

MODEL_KEY = "OPENAI_API_KEY"
JUDGE_KEY = "REWARDSMITH_JUDGE_API_KEY"
MASK = "[key]"

_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)_?\d*$", re.IGNORECASE)
_PROVIDER_KEY = re.compile(
    r"(?<![\w/.-])(?:(?:sk-|gsk_|hf_|xai-|nvapi-|pplx-)(?=[\w-]*\d)[\w-]{20,}|AIza[\w-]{30,})",
    re.ASCII,
)
# Not every name that ends in `key` or `token`: `prompt_cache_key` and `--stop-token` are no secrets.
_SECRET_NAME = (
    r"(?:[\w-]{0,40}(?:(?:api|access|secret|subscription)[_-]?key|(?:api|access|auth|bearer|hf)[_-]?token"
    r"|secret|password|authorization)|key|token|(?-i:[A-Z][A-Z_]{0,40}_(?:KEY|TOKEN)))"
)
_SECRET_IN_COMMAND = re.compile(
    rf"(?:(?<![\w-])--?{_SECRET_NAME}[ =]|(?<![\w-]){_SECRET_NAME}[\"']?[:=]|\bbearer )[\s\"']*(?![$@])[^\s\"']{{6,}}"
    r"|://[^/\s:@]+:[^/\s@]+@",
    re.IGNORECASE,
)


def mask_keys(text: str) -> str:
    """`text` with `[key]` in place of each secret of the environment, and of anything shaped like a provider's key."""
    for secret in sorted(_environment_secrets(), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return _PROVIDER_KEY.sub(MASK, text)


def holds_key(setting: str, value: Any) -> bool:
    """Whether the value of the dotted `setting` contains a key or a password.

    >>> holds_key("model.command", "python ask.py --api-key 0123456789")
    True
    >>> holds_key("model.options.prompt_cache_key", "my-search")
    False
    """
    text = " ".join(_words(value))
    if mask_keys(text) != text:
        return True
    section, _, name = setting.partition(".")
    if section not in ("model", "judge") or not name.startswith(("command", "options")):
        return False
    return bool(_SECRET_IN_COMMAND.search(f"{name.rpartition('.')[2]}: {text}"))


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield f"{name}:"
            yield from _words(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _words(item)
    else:
        yield str(value)


def _environment_secrets() -> Iterator[str]:
    """Leaves out file paths, and the placeholders that local servers are given, such as `EMPTY` or `anything`."""
    for name, value in os.environ.items():
        value = value.strip()
        is_placeholder = len(value) < 8 or (value.isalpha() and len(value) < 16)
        if _SECRET_VARIABLE.search(name) and not is_placeholder and not os.path.exists(value):  # noqa: PTH110
            yield value
