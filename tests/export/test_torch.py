"""`export --format torch`: the same components as the verified reward, on any device, or a refusal with its line."""

import runpy
import sys
from contextlib import ExitStack, nullcontext
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from cart import WEAK, cart
from tiny import search

from rewardsmith import api
from rewardsmith.errors import InputError
from rewardsmith.sandbox.program import Program
from rewardsmith.store.workspace import WINNER, Workspace

pytestmark = [pytest.mark.usefixtures("project"), pytest.mark.slow]

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

TASK = """
import gymnasium as gym
import numpy as np
from rewardsmith import Field, Requirement, Task

class Points(gym.Env):
    observation_space, action_space = gym.spaces.Box(-9, 9, (7,), np.float64), gym.spaces.Box(-1, 1, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(np.zeros(3))[0], {}

    def step(self, action):
        return np.append(self.np_random.normal(size=6), self.np_random.integers(2)), 0.0, False, False, {}

AXIS = np.array([0.0, 0.6, 0.8])

def along(points, scale=2):
    return scale * (points @ AXIS)

def near(radius):
    return lambda s: np.linalg.norm(s.hand - s.goal, axis=1) < radius

task = Task(
    env=Points, goal="Reach.", max_steps=20,
    fields={
        "hand": Field(obs=slice(0, 3), doc="m"), "goal": Field(obs=slice(3, 6)), "touch": Field(obs=6),
        "touched": Field(update=lambda last, s: last | (s.touch > 0), initial=False),
    },
    requirements={
        "close": Requirement(near(1.0), min=0.9),
        "far": Requirement(near(3.0), min=0.9),
        "height": Requirement(lambda s: np.abs(along(s.hand)) * ~s.touched, max=1),
        "rate": Requirement(lambda s, a, n: abs(a - s.prev_action).mean(axis=1), max=0.1),
    },
)
"""
NUMPY = """
import numpy as np
from numpy.linalg import norm

UP = np.array([0, 0, 1])
GAINS = {"grip": np.array([0.5, 0.25, 1.0])}
RADIUS = np.sqrt(2)  # ≈ 1.41


def reward(state, action, next_state) -> dict[str, np.ndarray]:
    gap = next_state.hand
    gap -= next_state.goal  # It writes to its input.
    distance = norm(gap, axis=1)
    near = distance < RADIUS
    staged = np.zeros(len(action))
    staged += np.where(state.touch, 1.0, np.maximum(0.0, 1 - distance))
    return {
        "staged": staged * (1 - near) + near.astype(float),
        "turn": np.cross(gap, UP)[:, 0] + gap @ UP + np.einsum("bi,i->b", gap, GAINS["grip"]),
        "spread": gap.std(axis=1) + np.median(gap[:, :2], axis=1) + gap.max(axis=1) + np.sort(gap, axis=1)[:, 1],
        "soft": -(np.hypot(distance, 1) - 1) + np.clip(distance, 0, np.abs(gap[:, 0])),
        "pieces": np.interp(distance, [0, 1, 3], [2, 1, 0]) + np.select([near, distance < 3], [2, distance], -1),
        "best": np.max([gap[:, 0], gap[:, 1]], axis=0) + (gap > 0).mean(axis=1) + np.full(len(action), np.pi),
        "moved": np.sum((state.hand - state.start.hand - [0, 0, 0.1]) ** 2, axis=-1, keepdims=True)[:, 0],
        "time": -next_state.step / 20 - 100 * next_state.terminated,
        "alive": 0.5,
    }
"""
EUREKA = """
import torch

def compute_reward(hand: torch.Tensor, actions, last_actions):
    lift = (hand * torch.tensor([0.0, 0.0, 1.0])).max(dim=1)[0]
    rate = (actions - last_actions).abs().sum(dim=1)
    return lift - 2 * rate, {"lift": lift, "rate": -rate}
"""


@pytest.fixture(scope="module", autouse=True)
def _one_child_with_torch():
    """Each check would start a sandbox of its own, which takes seconds to import torch."""
    children = {}

    def program(code, info, limits, allow_torch=False):
        if not allow_torch:
            return Program(code, info, limits)
        if info.ref not in children:
            children[info.ref] = stack.enter_context(Program(code, info, limits, allow_torch=True))
        return nullcontext(children[info.ref])

    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setattr("rewardsmith.export.torch_reward.Program", program)
        yield


def exported(code, format="torch"):
    Path("task.py").write_text(TASK)
    Path("reward.py").write_text(code)
    [path] = api.export("reward.py", "out.py", task="task.py", format=format)
    return runpy.run_path(str(path))


def transition(convert=lambda values: values):
    rng = np.random.default_rng(0)

    def state(**more):
        values = {name: rng.normal(size=(50, 3)) for name in ("hand", "goal", "prev_action")}
        values |= {name: rng.integers(2, size=50).astype(float) for name in ("touch", "touched")}
        values |= {"step": rng.integers(20, size=50), "terminated": rng.random(50) < 0.5}
        return SimpleNamespace(**{name: convert(each) for name, each in values.items()}, **more)

    return state(start=state()), convert(rng.normal(size=(50, 3))), state()


def on(device, dtype):
    return lambda values: torch.tensor(values, device=device, dtype=dtype if values.dtype == float else None)


