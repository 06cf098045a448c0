"""Fills the prompt files. What users and models wrote goes in as values, never as template text."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rewardsmith.records.calls import Message

_LOADER = PackageLoader("rewardsmith.generate", "prompts")
_TEMPLATES = Environment(loader=_LOADER, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def fill(name: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{name}.md").render(values).strip()


def conversation(rules: str, *turns: str) -> tuple[Message, ...]:
    """The user speaks first."""
    spoken = (Message(role="assistant" if i % 2 else "user", text=text) for i, text in enumerate(turns))
    return (Message(role="system", text=rules), *spoken)


def without_thinking(reply: str) -> str:
    return reply.rpartition("</think>")[2].strip()
