"""The design choices that a climb or an ablation varies, and the configurations that a climb can reach."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from rewardsmith.config.methods import load_preset
from rewardsmith.config.resolve import combine
from rewardsmith.config.settings import RUNTIME
from rewardsmith.config.values import flatten
from rewardsmith.errors import InputError
from rewardsmith.records.base import digest
from rewardsmith.search.setup.preflight import estimate
from rewardsmith.studies.arms import ROUNDING, Arm, make_arm, step_budget, why_unrunnable
from rewardsmith.studies.spec import SMALL_BUDGET, ClimbStudy, Study
from rewardsmith.tasks.loading.catalog import load_task

# A choice among these would change how searches are measured, or nothing.
_NOT_CHOICES = (
    *(
        "task",
        "method",
        "seed",
        "search.budget",
        "search.guidance",
        "evaluate.success_at",
        "report.",
        "requests.",
        "caps.",
    ),
    *RUNTIME,
    *SMALL_BUDGET,
)


Labels = Mapping[str, str]
"""One option of each choice. These are Optuna's parameters."""


@dataclass(frozen=True)
class Choice:
    """One setting, or a group of settings that change together, with the options to try."""

    name: str
    options: dict[str, dict[str, Any]]
    """The settings of each option, by its label."""

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for option in self.options.values() for key in option))

    def label_in(self, arm: Arm) -> str | None:
        """The label of the first option that the arm already has, if any."""
        values = arm.settings.flat()
        held = (label for label, own in self.options.items() if all(values.get(key) == own[key] for key in own))
        return next(held, None)

    def written(self, label: str) -> Any:
        """An option as a study file holds it: a setting's value, or a group of settings."""
        return self.options[label].get(self.name, self.options[label])

    def label(self, option: Mapping[str, Any]) -> str:
        if list(option) == [self.name]:
            return format_setting(option[self.name])
        return ", ".join(f"{key}={format_setting(value)}" for key, value in option.items()) or "unchanged"


def format_setting(value: Any) -> str:
    """A setting's value as it would be typed."""
    return value if isinstance(value, str) else json.dumps(value)


def read_choices(study: Study, written: Mapping[str, list[Any]]) -> tuple[list[Choice], list[str]]:
    """The choices that the study's fixed settings leave open, and a note on each of the others."""
    choices: list[Choice] = []
    notes = []
    for name, options in written.items():
        source = f"choice {name!r}"
        if None in options:
            raise InputError(f"{source}: null is not a value. Write out the value that you mean.")
        if not any(isinstance(option, Mapping) for option in options):
            name = next(iter(flatten({name: ""}, source)))
            options = [{name: option} for option in options]
        elif not all(isinstance(option, Mapping) for option in options):
            raise InputError(f"{source}: give only values, or only groups such as {{search.rounds: 2}}.")
        choice = Choice(name, {})
        for option in options:
            given = {key: entry.value for key, entry in flatten(option, source).items()}
            for key in given:
                if key.startswith(_NOT_CHOICES):
                    raise InputError(f"{source}: {key} must be the same in every search. Put it in `settings`.")
            clean = combine(given, source).flat()
            settings = {key: clean[key] for key in given}
            choice.options[choice.label(settings)] = settings
        for other in choices:
            for key in sorted(set(choice.keys) & set(other.keys)):
                raise InputError(f"{source}: {key} is also in choice {other.name!r}. Make them one group.")
        if fixed := [key for key in choice.keys if key in study.settings]:
            notes.append(f"{name} is left out: {fixed[0]} is fixed for every search.")
        else:
            choices.append(choice)
    return choices, notes


def units_differ(study: Study) -> bool:
    """Whether the study has several tasks, and one of them is scored by its own metric."""
    return len(study.tasks) > 1 and any(load_task(task).measure == "score" for task in study.tasks)


