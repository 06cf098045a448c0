"""Builds a task's vector environment or its single simulator, with the adapter that the task needs."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import TypeVar

from rewardsmith.records.task import TaskInfo
from rewardsmith.tasks.loading.catalog import load_task, setup_faults
from rewardsmith.tasks.sim.batched import BatchedEnv
from rewardsmith.tasks.sim.history_env import with_history
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.sim.vec_env import VecEnv
from rewardsmith.tasks.task import Task

T = TypeVar("T")


def make_vec_env(info: TaskInfo, num_envs: int, *, original: bool = False) -> VecEnv:
    """`num_envs` copies of the task. The caller closes it. `original` is that of `make_simulator`."""
    task = _with_local_vector_env(load_task(info.ref.name))
    if task.is_batched and num_envs > 1:
        return with_history(BatchedEnv(task, info, num_envs))
    with ExitStack() as on_failure:
        sims = [on_failure.enter_context(closing(make_simulator(task, original=original))) for _ in range(num_envs)]
        on_failure.pop_all()
    return with_history(sims[0].vec_env(sims))


def make_simulator(task: Task, *, original: bool = False, render: bool = False) -> Simulator:
    """The task's fastest simulator or, with `original`, its environment's own `step`."""
    task = _with_local_vector_env(task)
    if task.interpreter():
        from rewardsmith.tasks.bridge.simulator import BridgedSimulator

        return BridgedSimulator(task, render)
    return (None if original else task.lean_simulator(render)) or Simulator(task, render)


def _with_local_vector_env(task: Task) -> Task:
    if not (task.is_batched and task.interpreter()):
        return task
    from rewardsmith.tasks.bridge.vector import through_bridge

    return through_bridge(task)


def with_simulator(name: str, look: Callable[[Simulator], T]) -> T:
    """Calls `look` on a new simulator of the named task, closes the simulator, and returns the result."""
    with setup_faults(name), closing(make_simulator(load_task(name))) as sim:
        return look(sim)
