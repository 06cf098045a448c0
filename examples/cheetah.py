"""Gymnasium's half-cheetah, which must jog at a set speed, level and smoothly."""

from rewardsmith import Field, Requirement, Task

task = Task(
    env="HalfCheetah-v5",
    goal="Jog forward at 2 m/s, level and smoothly.",
    fields={"speed": Field(info="x_velocity", doc="m/s"), "pitch": Field(obs=1, doc="of the torso, rad")},
    requirements={
        "speed_error": Requirement(lambda s: abs(s.speed - 2), max=0.5, unit="m/s"),
        "lean": Requirement(lambda s: abs(s.pitch), max=0.06, unit="rad"),
        "action_rate": Requirement(lambda s, a, n: abs(a - s.prev_action).mean(axis=1), max=0.25),
    },
    max_steps=200,
)