class SearchSpace:
    """A climb's choices. It turns a label for each choice into an arm, and tells which arms are valid or equal."""

    def __init__(self, study: ClimbStudy) -> None:
        # Trials need `reference` and `sparse` only to put tasks with different units on one scale.
        study = study.model_copy(update={"settings": {"report.baselines": units_differ(study)} | study.settings})
        self._study, self._method = study, load_preset(study.start).name
        self._arms: dict[str, Arm] = {}
        self._identities: dict[str, str | None] = {}
        self._tasks = (*study.tasks, *study.held_out.tasks)
        self.start_arm = make_arm(study, self._method, self._method)
        if reason := why_unrunnable(self.start_arm, self._tasks):
            raise InputError(reason)
        self._most_steps = max(step_budget(study) * ROUNDING, estimate(self.start_arm.settings).env_steps)
        written, self.notes = read_choices(study, study.space)
        self.choices = {choice.name: choice for choice in written}
        self.start = {choice.name: self._option_at_start(choice) for choice in written}
        self._drop_inactive_choices()
        self.first = self.start | self._labels_of(study.try_first)
        """The configuration to try right after the start."""
        if self.identity(self.first) is None:
            raise InputError("The changes in `try_first` cannot run together within the budget. Remove some.")

    def arm(self, labels: Labels) -> Arm:
        changes = self.changes(labels)
        if (key := digest(changes)) not in self._arms:
            self._arms[key] = make_arm(self._study, "trial", self._method, changes)
        return self._arms[key]

    def changes(self, labels: Labels) -> dict[str, Any]:
        """The settings that `labels` change from the start, by dotted key."""
        moved = (self.choices[name].options[label] for name, label in labels.items() if label != self.start[name])
        return {key: value for option in moved for key, value in option.items()}

    def identity(self, labels: Labels) -> str | None:
        """A hash that is equal for configurations that act alike. None if it cannot run, or exceeds the budget."""
        if (key := digest(self.changes(labels))) not in self._identities:
            arm = self.arm(labels)
            affordable = not self._study.match_budgets or estimate(arm.settings).env_steps <= self._most_steps
            self._identities[key] = arm.identity if affordable and not why_unrunnable(arm, self._tasks) else None
        return self._identities[key]

    def neighbours(self) -> list[Arm]:
        """The arms that can run, of those that differ from the start in one choice at most."""
        moved = (self.start | {name: label} for name, choice in self.choices.items() for label in choice.options)
        return [self.arm(labels) for labels in moved if self.identity(labels)]

    def named(self, labels: Labels, name: str) -> Arm:
        return replace(self.arm(labels), name=name)

    def values(self, labels: Labels) -> dict[str, Any]:
        """For each choice, the setting's value, or the label of a group's option."""
        return {name: self.choices[name].options[labels[name]].get(name, labels[name]) for name in self.choices}

    def describe_change(self, labels: Labels, before: Labels) -> str:
        """What differs from `before`, as `key=value` words."""
        moved = {name: value for name, value in self.values(labels).items() if labels[name] != before[name]}
        return ", ".join(
            f"{name}={format_setting(value)}" if name in self.choices[name].keys else value
            for name, value in moved.items()
        )

    def _labels_of(self, options: Mapping[str, Any]) -> dict[str, str]:
        """The label of each option, which is written as in `space`. Choices that were left out are ignored."""
        known = {choice.name: choice.options for choice in read_choices(self._study, self._study.space)[0]}
        labels = {}
        for choice in read_choices(self._study, {name: [option] for name, option in options.items()})[0]:
            [label] = choice.options
            if label not in known.get(choice.name, ()):
                raise InputError(f"try_first: {choice.name} has no option {label} in `space`. Add it there.")
            if choice.name in self.choices:
                labels[choice.name] = label
        return labels

    def _option_at_start(self, choice: Choice) -> str:
        """The label of the start's own value, which is added to the options if they lack it."""
        if label := choice.label_in(self.start_arm):
            return label
        values = self.start_arm.settings.flat()
        option = {choice.name: values[choice.name]} if choice.keys == [choice.name] and choice.name in values else {}
        choice.options[choice.label(option)] = option
        return choice.label(option)

    def _drop_inactive_choices(self) -> None:
        """Removes choices that have no effect, either at the start or after any one other change."""

        def matters(name: str, beside: Labels) -> bool:
            others = ({**self.start, **beside, name: label} for label in self.choices[name].options)
            return len(set(map(self.identity, others)) - {None}) > 1

        live = [name for name in self.choices if matters(name, {})]
        moves = [{name: label} for name in live for label in self.choices[name].options]
        inactive: dict[str, list[str]] = {}
        for name, choice in self.choices.items():
            if name not in live and not any(matters(name, move) for move in moves):
                inactive.setdefault(self._why_inactive(choice), []).append(name)
        for reason, names in inactive.items():
            self.notes.append(f"Left out, because {reason}: {', '.join(names)}.")
            for name in names:
                del self.choices[name], self.start[name]
        if not self.choices:
            raise InputError(" ".join(["There is nothing to climb over. List others in `space`.", *self.notes]))

    def _why_inactive(self, choice: Choice) -> str:
        for key in choice.keys:
            if key in self.start_arm.inactive:
                return self.start_arm.inactive[key]
        for label in choice.options:
            if refusal := why_unrunnable(self.arm(self.start | {choice.name: label}), self._tasks):
                return f"the value {label} cannot run ({refusal.rstrip('.')})"
        return "no other value changes anything within the budget"
