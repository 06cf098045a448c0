"""LunarLander-v3. It needs `pip install Box2D`."""

from rewardsmith import Field, Task

task = Task(
    env="LunarLander-v3",
    goal="Land gently between the flags, and come to rest there with the engines off.",
    fields={
        "position": Field(obs=slice(0, 2), doc="x and height; the pad is at (0, 0), and the flags at x = -0.2 and 0.2"),
        "velocity": Field(obs=slice(2, 4)),
        "angle": Field(obs=4, doc="in radians; 0 is upright"),
        "angular_velocity": Field(obs=5),
        "legs": Field(obs=slice(6, 8), doc="1 while that leg touches the ground", kind="other"),
        "at_rest": Field(
            get=lambda env: not env.lander.awake, doc="it lies still, which ends the episode", kind="flag"
        ),
        "crashed": Field(get=lambda env: env.game_over, doc="its body hit the ground, which ends it too", kind="flag"),
    },
    success=lambda s: (s.at_rest > 0) & (s.crashed == 0) & (abs(s.position[:, 0]) < 0.2),
    action_doc="0 does nothing, 1 and 3 fire the side engines, and 2 the main one",
)
