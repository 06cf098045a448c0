"""Built-in tasks whose suite lives in an interpreter of its own."""

import inspect
import os
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from rewardsmith.tasks.bridge.interpreter import locate
from rewardsmith.tasks.faults import TaskFault
from rewardsmith.tasks.importer import Source
from rewardsmith.tasks.sources import TaskSources
from rewardsmith.tasks.suite_python import SUITE_PYTHON
from rewardsmith.tasks.task import Task


@dataclass(frozen=True, kw_only=True)
class ExternalTask(Task):
    """`env` is a partial of a class whose module imports nothing of ours, and no field has a `get`."""

    guide: ClassVar[str]
    """The address of the suite's installation guide."""

    def interpreter(self) -> str:
        if not (python := os.environ.get(SUITE_PYTHON, "").strip()):
            raise TaskFault(
                "The suite needs an environment of its own. Install it in one, and name that environment's python "
                f"in the setting suite_python, or in the variable {SUITE_PYTHON}.",
                "python",
            )
        return locate(python, None)

    def worker_sources(self) -> TaskSources:
        assert isinstance(self.env, partial)
        builder, module = self.env.func, inspect.getmodule(self.env.func)
        assert module
        text = (
            f"{inspect.getsource(module)}\nimport functools, rewardsmith\n"
            f"task = rewardsmith.Task(env=functools.partial({builder.__name__}, *{self.env.args!r}))\n"
        )
        return TaskSources({"_suite": Source(inspect.getfile(module), text)}, "task", frozenset())
