# ruff: noqa: F821
"""What the export of a steered reward adds to `runtime`. It is copied as text, and not run here."""

import warnings
from array import array
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from rewardsmith.train.controller import MEASURING_EPISODES, Controller, Limit

# The exported file defines these. The declarations are not copied.
make_unsteered_env: Callable[..., Any]
task: Any
LIMITS: dict[str, tuple[Any, ...]]
CAN_FALL: bool
WEIGHT_RANGES: dict[str, tuple[float, float]]
STEER_EVERY: int


def make_training_env(render_mode: str | None = None, *, whole_episodes: bool = False) -> "SteeringWrapper":
    """`make_unsteered_env`, with the controller that the reward was confirmed with."""
    return SteeringWrapper(make_unsteered_env(render_mode, whole_episodes=whole_episodes))


class SteeringWrapper(gymnasium.Wrapper):
    """Multiplies the reward's components by `controller.weights`, and adds `controller.alive_bonus`.

    Call `adjust_weights` every `STEER_EVERY` steps. `info["reward_components"]` stays unweighted.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        limits = {name: Limit(*values) for name, values in LIMITS.items()}
        has_success = task.success is not None
        self.controller = Controller(limits, can_fall=CAN_FALL, has_success=has_success, ranges=WEIGHT_RANGES)
        self._past_components = array("d")
        self._measuring_env: Any = None

    def step(self, action: Any) -> Any:
        obs, _, terminated, truncated, info = self.env.step(action)
        controller = self.controller
        controller.observe(info["reward_components"], info["requirement_measures"])
        if controller.steps == 3 * STEER_EVERY and self._measuring_env is None:
            warnings.warn("This reward may miss its limits unless you call env.adjust_weights(policy).", stacklevel=2)
        components = [info["reward_components"][name] for name in controller.weights]
        self._past_components.extend(components)
        return obs, float(self._rewards(np.array(components))), terminated, truncated, info

    def adjust_weights(self, policy: Callable[[Any], Any]) -> float:
        """Measures the policy in a second environment, moves the weights, and returns the share of episodes it passed.

        `policy` takes one observation and returns its action, without exploration noise.
        """
        if self._measuring_env is None:
            self._measuring_env = make_unsteered_env(whole_episodes=True)
        seeds = np.random.default_rng(self.controller.steps).integers(2**30, size=MEASURING_EPISODES)
        lengths, ends = zip(*(self._episode(policy, seed) for seed in seeds.tolist()), strict=True)
        values = {name: [end["requirements"][name] for end in ends] for name in LIMITS}
        success = np.mean([end["success_alone"] for end in ends]) if self.controller.has_success else 1.0
        self.controller.adjust(values, lengths, float(success))
        return float(np.mean([end["benchmark_score"] for end in ends]))

    def past_rewards(self) -> Any:
        """The reward of every step so far at the present weights, oldest first, for a replay buffer."""
        return self._rewards(np.array(self._past_components).reshape(self.controller.steps, -1))

    def _rewards(self, components: Any) -> Any:
        return components @ np.array(list(self.controller.weights.values())) + self.controller.alive_bonus

    def _episode(self, policy: Callable[[Any], Any], seed: int) -> tuple[int, dict[str, Any]]:
        """Its length, and the `info` of its last step."""
        (obs, info), length, ended = self._measuring_env.reset(seed=seed), 0, False
        while not ended:
            obs, _, terminated, truncated, info = self._measuring_env.step(policy(obs))
            length, ended = length + 1, terminated or truncated
        return length, info

    def close(self) -> None:
        if self._measuring_env is not None:
            self._measuring_env.close()
        super().close()
