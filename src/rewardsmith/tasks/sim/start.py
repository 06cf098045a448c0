"""Starts the right simulator for a task."""

from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.task import Task


def simulator(task: Task, *, original: bool = False, render: bool = False) -> Simulator:
    """The task's fastest simulator or, with `original`, its environment's own `step`."""
    if task.interpreter():
        from rewardsmith.tasks.bridge.simulator import Bridged

        return Bridged(task, render)
    return (None if original else task.lean_simulator(render)) or Simulator(task, render)
