"""mjlab's cartpole, which must hold its pole up near the middle of the rail."""

from rewardsmith import Field, Requirement, Task


def joints(env):
    return env.scene["cartpole"].data


task = Task(
    mjlab="Mjlab-Cartpole-Balance",
    python="../../.venv/mjlab/bin/python",
    goal="Keep the pole upright, and the cart near the middle.",
    fields={
        "cart_position": Field(get=lambda env: joints(env).joint_pos[:, 0], doc="from the middle, m"),
        "pole_angle": Field(get=lambda env: joints(env).joint_pos[:, 1], doc="from upright, rad"),
        "pole_speed": Field(get=lambda env: joints(env).joint_vel[:, 1], doc="rad/s"),
    },
    requirements={
        "tilt": Requirement(lambda s: abs(s.pole_angle), max=0.15, unit="rad"),
        "offset": Requirement(lambda s: abs(s.cart_position), max=0.5, unit="m"),
    },
    max_steps=60,
    can_terminate=False,
)
