"""Builds prompts from the templates in `prompts/`. Text from users and models is only ever a value in them."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rewardsmith.records.calls import Message

_LOADER = PackageLoader("rewardsmith.generate", "prompts")
_TEMPLATES = Environment(loader=_LOADER, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def fill(name: str, **values: Any) -> str:
    """The text of `prompts/<name>.md`, rendered with these values."""
    return _TEMPLATES.get_template(f"{name}.md").render(values).strip()


def conversation(rules: str, *turns: str) -> tuple[Message, ...]:
    """A system message, then alternating turns of the user and the assistant. The user speaks first."""
    spoken = (Message(role="assistant" if i % 2 else "user", text=text) for i, text in enumerate(turns))
    return (Message(role="system", text=rules), *spoken)


def without_thinking(reply: str) -> str:
    """The reply without the `<think>` block that reasoning models open with."""
    return reply.rpartition("</think>")[2].strip()
