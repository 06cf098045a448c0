"""A registered mjlab environment with the interface of a Gymnasium vector environment. It runs in mjlab's interpreter.

Fields are read at the moment when mjlab computes its own reward terms: after the physics, and before pushes, new
commands and the refresh of positions for the observation. An exported term therefore sees what the search saw.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from rewardsmith.tasks.stepping import EnvInterfaceError

TERM_PREFIX = "reward/"
"""With a term's name, the key of `info` that holds what the term paid in the step, with its weight and dt."""
MOST_SEEDED_COPIES = 32
"""Seeding a copy takes a reset of its own, which computes the positions of all."""


class Box:
    """mjlab's interpreter need not have Gymnasium. The bridge knows a space by its class's name."""

    def __init__(self, shape: tuple[int, ...], bound: float) -> None:
        self.shape, self.dtype = shape, np.dtype(np.float32)
        self.low, self.high = np.full(shape, -bound), np.full(shape, bound)


def _replay_kernels(sim: Any) -> None:
    """Has mjlab record its kernel launches, as it does on a GPU. Launching them from Python can be most of a step."""
    sim.use_cuda_graph = True
    try:
        sim.create_graph()
    except Exception:  # Only recent versions of Warp can record on a CPU.
        sim.use_cuda_graph = False


class MjlabEnv:
    """`read` takes mjlab's environment, and returns the fields' values. The arguments after it are `env_kwargs`."""

    autoreset_mode = "Disabled"

    def __init__(
        self,
        name: str,
        num_envs: int,
        render_mode: str | None,
        read: Callable[[Any], dict[str, Any]],
        *,
        device: str = "cpu",
        action_limit: float = 1.0,
        observation_group: str = "actor",
        configure: Callable[[Any], None] | None = None,
    ) -> None:
        import warp
        from mjlab.envs import ManagerBasedRlEnv
        from mjlab.tasks.registry import list_tasks, load_env_cfg

        if name not in list_tasks():
            raise EnvInterfaceError("mjlab", found=name, wanted=list_tasks())
        warp.config.log_level = getattr(warp, "LOG_WARNING", None)  # Or it reports each kernel that it loads.
        cfg = load_env_cfg(name)
        if configure:
            configure(cfg)
        cfg.scene.num_envs, cfg.seed, cfg.auto_reset = num_envs, 0, False
        self._generators = [torch.default_generator]
        self._random_states: list[torch.Tensor] = []
        with redirect_stdout(io.StringIO()):  # It prints a table for each manager.
            self._env = env = ManagerBasedRlEnv(cfg, device=device, render_mode=render_mode)
        if torch.device(device).type == "cuda":
            self._generators.append(torch.cuda.default_generators[torch.device(device).index or 0])
        else:
            _replay_kernels(env.sim)
        self.num_envs, self.unwrapped, self._group, self._read = num_envs, self, observation_group, read
        self.single_observation_space = Box(env.single_observation_space.spaces[observation_group].shape, np.inf)
        self.single_action_space = Box(env.single_action_space.shape, action_limit)
        self._obs = torch.zeros(num_envs, *self.single_observation_space.shape, device=device)
        self.spec = SimpleNamespace(max_episode_steps=env.max_episode_length)
        self.values: dict[str, Any] = {}
        """The fields of the latest reset or step."""
        compute = env.reward_manager.compute

        def compute_and_read(dt: float) -> torch.Tensor:
            self._read_fields()
            return compute(dt)

        env.reward_manager.compute = compute_and_read

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        """`seed` may be a list with a seed or None for each copy."""
        copies = options["reset_mask"].nonzero()[:, 0] if options else torch.arange(self.num_envs)
        copies = copies.to(self._env.device)
        seeds = [seed[copy] for copy in copies.tolist()] if isinstance(seed, list) else [seed] * len(copies)
        is_each = isinstance(seed, list) and self.num_envs <= MOST_SEEDED_COPIES
        with self._own_randomness():
            for some, each in zip(copies.split(1) if is_each else [copies], seeds, strict=False):
                obs, _ = self._env.reset(seed=None if each is None else each % 2**31, env_ids=some)
        self._read_fields()
        # mjlab draws new noise for the other copies too, which would look as if it had reset them.
        self._obs = self._obs.index_copy(0, copies, obs[self._group][copies])
        return self._obs, dict.fromkeys(self._terms(), torch.zeros(self.num_envs))

    def step(self, actions: torch.Tensor) -> Any:
        with self._own_randomness():
            obs, reward, terminated, truncated, _ = self._env.step(actions)
        self._obs = obs[self._group]
        return self._obs, reward, terminated, truncated, self._terms()

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def _read_fields(self) -> None:
        # Copies, because most are views of buffers that the rest of the step overwrites.
        self.values = {name: torch.as_tensor(value).clone() for name, value in self._read(self._env).items()}

    def _terms(self) -> dict[str, torch.Tensor]:
        env = self._env
        paid = env.reward_manager._step_reward * (env.step_dt if env.cfg.scale_rewards_by_dt else 1)
        return {TERM_PREFIX + name: paid[:, at] for at, name in enumerate(env.reward_manager.active_terms)}

    @contextmanager
    def _own_randomness(self) -> Iterator[None]:
        """mjlab draws from torch's global generators, which other environments and rsl_rl's policy share."""
        others = [generator.get_state() for generator in self._generators]
        for generator, state in zip(self._generators, self._random_states, strict=False):
            generator.set_state(state)
        with redirect_stdout(io.StringIO()):  # It prints each seed.
            yield
        self._random_states = [generator.get_state() for generator in self._generators]
        for generator, state in zip(self._generators, others, strict=True):
            generator.set_state(state)
