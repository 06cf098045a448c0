"""The fields and the success test of a drafted task. It is data, so no model-written code enters a task file."""

import keyword
import re
from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, FiniteFloat, NonNegativeInt, StringConstraints

from rewardsmith.project.draft.survey import Reading, Survey
from rewardsmith.records.task import SuccessAt

MOST_SPLIT = 24
"""A flat observation of at most this many values gets a field for each."""
MOST_FIELD_SIZE = 1000
Words = Annotated[str, StringConstraints(max_length=2000)]


class Named(BaseModel):
    name: Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,79}$")]
    source: str
    """A key of the survey's readings."""
    indices: list[NonNegativeInt] | None = None
    doc: Words = ""
    kind: Literal["position", "angle", "velocity", "flag", "other"] | None = None
    role: Literal["effector", "object", "goal"] | None = None


class Condition(BaseModel):
    """A bound on a field, or on its distance from the field `minus`. For a vector, the bound is on its length."""

    field: str
    minus: str | None = None
    above: FiniteFloat | None = None
    below: FiniteFloat | None = None


class Outline(BaseModel):
    fields: list[Named]
    action_doc: Words = ""
    success_key: str | None = None
    success: list[Condition] = []
    """All must hold."""
    success_at: SuccessAt = "last"


def unaided(found: Survey) -> Outline:
    """An outline without a model, from the keys' names and the table of observations in Gymnasium's docstrings."""
    success_keys = [r.key for r in found.readings.values() if _is_success_flag(r)]
    fields: dict[str, Named] = {}
    for source, reading in found.readings.items():
        if reading.always and reading.key not in success_keys and reading.values[0].size <= MOST_FIELD_SIZE:
            for field in _fields(source, reading, found.doc):
                while field.name in fields or keyword.iskeyword(field.name):
                    field.name += "_"
                fields[field.name] = field
    at_goal = [Condition(field="achieved_goal", minus="desired_goal", below=0.05)]
    return Outline(
        fields=list(fields.values()),
        success_key=success_keys[0] if success_keys else None,
        success=at_goal if not success_keys and {"achieved_goal", "desired_goal"} <= fields.keys() else [],
    )


def _is_success_flag(reading: Reading) -> bool:
    named = re.fullmatch(r"(is_?)?(success|successful|solved|goal_(reached|achieved|met))", reading.key, re.IGNORECASE)
    return bool(named and reading.field.info and reading.values[0].size == 1 and np.isin(reading.values, (0, 1)).all())


def _fields(source: str, reading: Reading, doc: str) -> Iterator[Named]:
    shape = reading.values.shape[1:]
    if source == "obs" and len(shape) == 1:
        table = "".join(re.findall(r"(?msi)^#+ observation.*?(?=^#+ |\Z)", doc))
        rows = re.findall(r"(?m)^\| *(\d+) *\|([^|]+)\|", table)[: shape[0]]
        meanings = [text.strip() for at, (index, text) in enumerate(rows) if int(index) == at]
        if len(meanings) == shape[0]:
            yield from (Named(name=_name(m), source=source, indices=[at], doc=m) for at, m in enumerate(meanings))
            return
        if shape[0] <= MOST_SPLIT:
            yield from (Named(name=f"obs_{at}", source=source, indices=[at]) for at in range(shape[0]))
            return
    roles = {"achieved_goal": "effector", "desired_goal": "goal"}
    yield Named.model_validate({"name": _name(reading.key), "source": source, "role": roles.get(reading.key)})


def _name(text: str) -> str:
    words = [word for word in re.findall("[a-z0-9]+", text.lower()) if word not in ("the", "of", "a", "along")]
    name = "_".join(words[:6])[:60]
    return name if name[:1].isalpha() else f"obs_{name}".rstrip("_")
