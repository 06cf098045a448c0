"""Writes the result of a climb as a preset."""

import io
from collections.abc import Collection

from ruamel.yaml import YAML

from rewardsmith.config.methods import PRESET_FORMAT, load_preset
from rewardsmith.config.resolve import combine
from rewardsmith.config.values import defaults
from rewardsmith.studies.arms import Arm
from rewardsmith.studies.spec import ClimbStudy

PRESET_FILE = "best.yaml"


def preset_text(start: Arm, best: Arm, changed: Collection[str], study: ClimbStudy) -> str:
    """Only the choices that were changed. The study's budget and fixed settings stay the user's to give."""
    before, chosen = start.settings.flat(), set(changed) - best.idle.keys()
    choices = {key: value for key, value in best.settings.flat().items() if key in chosen and value != before.get(key)}
    method = start.settings.method
    preset = {
        "format": PRESET_FORMAT,
        "summary": f"Climbed from {method} on {', '.join(study.tasks)}, with the {best.settings.proposer} proposer.",
        "extends": method,
        "choices": choices,
    }
    if load_preset(method).files:
        # A path would break when either file moves, so the start's choices are copied in.
        own = combine({"method": method}).flat().items()
        inherited = {key: value for key, value in own if key != "method" and value != defaults().get(key)}
        preset["choices"] = inherited | choices
        del preset["extends"]
    text = io.StringIO()
    YAML().dump(preset, text)
    return text.getvalue()
