"""`Robot`: an MJCF file, and what such a file leaves open. It is a task's `vector_env`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from os import PathLike

from rewardsmith.tasks.robots.env import RobotEnv
from rewardsmith.tasks.robots.scene import Scene


@dataclass(frozen=True, kw_only=True)
class Motor:
    """A position motor, whose force is `kp * (target - position) - kv * speed`."""

    kp: float
    kv: float
    max_force: float | None = None
    """N m for a hinge, and N for a slide. None is no limit."""
    armature: float | None = None
    """The rotor's inertia as the joint feels it. None keeps the joint's own."""


@dataclass(frozen=True)
class Robot:
    """Call it with a number of copies for a `RobotEnv`. docs/robots.md explains each argument.

    In the keys of `motors`, `pose` and `ctrl_ranges`, `*` matches any text, and a later key overrides an earlier one.
    An unnamed element goes by its type and index, such as `joint_3`.
    """

    xml: str | PathLike[str]
    _: KW_ONLY
    base: str | None = None
    """The trunk of a robot that moves about. None for one that is fixed to the world."""
    feet: Sequence[str] = ()
    """Geoms or bodies."""
    points: Mapping[str, str] = field(default_factory=dict)
    """By key of `info`: a site, or a body's centre of mass. The policy sees where each is."""
    floor: bool = False
    """Adds a plane at height 0."""
    keyframe: str | None = None
    """Supplies the start pose, in place of the model's reference pose."""
    pose: Mapping[str, float] = field(default_factory=dict)
    """Changes to the start pose by joint, in rad or m."""
    motors: Mapping[str, Motor] = field(default_factory=dict)
    """By joint. Each is added, or replaces the actuator that the file gives that joint."""
    action_scale: float = 0.4
    """How far from the start pose an action of 1 moves a position motor's target, in rad or m."""
    ctrl_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """By actuator, in place of the file's `ctrlrange`. Any actuator but a position motor needs one of the two."""
    timestep: float | None = None
    """Of the physics, in seconds. None keeps the file's."""
    physics_steps: int = 4
    """For each action."""
    max_tilt: float | None = None
    """An episode terminates when the base tilts further from its start, in rad."""
    min_height: float | None = None
    """An episode terminates when the base sinks below this, in m."""
    command: Sequence[tuple[float, float]] = ()
    """A range for each value of `info["command"]`, which is drawn for each episode and shown to the policy."""

    @cached_property
    def scene(self) -> Scene:
        """Compiled on first use, and shared by this robot's environments."""
        return Scene(self)

    @property
    def dt(self) -> float:
        """Seconds from one action to the next."""
        return float(self.scene.dt)

    def __call__(self, num_envs: int, render_mode: str | None = None) -> RobotEnv:
        return RobotEnv(self, num_envs, render_mode)
