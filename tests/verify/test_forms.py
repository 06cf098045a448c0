"""Rewards for one transition, in torch, half batched or measured from the start, against their batched twins."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from toy_rewards import LIMITS, TASK, batch, reward

from rewardsmith.errors import SetupError
from rewardsmith.methods.mira.combining import HIDDEN, gated_code
from rewardsmith.methods.r_star.refit import critic_requests
from rewardsmith.records.task import FieldInfo
from rewardsmith.sandbox.program import Program
from rewardsmith.verify.check import verify_reply

SAMPLE = replace(batch(200), start=batch(200, 1).state)
# Speeds and distances that the sample never holds.
FAR = replace(batch(50, 2), next_state=40 * batch(50, 3).state, start=batch(50, 4).state)
GAP = "np.linalg.norm(next_state.hand - next_state.goal)"
EUREKA = """\
The hand must come near, and move gently.

```python
from typing import Dict, Tuple

@torch.jit.script
def closeness(a: torch.Tensor, b: torch.Tensor, temperature: float = 5.0) -> torch.Tensor:
    return torch.exp(-torch.norm(a - b, p=2, dim=-1) / temperature)

@torch.jit.script
def compute_reward(hand: torch.Tensor, goal: torch.Tensor, actions: torch.Tensor,
                   dt: float = 0.5) -> Tuple[torch.Tensor, Dict[str, torch.Tensor]]:
    near = closeness(hand, goal)
    up = torch.nn.functional.normalize(hand, dim=-1) @ torch.tensor([0.0, 0.0, 1.0], device=hand.device)
    effort = (actions**2).sum(dim=-1, keepdim=True)
    return 2 * near + up - dt * effort.squeeze(-1), {"near": near, "effort": effort}

total, parts = compute_reward(torch.zeros(4, 3), torch.ones(4, 3), torch.zeros(4, 2))
```
"""


def verify(code, task=TASK, sample=SAMPLE):
    return verify_reply(code, task, sample, LIMITS.model_copy(update={"timeout_s": 5}))


def gap(rows):
    return np.linalg.norm(rows.next_state[:, :3] - rows.next_state[:, 3:6], axis=1)


def speed(rows):
    return rows.next_state[:, 6]


@pytest.fixture(scope="module")
def paid():
    with Program(reward("return 0"), TASK, LIMITS) as program:

        def components(code, rows):
            program.load(code)
            return program.components(rows)

        yield components


def assert_twins(paid, code, twin, **tolerance):
    verdict = verify(code)
    assert verdict.ok, verdict
    for rows in (SAMPLE, FAR):
        np.testing.assert_allclose(sum(paid(verdict.code, rows).values()), twin(rows), **tolerance or {"atol": 1e-12})
    return verdict


@pytest.mark.parametrize(
    ("body", "twin"),
    [
        (
            [f"gap = {GAP}", "if gap < 1 and action[1] > 0:", "    return 1 - min(gap, 0.5)", "return float(-gap)"],
            lambda t: np.where((gap(t) < 1) & (t.action[:, 1] > 0), 1 - np.minimum(gap(t), 0.5), -gap(t)),
        ),
        (["x, y, z = next_state.hand", "return math.hypot(x, y)"], lambda t: np.hypot(*t.next_state[:, :2].T)),
        (["return next_state.speed - np.mean(action**2)"], lambda t: speed(t) - (t.action**2).mean(axis=1)),
        ([f"return 1.0 if {GAP} > 30 and action[1] > 0 else 0.0"], lambda t: (gap(t) > 30) & (t.action[:, 1] > 0)),
        (
            ["return max(next_state.speed - state.start.speed, 0) + next_state.start.hand[2]"],
            lambda t: np.maximum(speed(t) - t.start[:, 6], 0) + t.start[:, 2],
        ),
    ],
)
def test_a_reward_for_one_transition_equals_its_twin(paid, body, twin):
    verdict = assert_twins(paid, reward(*body), twin)
    assert verify(verdict.code).code == verdict.code and not verdict.warnings


def test_an_unused_import_is_dropped_and_scipy_is_there_when_used(paid):
    top = "import pandas as pd\nfrom scipy.spatial.distance import euclidean\n"
    verdict = assert_twins(paid, reward("return euclidean(next_state.hand, next_state.goal)", top=top), gap)
    assert "pandas" not in verdict.code
    assert verify(reward("return pd.isna(state.speed)", top=top)).cause == "forbidden"


def test_components_that_a_transition_leaves_out_pay_nothing_there(paid):
    body = ["parts = {'v': next_state.speed}", "if next_state.speed > 20:", "    parts['fast'] = 5", "return parts"]
    code = verify(reward(*body)).code
    assert not paid(code, SAMPLE)["fast"].any()
    np.testing.assert_array_equal(paid(code, FAR)["fast"], 5 * (speed(FAR) > 20))


def test_a_field_of_one_value_is_a_python_number_too():
    task = TASK.model_copy(update={"fields": (*TASK.fields[:2], FieldInfo(name="speed", shape=(1,)))})
    code = verify(reward("return math.exp(-abs(next_state.speed)) + next_state.speed[0]"), task).code
    with Program(code, task, LIMITS) as program:
        np.testing.assert_allclose(program.total(SAMPLE), np.exp(-abs(speed(SAMPLE))) + speed(SAMPLE))


@pytest.mark.parametrize(
    "test",
    [
        "np.linalg.norm(next_state.speed - 30) < 9",
        "(abs(next_state.speed - 30) < 9).all()",
        "abs(next_state.speed[0] - 30) < 9",
        "(next_state.speed - 30) @ (next_state.speed - 30) < 81",
        "np.linalg.norm(next_state.speed[:, None] - [30, 30], axis=0)[1] < 9",
        "np.max(np.abs(next_state.hand[:, :1] * 0 + next_state.speed[:, None] - 30)) < 9",
    ],
)
def test_a_test_of_the_whole_batch_that_the_sample_never_meets_is_paid_row_by_row(paid, test):
    code = reward("total = 1 * next_state.speed", f"if {test}:", "    total = total + 5", "return {'total': total}")
    verdict = assert_twins(paid, code, lambda t: speed(t) + 5 * (abs(speed(t) - 30) < 9))
    assert (abs(speed(FAR) - 30) < 9).any() and "Line 3" in verdict.warnings[0]


@pytest.mark.parametrize(
    ("body", "line"),
    [
        (["v = next_state.speed", "if v > 0:", "    v = v - v.mean()", "return v"], 4),
        (["v = next_state.speed", "return v / (np.sum(v) + 1e-8)"], 3),
        (["v = next_state.speed", "whole = v.sum()", "return v + v / whole"], 3),
        (["h = next_state.hand", "return np.linalg.norm(h - h.mean(axis=0), axis=-1)"], 3),
        (["d = np.linalg.norm(next_state.hand, axis=1)", "if d < 1:", "    d = d + 1", "return d"], 3),
        ([f"if {GAP} < 9 and next_state.speed > 0:", "    return 1.0", "return float(next_state.sped)"], 4),
    ],
)
def test_what_is_neither_form_is_refused_with_its_line(body, line):
    verdict = verify(reward(*body))
    assert (verdict.ok, verdict.line) == (False, line), verdict


def test_batched_code_is_left_as_it_is():
    body = ["w = np.array([3.0, 4.0])", "d = state.hand.T[0] * np.linalg.norm(w) + w[0] + action.shape[0] * 0"]
    code = reward(*body, "return {'d': d, 'e': np.sum(action, 1), 'f': sum([d, d])}", top="import numpy as np\n")
    assert (verdict := verify(code)).code == code and not verdict.warnings


@pytest.mark.slow
def test_eurekas_whole_reply_equals_its_twin_in_a_confined_child(paid):
    def twin(t):
        hand = t.next_state[:, :3]
        return 2 * np.exp(-gap(t) / 5) + hand[:, 2] / np.linalg.norm(hand, axis=1) - 0.5 * (t.action**2).sum(axis=1)

    verdict = assert_twins(paid, EUREKA, twin)
    assert verdict.components == ("near", "effort", "remainder") and "jit" not in verdict.code
    gated = gated_code(verdict.code, {name: [0, 1, 0, *[0] * 2 * HIDDEN] for name in verdict.components})
    np.testing.assert_allclose(sum(paid(gated, SAMPLE).values()), twin(SAMPLE))


@pytest.mark.slow
def test_torch_in_single_precision_and_half_batched(paid):
    code = (
        "import torch\nUP = torch.tensor([0.0, 0.0, 1.0])\ndef compute_reward(hand, speed):\n"
        "    return hand @ UP + 5 * (torch.norm(speed - 30) < 9), {}\n"
    )
    verdict = assert_twins(paid, code, lambda t: t.next_state[:, 2] + 5 * (abs(speed(t) - 30) < 9), atol=1e-5)
    assert "Line 4" in verdict.warnings[0]


@pytest.mark.parametrize(
    ("code", "cause", "words"),
    [
        ("def compute_reward(hand_pos):\n    return hand_pos.sum(-1), {}", "signature", "Did you mean 'hand'?"),
        ("import torch\ndef compute_reward(hand):\n    torch.save(hand, 'x')", "forbidden", "torch.save"),
        (reward("return torch.tensor(state.speed)", top="import torch\n"), "forbidden", "compute_reward"),
    ],
)
def test_torch_refusals_need_no_torch(monkeypatch, code, cause, words):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert (verdict := verify(code)).cause == cause and words in verdict.message


def test_only_a_reward_that_uses_torch_needs_it(monkeypatch, paid):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(SetupError, match=r"pip install 'rewardsmith\[torch\]'"):
        verify(EUREKA)
    assert_twins(paid, "def compute_reward_v2(hand, goal):\n    return np.linalg.norm(hand - goal, axis=1), {}", gap)


def test_the_start_is_sent_only_to_rewards_that_read_it(paid):
    code = reward("state.start.speed[:] += 1", "return next_state.speed - next_state.start.speed")
    assert_twins(paid, code, lambda t: speed(t) - t.start[:, 6])
    with pytest.raises(SetupError, match="without `start`"):
        paid(code, batch())
    assert len(paid(reward("return state.speed"), batch())["reward"]) == 50


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("state.start.speed", "constant"),
        ("state.speed - state.start.speed.mean()", "impure"),
        ("state.speed - state.start.speed[::-1]", "impure"),
        ("state.start.start.speed", "error"),
    ],
)
def test_the_start_is_under_the_same_rules(result, cause):
    assert verify(reward(f"return {result}")).cause == cause


def test_a_field_named_start_is_kept():
    task = TASK.model_copy(update={"fields": (*TASK.fields[:2], FieldInfo(name="start", shape=()))})
    with Program(verify(reward("return float(next_state.start)"), task).code, task, LIMITS) as program:
        np.testing.assert_array_equal(program.total(batch()), speed(batch()))


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ("1e-12 * state.speed", "2e-12"),
        ("1e30 * state.speed", "1e+30"),
        ("1e-12 * (state.speed > 40)", "1e-12"),
        ("1000 * state.speed", None),
    ],
)
def test_an_extreme_scale_is_named(result, words):
    verdict = verify(reward(f"return {result}"))
    assert verdict.ok and [words in warning for warning in verdict.warnings] == [True] * bool(words)


def test_the_prompt_offers_the_start_unless_a_field_has_its_name():
    taken = TASK.model_copy(update={"fields": (FieldInfo(name="start", shape=()),)})
    assert ["state.start" in critic_requests(task, 0)[0].messages[0].text for task in (TASK, taken)] == [True, False]


ISAAC_LAB = """\
import torch

