"""Turns an error report from the worker in another interpreter into a TaskFault."""

from typing import Any

from rewardsmith.tasks import probe
from rewardsmith.tasks.faults import TaskFault, one_line


def fault_from(report: dict[str, Any], python: str) -> TaskFault:
    """From an exception's type, text and frames, or the details of an `EnvInterfaceError`."""
    fault = _fault_for(report, python)
    fault.frames = [(path, line) for path, line in report.get("frames", ())]
    return fault


def _fault_for(report: dict[str, Any], python: str) -> TaskFault:
    found, wanted, name = report.get("found"), report.get("wanted"), report.get("field", "")
    cause = one_line(report["type"], report["text"]) if "type" in report else ""
    match report.get("what"), found, wanted:
        case "env", _, _:
            return TaskFault(f"`env` returned a {found} with no {report['lacks']}. Return one gymnasium.Env.", "env")
        case "old" | "reset" | "mask", _, _:
            return probe.interface_fault(report)
        case "flag", _, _:
            return probe.bad_flag(report["key"], str(found))
        case "space", _, _:
            return TaskFault(f"The environment has the space {found}. Wrap it to use a Box, Discrete or Dict.", "env")
        case "observation", list(found), list(wanted):
            return probe.bad_observation_shape(tuple(found), tuple(wanted))
        case "reward", _, _:
            return probe.bad_reward(str(found))
        case "key", _, _:
            return TaskFault(probe.missing_info(report["key"], report["keys"]), name, field=True)
        case "field", _, _:
            return probe.unreadable(name, cause)
        case "shape", list(found), list(wanted):
            return probe.changed_shape(name, tuple(wanted), tuple(found))
    if report["missing"]:
        return TaskFault(f"{cause}, in {python}. Install it there, or name another interpreter.", "python")
    path, line = report["frames"][-1]
    return TaskFault(f"{cause} ({path}, line {line}, in {python}). Check that it runs there alone.", "env")
