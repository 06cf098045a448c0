"""Refuses, before any work, a choice that the task cannot support."""

from contextlib import closing

from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError
from rewardsmith.generate import grid
from rewardsmith.records.task import TaskInfo
from rewardsmith.tasks.loading.catalog import load_task, setup_faults
from rewardsmith.tasks.sim.physics import mujoco_of
from rewardsmith.tasks.sim.start import simulator
from rewardsmith.tasks.sim.table import table_problem

_WITH_MUJOCO = "Use a metaworld/ or mujoco/ task, or an environment that has MuJoCo's `model` and `data`."
_TABULAR = "Set task=gridworld/hungry-thirsty, or give a task file on a world such as FrozenLake."


def refuse_unsupported(settings: Settings, task: TaskInfo) -> None:
    """For planning, Q-learning, the grid and the physics phase. Raises InputError."""
    name, learner, randomises = task.ref.name, settings.train.learner, settings.report.randomisations > 0

    def refuse(choice: str, problem: str, fix: str) -> InputError:
        return InputError(f"{settings.method} cannot run on {name}: {choice}, and the task {problem}. {fix}")

    if learner in ("mpc", "q-learning") or randomises:
        with setup_faults(name), closing(simulator(load_task(name))) as sim:
            simulated, untabulated = mujoco_of(sim) is not None, table_problem(sim)
        if learner == "q-learning" and untabulated:
            raise refuse("train.learner=q-learning needs a table of states", untabulated, _TABULAR)
        if learner == "mpc" and task.action.kind != "box":
            raise refuse("train.learner=mpc plans continuous actions", "has discrete ones", _WITH_MUJOCO)
        if learner == "mpc" and not simulated:
            raise refuse("train.learner=mpc plans on a MuJoCo model", "has none in this interpreter", _WITH_MUJOCO)
        if learner == "mpc" and None in (*task.action.low, *task.action.high):
            raise refuse("train.learner=mpc samples actions within their bounds", "has none", "Bound them.")
        if randomises and not simulated:
            fix = f"{_WITH_MUJOCO} Or set report.randomisations=0."
            raise refuse("report.randomisations changes a MuJoCo model", "has none in this interpreter", fix)
        if randomises and task.measure is None:
            fix = "Give the Task `success=` or `score=`."
            raise refuse("report.randomisations sweeps the task's score", "has none", fix)
    if settings.proposer == "grid":
        if not 0 < (count := len(grid.flags(task))) <= grid.MOST_FLAGS:
            choice = f"generate.proposer=grid pays for combinations of 1 to {grid.MOST_FLAGS} flags"
            raise refuse(choice, f"has {count}", 'Declare fields with kind="flag", or choose another proposer.')
        if (asked := settings.search.rounds * settings.search.candidates) > grid.size(task):
            fix = "Lower search.candidates or search.rounds."
            raise refuse(f"the search asks for {asked:,} rewards", f"has a grid of {grid.size(task):,}", fix)
