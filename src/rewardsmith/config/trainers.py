"""Fits a search's settings to its learner: drops what an external trainer cannot do, and refuses too few steps."""

from math import ceil

from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError


def for_trainer(s: Settings) -> Settings:
    """The settings without the choices that their trainer cannot serve. Built-in learners leave them unchanged."""
    learner = s.traits("train.learner")
    if not learner.own_loop:
        return s
    plain = {
        "gate_share": 1.0,
        "planner": "single" if s.traits("train.planner").learner_needs else s.train.planner,
        "checkpoint": "last" if learner.opaque else s.train.checkpoint,
    }
    cluster = None if learner.opaque else s.cluster
    return s.with_train(**plain).model_copy(update={"cluster": cluster})


def shortcomings(s: Settings) -> list[str]:
    """Sentences that tell the user what `for_trainer` drops. Empty for a built-in learner."""
    learner, name = s.traits("train.learner"), s.train.learner
    said = [
        (learner.own_loop, f"{name} cannot pause, so each candidate gets one whole training, with no race or gate."),
        (
            learner.opaque,
            f"{name} returns a function, so every training starts afresh and keeps its last policy. The reward "
            "can be exported, but the policy cannot: it acts only on this machine, so no cluster is used.",
        ),
    ]
    return [sentence for applies, sentence in said if applies]


def _shortest_training(settings: Settings) -> tuple[int, str]:
    """The fewest simulator steps that the settings give a training from scratch, and the setting that says so."""
    train = settings.train
    steps, setting = train.steps, "train.steps"
    if train.probe_share < 1:
        steps, setting = max(1, round(steps * train.probe_share)), "train.steps times train.probe_share"
    if settings.report.steps and settings.report.steps < steps:
        return settings.report.steps, "report.steps"
    return steps, setting


def refuse_too_short(settings: Settings, action_repeat: int, first_update: int, options: str) -> None:
    """Raises InputError if a training would end before agent step `first_update`, which `options` decide."""
    steps, setting = _shortest_training(settings)
    if ceil(steps / action_repeat) >= first_update:
        return
    repeat = f" at action_repeat={action_repeat}" if action_repeat > 1 else ""
    raise InputError(
        f"{settings.train.learner} would make no update: with {options}, its first comes after "
        f"{first_update * action_repeat:,} simulator steps{repeat}, but {setting} is {steps:,}. "
        "Train for several times that many steps, or lower those train.options."
    )
