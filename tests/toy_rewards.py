"""A small task without a simulator, for tests of the sandbox and of verification."""

import numpy as np

from rewardsmith.records.arrays import Transitions
from rewardsmith.records.task import ActionInfo, FieldInfo, TaskInfo, TaskRef
from rewardsmith.records.training import Limits

LIMITS = Limits(timeout_s=0.5, memory_mb=256)
TASK = TaskInfo(
    ref=TaskRef(name="toy", fingerprint="toy"),
    goal="Move the hand to the goal.",
    fields=(
        FieldInfo(name="hand", shape=(3,)),
        FieldInfo(name="goal", shape=(3,)),
        FieldInfo(name="speed", shape=()),
    ),
    action=ActionInfo(kind="box", shape=(2,), low=(-1, -1), high=(1, 1)),
    observation_size=7,
    measure="success",
    episode_steps=50,
    can_terminate=False,
)


def batch(rows=50, seed=0):
    rng = np.random.default_rng(seed)
    return Transitions(*(rng.uniform(-1, 1, (rows, width)) for width in (7, 2, 7)))


def reward(*lines, top=""):
    """A program whose body starts on line 2, after `top`."""
    return top + "def reward(state, action, next_state):\n" + "".join(f"    {line}\n" for line in lines)
