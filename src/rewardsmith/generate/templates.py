"""Fills the prompt files. What users and models wrote goes in as values, never as template text."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


@cache
def _environment() -> Environment:
    loader = PackageLoader("rewardsmith.generate", "prompts")
    return Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def fill(name: str, **values: Any) -> str:
    return _environment().get_template(f"{name}.md").render(values).strip()
