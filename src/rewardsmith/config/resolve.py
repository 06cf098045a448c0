"""Builds a search's `Settings`: the defaults, then the method's preset, then the user's values."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from rewardsmith import plugins
from rewardsmith.config.methods import load_preset
from rewardsmith.config.rules import for_trainer, refuse_impossible
from rewardsmith.config.settings import AUTO, PARTS, Settings
from rewardsmith.config.values import Given, defaults, flatten
from rewardsmith.errors import InputError, nearest

_PARTS: dict[str, plugins.Group] = PARTS | {"verify.checks": "checks"}
_ADAPTIVE = {
    "train.max_steps": {"train.steps"},
    "train.max_steps_with_requirements": {"train.steps", "train.max_steps"},
    "search.stop_when_solved": {"search.rounds"},
}
"""Whoever sets a budget gets it, so these choices of a preset lapse."""
_BUDGET = ("search.rounds", "search.candidates", "select.horizon")


def resolve(values: Mapping[Any, Any] | None = None, source: str = "settings") -> Settings:
    """Settings that a search can run on, from nested or dotted `values`. Raises InputError."""
    settings = for_trainer(combine(values, source))
    possible_learners(settings)
    if settings.model.base_url and not settings.requests.key_for:
        requests = settings.requests.model_copy(update={"key_for": settings.model.base_url})
        return settings.model_copy(update={"requests": requests})
    return settings


def possible_learners(settings: Settings) -> list[Settings]:
    """The settings with each learner that `train.learner` may stand for. Raises InputError if none can run."""
    names = plugins.AUTO_LEARNERS if settings.train.learner == AUTO else (settings.train.learner,)
    possible, refusals = [], []
    for name in names:
        each = settings.with_train(learner=name)
        try:
            refuse_impossible(each)
            if each.train.options:
                plugins.options_class(name).check(each.train.options, name)
        except InputError as refusal:
            refusals.append(refusal)
        else:
            possible.append(each)
    if not possible:
        raise refusals[0]
    return possible


def combine(values: Mapping[Any, Any] | None = None, source: str = "settings") -> Settings:
    """`resolve` without asking whether the choices go together."""
    own = flatten(values or {}, source)
    preset = load_preset(str(own["method"].value if "method" in own else defaults()["method"]))
    own["method"] = Given(preset.name, source)
    lapsed = [key for key, fixed in _ADAPTIVE.items() if fixed & own.keys()]
    preset = replace(preset, choices={key: given for key, given in preset.choices.items() if key not in lapsed})
    settings = _build(preset.choices | own)
    if settings.search.budget == "published":
        return _build(preset.choices | preset.published | own)
    if settings.search.constants == "published":
        constants = {key: given for key, given in preset.published.items() if key not in _BUDGET}
        return _build(preset.choices | constants | own)
    return settings


def _build(given: dict[str, Given]) -> Settings:
    tree: dict[str, Any] = {}
    for key, entry in given.items():
        *sections, name = key.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[name] = _part_names(key, entry) if key in _PARTS else entry.value
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        first = error.errors()[0]
        path = ".".join(map(str, first["loc"]))
        key = next(key for key in given if f"{path}.".startswith(f"{key}.") or key.startswith(f"{path}."))
        may_hold_password = key.endswith(("base_url", "key_for"))
        shown = "" if may_hold_password or key.startswith(f"{path}.") else f" cannot be {given[key].value!r:.80}"
        reason = first["msg"].removeprefix("Value error, ")
        raise InputError(
            f"{given[key].source}: {min(key, path, key=len)}{shown}: {reason[0].lower()}{reason[1:]}."
        ) from None


def _part_names(key: str, given: Given) -> Any:
    valid = plugins.names(_PARTS[key]) + (["auto"] if key in ("generate.proposer", "train.learner") else [])
    if key == "train.learner":
        if str(given.value).strip().lower().endswith(".py"):
            return given.value
        valid += [plugins.RSL_RL, *(f"sb3:{name}" for name in plugins.SB3_ALGORITHMS)]
    by_spelling = {name.lower().replace("-", "_"): name for name in valid}

    def known(value: Any) -> str:
        name = by_spelling.get(str(value).strip().lower().replace("-", "_"))
        if name is None:
            hint = nearest(str(value), valid) or "Install the package that provides it."
            raise InputError(f"{given.source}: {key} cannot be {value!r}. {hint}")
        return name

    return [known(v) for v in given.value] if isinstance(given.value, list | tuple) else known(given.value)
