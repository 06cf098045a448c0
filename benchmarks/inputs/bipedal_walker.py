"""BipedalWalker-v3 at a set speed, within limits. It needs `pip install "gymnasium[box2d]"`."""

import numpy as np

from rewardsmith import Field, Requirement, Task

task = Task(
    env="BipedalWalker-v3",
    goal="Walk to the right at 3 m/s, smoothly and with a level hull, without falling.",
    fields={
        "speed": Field(get=lambda env: env.hull.linearVelocity.x, doc="of the hull, m/s", kind="velocity"),
        "hull_angle": Field(obs=0, doc="rad", kind="angle"),
        "joint_angles": Field(obs=[4, 6, 9, 11], doc="hip and knee of each leg", kind="angle"),
        "joint_speeds": Field(obs=[5, 7, 10, 12], doc="of the same joints", kind="velocity"),
        "foot_contact": Field(obs=[8, 13], doc="1 for each leg on the ground", kind="flag", role="foot_contact"),
    },
    requirements={
        "speed_error": Requirement(lambda s: np.abs(s.speed - 3), max=1, unit="m/s"),
        "lean": Requirement(lambda s: np.abs(s.hull_angle), max=0.15, unit="rad"),
        "action_rate": Requirement(lambda s, a, n: np.abs(a - s.prev_action).mean(axis=1), max=0.2),
    },
    max_steps=400,
)
