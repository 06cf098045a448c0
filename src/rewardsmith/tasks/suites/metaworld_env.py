"""Meta-World as a plain Gymnasium environment: the goal visible, and a fresh placement for each seed."""

from typing import Any

import gymnasium
import numpy as np


class MetaWorld(gymnasium.Wrapper):
    """Unlike the bare package, it obeys `reset(seed=...)`, shows the goal and places things afresh."""

    def __init__(self, name: str, render_mode: Any = None) -> None:
        from metaworld.env_dict import ALL_V3_ENVIRONMENTS

        env = ALL_V3_ENVIRONMENTS[f"{name}-v3"](render_mode=render_mode, camera_name="corner", width=320, height=320)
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
