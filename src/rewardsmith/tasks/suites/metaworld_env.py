"""Meta-World as a plain Gymnasium environment: the goal visible, and a fresh placement for each seed."""

from copy import copy
from functools import lru_cache
from typing import Any

import gymnasium
import numpy as np


@lru_cache(maxsize=1)
def _compiled(path: str) -> Any:
    import mujoco

    return mujoco.MjModel.from_xml_path(path)


def _build(name: str, **options: Any) -> Any:
    """The package's environment, on a copy of one compiled model. Compiling costs as much as a thousand steps."""
    import mujoco
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS

    def model_and_data() -> tuple[Any, Any]:
        model = copy(_compiled(env.fullpath))
        return model, mujoco.MjData(model)

    env: Any = object.__new__(ALL_V3_ENVIRONMENTS[f"{name}-v3"])
    env._initialize_simulation = model_and_data
    env.__init__(**options)
    del env._initialize_simulation
    return env


class MetaWorld(gymnasium.Wrapper):
    """Unlike the bare package, it obeys `reset(seed=...)`, shows the goal and places things afresh."""

    def __init__(self, name: str, render_mode: Any = None) -> None:
        env = _build(name, render_mode=render_mode, camera_name="corner", width=320, height=320)
        env._partially_observable = env._freeze_rand_vec = False
        env._set_task_called = env.seeded_rand_vec = True
        del env.sawyer_observation_space
        env.observation_space = env.sawyer_observation_space
        super().__init__(env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        import mujoco

        env: Any = self.env
        if seed is not None:
            env.seed(seed)
        _, info = env.reset()
        # Several tasks report where things were before they were placed, so the first step would seem to
        # move them by up to 20 cm.
        mujoco.mj_kinematics(env.model, env.data)
        env._prev_obs = env._get_curr_obs_combined_no_goal()
        return env._get_obs(), info

    def render(self) -> Any:
        # The corner cameras hang upside down.
        return np.rot90(np.asarray(self.env.render()), 2)
