# ruff: noqa: F821
"""The functions that exports for mjlab and Isaac Lab share. Each copies those that it uses, and none is run here."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

# The exported file defines these.
reward: Callable[..., dict[str, torch.Tensor]]
weights_at: Callable[[float], dict[str, float]]
SHAPES: dict[str, tuple[int, ...]]
FIELDS: dict[str, Callable[[Any], Any] | None]


def component(env: Any, name: str) -> torch.Tensor:
    """A reward term. The first to be called in a step computes all the components."""
    memory = memory_of(env)
    if memory.step != env.common_step_counter:
        now, start, step = read_fields(env), SimpleNamespace(**memory.start), env.episode_length_buf
        actions, terminated = env.action_manager, env.termination_manager.terminated
        before = {"prev_action": actions.prev_action, "step": step - 1, "terminated": torch.zeros_like(terminated)}
        after = {"prev_action": actions.action, "step": step, "terminated": terminated}
        state = SimpleNamespace(**{"start": start} | before | memory.last)
        next_state = SimpleNamespace(**{"start": start} | after | now)
        memory.components = reward(state, actions.action, next_state)
        memory.last, memory.step = now, env.common_step_counter
    return memory.components[name]


def note_initial_states(env: Any) -> torch.Tensor:
    """An observation term that no policy reads. Only observations are computed between a reset and the next step."""
    if hasattr(env, "reward_manager"):  # It is also called once while the managers are being built.
        memory, has_reset = memory_of(env), env.episode_length_buf == 0
        for name, values in read_fields(env).items():
            rows = has_reset.reshape(-1, *[1] * len(SHAPES[name]))
            memory.start[name] = torch.where(rows, values, memory.start[name])
            memory.last[name] = torch.where(rows, values, memory.last[name])
    return torch.zeros(env.num_envs, 1, device=env.device)


def memory_of(env: Any) -> SimpleNamespace:
    """The fields at each episode's start and at the last step, and that step's components."""
    if not hasattr(env, "reward_memory"):
        env.reward_memory = SimpleNamespace(start=read_fields(env), last=read_fields(env), step=None)
    return env.reward_memory


def read_fields(env: Any) -> dict[str, torch.Tensor]:
    values = {}
    for name, read in FIELDS.items():
        if read is None:
            raise ValueError(f"Set FIELDS[{name!r}] in {__file__} to a function that reads it from the environment.")
        values[name] = torch.as_tensor(read(env)).to(env.device, torch.float32, copy=True).reshape(-1, *SHAPES[name])
    return values


def constant(env: Any) -> torch.Tensor:
    """A reward term of 1 at every step."""
    return torch.ones(env.num_envs, device=env.device)


def terms_of(section: Any) -> dict[str, Any]:
    """The terms of a part of a configuration, which may be a dictionary or an object. Changes reach that part."""
    return section if isinstance(section, dict) else vars(section)


def drop_reward_curricula(cfg: Any) -> None:
    """Removes the curriculum terms that would change the environment's own reward terms."""
    cfg.curriculum = cfg.curriculum or {}
    curriculum = terms_of(cfg.curriculum)
    for name, term in curriculum.items():
        params = getattr(term, "params", {})
        if params.get("reward_name", params.get("term_name")) in terms_of(cfg.rewards):
            curriculum[name] = None


def follow_schedule(env: Any, env_ids: Any, terms: dict[str, Any], steps: int) -> dict[str, float]:
    """A curriculum term. `terms` holds, for each name in WEIGHTED, its reward term and its usual weight."""
    factors = weights_at(env.common_step_counter / steps)
    for name, (term, weight) in terms.items():
        env.reward_manager.get_term_cfg(term).weight = weight * factors[name]
    return factors
