"""Starts the right simulator for a task."""

from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

from rewardsmith.tasks.loading.catalog import load_task, setup_faults
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.task import Task

T = TypeVar("T")


def simulator(task: Task, *, original: bool = False, render: bool = False) -> Simulator:
    """The task's fastest simulator or, with `original`, its environment's own `step`."""
    if task.interpreter():
        from rewardsmith.tasks.bridge.simulator import Bridged

        return Bridged(task, render)
    return (None if original else task.lean_simulator(render)) or Simulator(task, render)


def inspected(name: str, look: Callable[[Simulator], T]) -> T:
    """What `look` finds in a fresh simulator of the named task."""
    with setup_faults(name), closing(simulator(load_task(name))) as sim:
        return look(sim)