def compute_rewards(distance):
    return torch.exp(-distance)

def _get_rewards_eureka(self) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    alive = torch.ones(self.num_envs, device=self.device)
    near = compute_rewards(torch.norm(self.hand - self.goal, dim=-1))
    effort = -0.01 * torch.sum(self.actions**2, dim=-1)
    return alive + near + effort, {"alive": alive, "near": near, "effort": effort}
"""


@pytest.mark.slow
def test_isaac_lab_eurekas_method_equals_its_twin(paid):
    verdict = assert_twins(paid, ISAAC_LAB, lambda t: 1 + np.exp(-gap(t)) - 0.01 * (t.action**2).sum(axis=1))
    assert verdict.components == ("alive", "near", "effort") and not verdict.warnings
    assert verify(verdict.code).code == verdict.code


def test_a_method_may_keep_constants_on_self_but_no_history():
    start = "def _get_rewards(self):\n    if not hasattr(self, 'kept'):\n        self.kept = {}\n"
    end = "    return self.speed - self.kept, {{}}\n"
    assert verify((start + end).format("np.ones(self.num_envs)")).ok
    verdict = verify((start + end).format("np.copy(self.speed)"))
    assert (verdict.cause, verdict.line) == ("impure", 3) and "self.kept" in verdict.message
    latched = start + "    self.kept[self.speed > 9] = 1\n" + end
    assert verify(latched.format("np.zeros(self.num_envs)")).line == 4


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (reward("return state.last_action[:, 0]"), "The previous action is `state.prev_action`"),
        ("def compute_reward(hand, prev_hand):\n    return 0, {}", "`state.hand`"),
        ("def _get_rewards_eureka(self):\n    return self.cfg.scale, {}", "The fields are hand, goal, speed"),
    ],
)
def test_a_value_that_is_no_field_gets_advice_and_no_wild_guess(code, words):
    verdict = verify(code)
    assert not verdict.ok and words in verdict.message and "Did you mean" not in verdict.message


def test_the_advice_for_the_previous_action_works(paid):
    task = TASK.model_copy(update={"fields": (*TASK.fields[:2], FieldInfo(name="last_actions", shape=(1,)))})
    code = "def compute_reward(actions, last_actions):\n    return -np.abs(actions - last_actions).sum(axis=1), {}"
    assert verify(code, task).ok
