"""Finds spending caps that could not be enforced with the other settings."""

from collections.abc import Iterator

from rewardsmith.config.settings import Settings

LOWEST_PRICE = 0.005
"""Dollars per million tokens. No provider charges less, so a lower price was given per token or per thousand."""


def unenforceable_caps(s: Settings) -> Iterator[tuple[bool, str]]:
    """Whether each fault applies, with its message."""
    caps = s.caps
    for section, model, used in (("model", s.model, s.reads_prompts), ("judge", s.judge, s.judged)):
        if not (used and model.name) or model.by_file:
            continue
        for cap in ("tokens", "usd"):
            yield (
                getattr(caps, cap) is not None and model.max_tokens is None,
                f"caps.{cap} cannot hold while a reply may have any length. Set {section}.max_tokens.",
            )
        for price in (f"{section}_prompt_price", f"{section}_reply_price"):
            yield (
                caps.usd is not None and getattr(caps, price) is None,
                f"caps.usd needs the prices of {model.name}. Set caps.{price}, in dollars per million tokens.",
            )
    for name, price in caps.model_dump(exclude_none=True).items():
        if name.endswith("_price"):
            yield (
                0 < price < LOWEST_PRICE,
                f"caps.{name} is in dollars per million tokens, and {price:g} is too low for that. If it is per "
                f"token, write {price * 1e6:g}; if per thousand, {price * 1e3:g}. For a free model, write 0.",
            )
