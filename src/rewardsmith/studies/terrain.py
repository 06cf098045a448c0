"""The configurations that a climb can reach: which are valid, and which are really the same."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rewardsmith.config.methods import load_preset
from rewardsmith.errors import InputError
from rewardsmith.records.base import digest
from rewardsmith.search.setup.estimate import estimate
from rewardsmith.studies.arms import ROUNDING, Arm, budget, make_arm, objection
from rewardsmith.studies.space import Choice, read_choices, shown
from rewardsmith.studies.spec import ClimbStudy
from rewardsmith.tasks.loading.catalog import load_task

Labels = Mapping[str, str]
"""One option of each choice. These are Optuna's parameters."""


class Terrain:
    def __init__(self, study: ClimbStudy) -> None:
        # Trials need `reference` and `sparse` only to put tasks with different units on one scale.
        scaled = len(study.tasks) > 1 and any(load_task(task).measure == "score" for task in study.tasks)
        study = study.model_copy(update={"settings": {"report.baselines": scaled} | study.settings})
        self._study, self._method = study, load_preset(study.start).name
        self._arms: dict[str, Arm] = {}
        self._identities: dict[str, str | None] = {}
        self._tasks = (*study.tasks, *study.held_out.tasks)
        self.origin = make_arm(study, self._method, self._method)
        if reason := objection(self.origin, self._tasks):
            raise InputError(reason)
        self._most_steps = max(budget(study) * ROUNDING, estimate(self.origin.settings).env_steps)
        written, self.notes = read_choices(study, study.space)
        self.choices = {choice.name: choice for choice in written}
        self.start = {choice.name: self._option_at_start(choice) for choice in written}
        self._drop_idle_choices()

    def arm(self, labels: Labels) -> Arm:
        changes = self.changes(labels)
        if (key := digest(changes)) not in self._arms:
            self._arms[key] = make_arm(self._study, "trial", self._method, changes)
        return self._arms[key]

    def changes(self, labels: Labels) -> dict[str, Any]:
        moved = (self.choices[name].options[label] for name, label in labels.items() if label != self.start[name])
        return {key: value for option in moved for key, value in option.items()}

    def identity(self, labels: Labels) -> str | None:
        """None if it cannot run, or would win by spending more."""
        if (key := digest(self.changes(labels))) not in self._identities:
            arm = self.arm(labels)
            affordable = not self._study.match_budgets or estimate(arm.settings).env_steps <= self._most_steps
            self._identities[key] = arm.identity if affordable and not objection(arm, self._tasks) else None
        return self._identities[key]

    def named(self, labels: Labels, name: str) -> Arm:
        return replace(self.arm(labels), name=name)

    def values(self, labels: Labels) -> dict[str, Any]:
        """A setting's own value, or a group's label."""
        return {name: self.choices[name].options[labels[name]].get(name, labels[name]) for name in self.choices}

    def change(self, labels: Labels, before: Labels) -> str:
        moved = {name: value for name, value in self.values(labels).items() if labels[name] != before[name]}
        return ", ".join(
            f"{name}={shown(value)}" if name in self.choices[name].keys else value for name, value in moved.items()
        )

    def _option_at_start(self, choice: Choice) -> str:
        """The start's own value joins the options if they lack it."""
        values = self.origin.settings.flat()
        for label, option in choice.options.items():
            if all(values.get(key) == value for key, value in option.items()):
                return label
        option = {choice.name: values[choice.name]} if choice.keys == [choice.name] and choice.name in values else {}
        choice.options[choice.label(option)] = option
        return choice.label(option)

    def _drop_idle_choices(self) -> None:
        """A choice stays if it matters at the start, or after any one other change."""

        def matters(name: str, beside: Labels) -> bool:
            others = ({**self.start, **beside, name: label} for label in self.choices[name].options)
            return len(set(map(self.identity, others)) - {None}) > 1

        live = [name for name in self.choices if matters(name, {})]
        moves = [{name: label} for name in live for label in self.choices[name].options]
        idle: dict[str, list[str]] = {}
        for name, choice in self.choices.items():
            if name not in live and not any(matters(name, move) for move in moves):
                reasons = (self.origin.idle[key] for key in choice.keys if key in self.origin.idle)
                reason = next(reasons, "no other value changes anything that is valid and within the budget")
                idle.setdefault(reason, []).append(name)
        for reason, names in idle.items():
            self.notes.append(f"Left out, because {reason}: {', '.join(names)}.")
            for name in names:
                del self.choices[name], self.start[name]
        if not self.choices:
            raise InputError(" ".join(["There is nothing to climb over. List others in `space`.", *self.notes]))