def test_numpy_becomes_torch_on_the_inputs_device_and_type():
    reward = exported(NUMPY)["reward"]
    text = Path("out.py").read_text()
    assert "numpy" not in text and "np." not in text and "# It writes to its input." in text
    assert "torch.clamp_min(1 - distance, 0.0)" in text and "hand (B, 3): m" in text
    wanted = runpy.run_path("reward.py")["reward"](*transition())
    for dtype in (torch.float64, torch.float32):
        inputs = transition(on(DEVICE, dtype))
        found = reward(*inputs)
        assert list(found) == list(wanted) and {part.dtype for part in found.values()} == {dtype}
        for name, values in wanted.items():
            np.testing.assert_allclose(found[name].cpu(), np.broadcast_to(values, 50), atol=1e-5)
        assert torch.equal(inputs[2].hand, transition(on(DEVICE, dtype))[2].hand)
    # This device has no values, so anything that is left on the CPU, or read back from the device, fails.
    assert {part.device.type for part in reward(*transition(on("meta", torch.float32))).values()} == {"meta"}


def test_requirements_are_measured_from_the_fields_in_a_managers_terms(monkeypatch):
    """Isaac Lab cannot run here. Plain objects stand in for it, so this shows only that the file is consistent."""
    names = ("ObservationGroupCfg", "ObservationTermCfg", "RewardTermCfg")
    monkeypatch.setitem(sys.modules, "isaaclab.managers", SimpleNamespace(**dict.fromkeys(names, SimpleNamespace)))
    code = "def reward(s, a, n):\n    return {'gain': n.close - s.close + n.far, 'costs': -n.height - n.rate}"
    export = exported(code, "isaaclab")
    sim, rewards = SimpleNamespace(dt=0.005), SimpleNamespace(old=None)
    cfg = SimpleNamespace(sim=sim, decimation=4, rewards=rewards, observations=SimpleNamespace(), curriculum=None)
    export["use_reward"](cfg)

    state, action, next_state = transition(on(DEVICE, torch.float32))
    lengths = torch.zeros(50, device=DEVICE)
    env = SimpleNamespace(num_envs=50, device=DEVICE, reward_manager=None, episode_length_buf=lengths)
    note_initial_states = cfg.observations.reward_memory.term.func
    with pytest.raises(ValueError, match=r"Set FIELDS\['hand'\]"):
        note_initial_states(env)
    export["FIELDS"].update({name: attrgetter(f"now.{name}") for name in export["FIELDS"]})
    env.now = state
    note_initial_states(env)
    env.now, env.common_step_counter, env.termination_manager = next_state, 1, next_state
    env.action_manager = SimpleNamespace(action=action, prev_action=state.prev_action)
    found = {name: term.func(env, **term.params).cpu() * term.weight * 0.02 for name, term in vars(rewards).items()}

    s, a, n = transition()
    before, after = (np.linalg.norm(each.hand - each.goal, axis=1) for each in (s, n))
    np.testing.assert_allclose(found["gain"], 1.0 * (after < 1) - (before < 1) + (after < 3), atol=1e-5)
    height = np.abs(2 * n.hand @ [0, 0.6, 0.8]) * (1 - n.touched)
    np.testing.assert_allclose(found["costs"], -height - abs(a - s.prev_action).mean(axis=1), atol=1e-5)


def test_eurekas_form_keeps_its_total():
    reward = exported(EUREKA)["reward"]
    found = reward(*transition(on(DEVICE, torch.float32)))
    state, action, next_state = transition(on("cpu", torch.float32))
    wanted, _ = runpy.run_path("reward.py")["compute_reward"](next_state.hand, action, state.prev_action)
    assert list(found) == ["lift", "rate", "remainder"]
    torch.testing.assert_close(sum(found.values()).cpu(), wanted)
    assert reward(*transition(on("meta", torch.float32)))["lift"].is_meta


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("np.unwrap(n.hand, axis=1)[:, 2]", r"line 3, `x = np.unwrap.*np.unwrap has no torch form"),
        ("1.0 if n.touch > 0 else 0.0", "one transition at a time"),
        ("n.hand[:, ::-1][:, 0]", r"line 3, `x = n.hand.*torch fails"),
        ("(n.touch + 1e9) - 1e9", r"line 4.*'x' is off by up to 1 in float32"),
    ],
)
def test_a_reward_without_an_equal_in_torch_is_refused(value, message):
    with pytest.raises(InputError, match=message):
        exported(f"import numpy as np\ndef reward(s, a, n):\n    x = {value}\n    return {{'x': x}}\n")
    assert not Path("out.py").exists()


def test_a_steered_winner_brings_its_schedule_and_says_how_it_differs():
    Path("weak.py").write_text(WEAK.replace("abs(action[:, 1])", "next_state.fuel"))
    given = {"search.start_from": ["weak.py"], "search.rounds": 1, "search.candidates": 1}
    search("out", given, task=cart(), train__steer=True, train__steps=1500)
    Path("cart.py").unlink()
    [path] = api.export("out", "steered.py", format="torch")
    assert "DIFFERS FROM WHAT WAS CONFIRMED" in path.read_text()
    result = Workspace.of_run(Path("out")).confirmation().rewards[WINNER][0].result
    steered = runpy.run_path(str(path))["steered_reward"]
    state, action = SimpleNamespace(speed=torch.ones(1)), torch.ones(1, 2)
    final = steered(state, action, state, progress=1)
    assert final["burn"].item() == pytest.approx(-1e-4 * result.weights["burn"], rel=1e-3)
    assert final["alive_bonus"].item() == pytest.approx(result.alive_bonus, rel=1e-3)
    assert steered(state, action, state, progress=0)["burn"].item() == pytest.approx(-1e-4)
    with pytest.raises(InputError, match="The formats are gymnasium, torch"):
        api.export("out", format="jax")
