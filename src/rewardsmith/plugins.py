"""Finds a part by name, among the built-in ones and the entry points of installed packages."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal

from rewardsmith.errors import InputError, SetupError, nearest

Group = Literal["tasks", "presets", "proposers", "checks", "planners", "learners", "evaluators", "strategies"]

# Named by text, so that checking a setting imports no part.
_BUILT_IN: dict[Group, dict[str, str]] = {
    "proposers": {
        "grammar": "generate.grammar:Grammar",
        "grid": "generate.grid:Grid",
        "model": "generate.writer:ModelProposer",
    },
    "planners": {
        "single": "train.schedulers.scheduler:Single",
        "race": "train.schedulers.race:Race",
        "blend": "train.schedulers.blend:Blend",
        "shared_replay": "train.schedulers.shared_replay:SharedReplay",
        "lockstep": "train.schedulers.lockstep:Lockstep",
    },
    "learners": {
        "ppo": "train.learners.ppo:PPO",
        "sac": "train.learners.sac:SAC",
        "mpc": "train.learners.mpc:MPC",
        "q-learning": "train.learners.q_learning:QLearning",
    },
    "evaluators": {
        "task": "evaluate.fitness:TaskFitness",
        "task_peak": "evaluate.fitness:PeakTaskFitness",
        "task_mean": "evaluate.fitness:MeanTaskFitness",
        "task_smooth": "evaluate.robust:SmoothFitness",
        "task_lower_bound": "evaluate.robust:LowerBoundFitness",
        "task_perturbed": "evaluate.robust:PerturbedFitness",
        "subtasks": "evaluate.fitness:SubtaskFitness",
        "preferences": "evaluate.preferences:PreferenceFitness",
        "none": "evaluate.fitness:NoFitness",
    },
    "strategies": {
        "greedy": "select.greedy:Greedy",
        "independent": "select.greedy:Independent",
        "islands": "select.islands:Islands",
        "tree": "select.tree:Tree",
        "map_elites": "select.map_elites:MapElites",
        "elites": "select.elites:Elites",
        "on_fault": "select.on_fault:OnFault",
    },
}


@cache
def _entries(group: Group) -> dict[str, EntryPoint]:
    installed = {entry.name: entry for entry in entry_points(group=f"rewardsmith.{group}")}
    built_in = {
        name: EntryPoint(name, f"rewardsmith.{target}", group) for name, target in _BUILT_IN.get(group, {}).items()
    }
    return installed | built_in


def names(group: Group) -> list[str]:
    return sorted(_entries(group))


def load(group: Group, name: str) -> Any:
    entries = _entries(group)
    if name not in entries:
        raise InputError(f"There is no {name!r} among the {group}. {nearest(name, entries)}")
    try:
        return entries[name].load()
    except Exception as error:
        raise SetupError(
            f"Cannot load {name!r} from {entries[name].value}: {error!r}. Mend or reinstall its package."
        ) from error
