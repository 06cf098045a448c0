"""The task of go1.py, with mjlab's own reward terms as further fields, for `rewardsmith tune`."""

from go1 import task as walking

from rewardsmith import Field, Task

TERMS = (
    "track_linear_velocity",
    "track_angular_velocity",
    "upright",
    "pose",
    "dof_pos_limits",
    "action_rate_l2",
    "foot_clearance",
    "foot_swing_height",
    "foot_slip",
    "soft_landing",
)
task = Task(
    mjlab=walking.mjlab,
    python=walking.python,
    goal=walking.goal,
    fields=walking.fields | {name: Field(info=f"reward/{name}") for name in TERMS},
    requirements=walking.requirements,
    max_steps=walking.max_steps,
)
