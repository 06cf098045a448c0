"""Translates records of earlier formats as they are read. The files on disk stay as they were written.

Format 2 added the replies' folder and the list of written files. Format 3 added the record of a task's inputs.
"""

from typing import Any

REMOVED_SETTINGS = {"generate": ("tune_weights",), "train": ("skip_within",)}
"""By section. They are dropped from stored settings and plans."""


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """The JSON of a record, changed in place so that today's record classes accept it."""
    for holder in (record, record.get("settings")):
        if isinstance(holder, dict):
            _drop_removed_settings(holder)
    if record["format"] >= 3:
        return record
    for results in (record.get("results", {}), *record.get("repeats", ())):
        for result in results.values():
            _name_stop_reason(result)
    for retrainings in record.get("rewards", {}).values():
        for retraining in retrainings:
            _name_stop_reason(retraining["result"])
    for evaluation in _evaluations_in(record):
        if "holds_up" in evaluation:
            evaluation["solved"] = evaluation.pop("holds_up")
    return record


def _evaluations_in(record: dict[str, Any]) -> list[dict[str, Any]]:
    """The candidates' evaluations, if this is the record of an evaluate or a select stage."""
    if isinstance(record.get("candidates"), dict):
        return list(record["candidates"].values())
    return [member.get("evaluation", {}) for member in record.get("members", ())]


def _name_stop_reason(result: dict[str, Any]) -> None:
    """A training's result had a flag `solved`, and only a note in words if a race stopped it."""
    if result.pop("solved", False):
        result["stop_reason"] = "solved"
    elif str(result.get("details", {}).get("note")).startswith("Stopped"):
        result["stop_reason"] = "dropped"


def _drop_removed_settings(settings: dict[str, Any]) -> None:
    for section, names in REMOVED_SETTINGS.items():
        if isinstance(settings.get(section), dict):
            for name in names:
                settings[section].pop(name, None)
