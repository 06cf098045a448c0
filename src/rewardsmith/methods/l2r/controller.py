"""Model-predictive control by predictive sampling (Howell et al., 2022), on a second copy of the simulator."""

from collections.abc import Iterator
from contextlib import closing
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np

from rewardsmith.policies.actor import ActorContext, PolicyActor
from rewardsmith.records.arrays import Array, Episode, ScoredSteps, Transitions
from rewardsmith.records.policy import Policy
from rewardsmith.rewards.source import RewardSource, open_reward
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.physics import mujoco_of
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.sim.start import make_simulator

SEGMENT_S = 0.1
NOISE = (0.1, 1.0)
"""The samples' noise runs between these shares of half the action's range."""
_PLAIN = (bool, int, float, np.generic, np.ndarray)


def segment_steps(sim: Simulator) -> int:
    """For how many steps a plan holds each action. It leaves the simulator in need of a reset."""
    _, data = _mujoco(sim)
    sim.reset(0)
    began = data.time
    sim.step(np.mean(_bounds(sim), axis=0))
    elapsed = data.time - began
    return max(1, min(round(SEGMENT_S / elapsed), sim.episode_steps // 10)) if elapsed > 0 else 1


class Controller:
    """An `Actor`, to be asked every `action_repeat` steps. It keeps nothing from one episode to the next.

    Each time it tries `samples` plans of `segments` actions in `twin`: what is left of the last plan, noisy
    copies of that, and rest. It takes the first action of the one that earns most.
    """

    def __init__(self, twin: Simulator, reward: RewardSource, samples: int, segments: int) -> None:
        self.twin, self.reward, self.samples = twin, reward, samples
        self.action_repeat = segment_steps(twin)
        self.low, self.high = _bounds(twin)
        self.rest = np.tile((self.low + self.high) / 2, (segments, 1))
        self.planning_steps = 0

    def begin(self, seed: int) -> None:
        """Call it with the episode's seed, so that the twin places things as the episode does."""
        self.start = self.twin.spec.history.first(self.twin.reset(seed)[None])[0]
        self.rng = np.random.default_rng([seed, 4])
        self.plan = self.rest

    def __call__(self, sim: Simulator, row: Array) -> Array:
        now = _Moment.of(sim)
        if not sim.steps:
            self.start = row
        plans = self._sample()
        paths = [self._imagine(now, row, sim.prev_action, plan) for plan in plans]
        best = plans[int(np.argmax(self._returns(paths)))]
        # So few samples seldom cancel a motion by chance. Without plans that stop, the robot circles its goal.
        self.plan = np.concatenate([best[1:], self.rest[:1]])
        return best[0]

    def _sample(self) -> Array:
        noise = self.rng.standard_normal((self.samples - 2, *self.plan.shape))
        noise[::2] = noise[::2, :1]  # Half of them lean one way throughout.
        scales = np.geomspace(*NOISE, len(noise))[:, None, None] * (self.high - self.low) / 2
        return np.concatenate([[self.plan, self.rest], np.clip(self.plan + scales * noise, self.low, self.high)])

    def _imagine(self, now: "_Moment", row: Array, prev_action: Array, plan: Array) -> "_Path":
        now.impose(self.twin)
        history = self.twin.spec.history
        rows, outcomes, terminated, over = [], [], False, False
        actions = plan.repeat(self.action_repeat, axis=0)
        for action in actions:
            reached, terminated, truncated = self.twin.step(action)
            rows.append(reached)
            outcomes.append((np.nan, False) if self.reward.program else self.twin.outcome())
            if over := terminated or truncated:
                break
        self.planning_steps += len(rows)
        states = np.tile(row, (len(rows) + 1, 1))
        states[1:, : history.own_width] = rows
        steps = Episode(0, states, actions[: len(rows)], terminated).transitions()
        assert steps.history is not None
        steps.history[0, :-2] = prev_action
        steps.history[:, -2] += now.steps
        steps = replace(steps, start=np.broadcast_to(self.start, steps.state.shape))
        return _Path(history.along(steps), np.array(outcomes, float), over)

    def _returns(self, paths: list["_Path"]) -> Array:
        whole = Transitions.join([path.transitions for path in paths])
        path_of_step = np.repeat(np.arange(len(paths)), [len(path.transitions) for path in paths])
        outcomes = np.concatenate([path.outcomes for path in paths])
        sparse = scores = outcomes[:, 1]
        if not self.reward.program:  # A plan is no whole episode, so it meets no requirement.
            history = self.twin.spec.history
            sparse = scores = history.step_scores(history.reader(whole), outcomes)
        if self.twin.task.measure != "success":
            sparse = scores * np.array([path.over for path in paths])[path_of_step]
        return np.bincount(path_of_step, self.reward.total(ScoredSteps(whole, outcomes[:, 0], scores, sparse)))


class PlanningActor(PolicyActor):
    """Its file holds a `reward`, `samples` and `segments`. It always plans on the task's own physics."""

    def __init__(self, policy: Policy, setting: ActorContext) -> None:
        super().__init__(policy, setting)
        planner, stack = policy.about["planner"], setting.stack
        reward = stack.enter_context(open_reward(planner["reward"], setting.task, setting.limits))
        twin = stack.enter_context(closing(make_simulator(load_task(setting.task.ref.name))))
        self.controller = Controller(twin, reward, planner["samples"], planner["segments"])

    def begin(self, seed: int) -> None:
        self.controller.begin(seed)

    def __call__(self, sim: Simulator, row: Array) -> Array:
        action = self.controller(sim, row)
        self.planning_steps = self.controller.planning_steps
        return action


@dataclass(frozen=True)
class _Path:
    transitions: Transitions
    outcomes: Array
    over: bool


@dataclass(frozen=True)
class _Moment:
    """MuJoCo's state, and the plain numbers that the environment and its wrappers keep, such as step counts."""

    physics: Array
    steps: int
    attributes: list[dict[str, Any]]

    @staticmethod
    def of(sim: Simulator) -> "_Moment":
        import mujoco

        model, data = _mujoco(sim)
        physics = np.empty(mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_INTEGRATION))
        mujoco.mj_getState(model, data, physics, mujoco.mjtState.mjSTATE_INTEGRATION)
        # An array that does not own its memory looks into MuJoCo's, and the twin has its own such view.
        plain = [
            {k: v for k, v in vars(layer).items() if isinstance(v, _PLAIN) and getattr(v, "base", None) is None}
            for layer in _layers(sim.env)
        ]
        return _Moment(physics, sim.steps, plain)

    def impose(self, sim: Simulator) -> None:
        import mujoco

        model, data = _mujoco(sim)
        mujoco.mj_setState(model, data, self.physics, mujoco.mjtState.mjSTATE_INTEGRATION)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        sim.steps = self.steps
        for layer, attributes in zip(_layers(sim.env), self.attributes, strict=True):
            vars(layer).update({name: copy(value) for name, value in attributes.items()})


def _layers(env: Any) -> Iterator[Any]:
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from _layers(env.env)


def _mujoco(sim: Simulator) -> tuple[Any, Any]:
    found = mujoco_of(sim)
    assert found, "The caller refuses tasks without a MuJoCo model."
    return found


def _bounds(sim: Simulator) -> tuple[Array, Array]:
    return np.array(sim.action.low, dtype=np.float64), np.array(sim.action.high, dtype=np.float64)
