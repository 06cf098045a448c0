"""Creates a task's simulator: a plain one, its suite's faster one, or one in another interpreter."""

from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

from rewardsmith.tasks.loading.catalog import load_task, setup_faults
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.task import Task

T = TypeVar("T")


def make_simulator(task: Task, *, original: bool = False, render: bool = False) -> Simulator:
    """The task's fastest simulator or, with `original`, its environment's own `step`."""
    if task.interpreter():
        from rewardsmith.tasks.bridge.simulator import BridgedSimulator

        return BridgedSimulator(task, render)
    return (None if original else task.lean_simulator(render)) or Simulator(task, render)


def with_simulator(name: str, look: Callable[[Simulator], T]) -> T:
    """Calls `look` on a new simulator of the named task, closes the simulator, and returns the result."""
    with setup_faults(name), closing(make_simulator(load_task(name))) as sim:
        return look(sim)
