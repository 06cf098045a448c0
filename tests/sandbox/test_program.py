import os
import signal
import threading

import numpy as np
import pytest
from toy_rewards import LIMITS, TASK, batch, reward

from rewardsmith.errors import RewardFault, SetupError
from rewardsmith.records.arrays import Transitions
from rewardsmith.records.task import ActionInfo, FieldInfo
from rewardsmith.sandbox.program import Program

SPEED = reward("return next_state.speed")


@pytest.fixture(scope="module")
def program():
    with Program(SPEED, TASK, LIMITS) as running:
        yield running


def fault_of(program, code):
    with pytest.raises(RewardFault) as caught:
        program.load(code)
        program.total(batch())
    return caught.value


def test_components_are_float_rows(program):
    rows = batch(5000)
    program.load(reward("return {'z': state.hand[:, 2], 'alive': 2, 'fast': next_state.speed > 0}"))
    parts = program.components(rows)
    assert list(parts) == ["z", "alive", "fast"]
    assert all(part.dtype == np.float64 and part.shape == (5000,) for part in parts.values())
    np.testing.assert_allclose(program.total(rows), rows.state[:, 2] + 2 + (rows.next_state[:, 6] > 0))
    assert program.total(rows[:0]).shape == (0,)


def test_fields_and_discrete_actions_keep_their_shapes():
    action = ActionInfo(kind="discrete", shape=(), low=(0,), high=(2,))
    task = TASK.model_copy(update={"fields": (FieldInfo(name="grid", shape=(2, 3)),), "action": action})
    rows = np.arange(12.0).reshape(2, 6)
    with Program(reward("return state.grid[np.arange(2), 1, action]"), task, LIMITS) as program:
        assert list(program.total(Transitions(rows, np.array([[2.0], [0.0]]), rows))) == [5, 9]


@pytest.mark.parametrize(("total", "names"), [("v + 1", ["v", "one"]), ("3 * v", ["v", "one", "remainder"])])
def test_a_returned_total_is_what_is_trained_on(program, total, names):
    program.load(reward("v = state.speed", f"return {total}, {{'v': v, 'one': 1}}"))
    assert list(program.components(batch())) == names
    np.testing.assert_allclose(program.total(batch()), eval(total, {"v": batch().state[:, 6]}))


def test_a_total_that_departs_late_changes_no_names(program):
    program.load(reward("v = state.speed", "return np.minimum(v, 2), {'v': v}"))
    program.components(batch())
    fast = batch(1)
    fast.state[0, 6] = 7
    assert program.components(fast) == {"v": 2}


def test_order_is_fixed_and_names_may_not_change(program):
    program.load(reward("return {name: 1 for name in {1: 'ab', 2: 'ba', 3: 'a'}[len(action)]}"))
    assert list(program.components(batch(1))) == list(program.components(batch(2))) == ["a", "b"]
    with pytest.raises(RewardFault, match="'b' comes and goes"):
        program.components(batch(3))


def test_expected_is_the_mean_over_samples_even_if_inputs_are_overwritten(program):
    body = ["out = state.speed * next_state.speed + action[:, 0]", "action[:] = next_state.speed[:] = 9"]
    program.load(reward(*body, "return {'a': out, 'b': 1}"))
    for states, samples in [(batch(100).state, batch(128, 1)), (batch(3).state, batch(5000, 1))]:
        wanted = states[:, 6] * samples.next_state[:, 6].mean() + samples.action[:, 0].mean() + 1
        np.testing.assert_allclose(program.expected(Transitions(states, states, states), samples), wanted)


@pytest.mark.parametrize("form", ["[s.hand, s.speed]", "{'h': s.hand, 'v': s.speed}", "np.c_[s.hand, s.speed]"])
def test_observation_forms(program, form):
    program.load(SPEED + f"def observation(s):\n    return {form}\n")
    rows = batch(4).state
    np.testing.assert_array_equal(program.observe(rows), rows[:, [0, 1, 2, 6]])


def test_ordinary_numpy_and_library_code_needs_no_file(program):
    top = (
        "from dataclasses import dataclass\nfrom collections import Counter, namedtuple\n"
        "from functools import lru_cache\nfrom numpy.typing import NDArray\nfrom numpy.linalg import norm\n"
        "@dataclass(frozen=True)\nclass Weights:\n    θ: float = 2.0\nPoint = namedtuple('Point', 'x')\n"
    )
    uses = [
        "np.median(h, axis=1), np.percentile(h, 9), np.unique(h), np.isin(h, h), np.pad(h, 1), repr(h)",
        "np.linalg.svd(h), np.fft.rfft(h), np.polyfit(h[:, 0], h[:, 1], 1), np.interp(h, [0, 1], [0, 1])",
        "np.einsum('ij,ij->i', h, h, optimize=True), np.vectorize(math.erf)(h), h @ h.T, str(h.dtype)",
        "np.nanmean(h), np.cross(h, h), np.finfo(float).eps, np.emath.sqrt(h), np.lib.stride_tricks",
        "np.ma.masked_less(h, 0).sum(), np.select([h > 0], [h]), np.sort(h), np.gradient(h)",
        "Counter('ab').most_common(1), Point(1), print(h), np.histogram(h), np.corrcoef(h.T)",
    ]
    program.load(reward("h = state.hand", *uses, "return Weights().θ * norm(h, axis=1)", top=top))
    np.testing.assert_allclose(program.total(batch()), 2 * np.linalg.norm(batch().state[:, :3], axis=1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "cause", "line", "words"),
    [
        (["x = 1", "return state.pos"], "error", 3, "The fields are hand, goal, speed"),
        (["return state['hand']"], "error", 2, "attributes are hand"),
        (["if state.speed > 0:", "    return 1"], "error", 2, "np.where"),
        (["raise SystemExit(3)"], "error", 2, "SystemExit"),
        (["return reward(state, action, next_state)"], "error", 2, "RecursionError"),
        (["x = 1"], "shape", 1, "NoneType"),
        (["return {", "'a': 1,", "'b': state.hand}"], "shape", 4, "(50, 3)"),
        (["return {'a': {'b': 1}}"], "shape", 2, "dict"),
        (["return {}"], "shape", 2, "0 components"),
        (["return {str(i): 1 for i in range(257)}"], "shape", 2, "1 to 256"),
        (["return {'a\\ud800': 1}"], "shape", 2, "one line of text"),
        (["return state.speed * 1j"], "shape", 2, "complex"),
        (["c = {}", "c['a'] = np.log(state.speed)", "return c"], "non_finite", 3, "NaN"),
        (["return np.nan_to_num(state.speed / 0)"], "non_finite", 2, "beyond"),
        (["break"], "syntax", 2, "outside loop"),
        (["import os"], "forbidden", 2, "os"),
        (["from numpy import save as s"], "forbidden", 2, "numpy.save"),
        (["import numpy as n", "n.load('x')"], "forbidden", 3, "numpy.load"),
        (["open('x')"], "forbidden", 2, "open"),
        (["action.tofile('x')"], "forbidden", 2, "tofile"),
        (["return ().__class__"], "forbidden", 2, "__class__"),
        (["np.exp = abs"], "forbidden", 2, "np.exp"),
        (["return np.random.rand(50)"], "impure", 2, "np.random"),
        (["return np.ones(10**9)"], "memory", 2, "256 MB"),
        (["x = []", "while True: x.append(np.empty(10**6))"], "memory", 3, "256 MB"),
        (["while True:", "    try: x = [1] * 9999", "    except BaseException: pass"], "timeout", 2, "0.5 s"),
        (["return sum(range(10**15))"], "timeout", 1, "0.5 s"),
    ],
)
def test_faults_have_a_cause_and_a_line_and_spare_the_next_program(program, body, cause, line, words):
    fault = fault_of(program, reward(*body))
    assert (fault.cause, fault.line) == (cause, line)
    assert words in fault.message
    program.load(SPEED)
    np.testing.assert_array_equal(program.total(batch()), batch().next_state[:, 6])


def test_a_loop_at_import_is_stopped(program):
    fault = fault_of(program, "while True:\n    x = 1\n" + SPEED)
    assert (fault.cause, fault.line) == ("timeout", 1)


def test_messages_hold_no_address_or_path(program):
    message = fault_of(program, reward("raise ValueError(f'{object()} {np}\\x1b')")).message
    assert message == "ValueError: <object object> <module 'numpy' from ''>"


def test_a_flood_of_output_is_harmless(program, capfd):
    program.load(reward("print('x' * 10**7)", "return state.speed"))
    np.testing.assert_array_equal(program.total(batch()), batch().state[:, 6])
    assert capfd.readouterr() == ("", "")


def test_one_program_does_not_taint_the_next(program):
    program.load("m = np\nm.abs = np.negative\nLEFT = 1\n" + SPEED)
    program.load(reward("return np.abs(state.speed)"))
    assert (program.total(batch()) > 0).all()
    assert "NameError" in fault_of(program, reward("return LEFT")).message


def test_waiting_for_the_processor_is_not_a_timeout():
    with Program(SPEED, TASK, LIMITS.model_copy(update={"timeout_s": 0.1})) as program:
        os.kill(program._process.pid, signal.SIGSTOP)
        threading.Timer(0.4, os.kill, [program._process.pid, signal.SIGCONT]).start()
        assert len(program.total(batch())) == 50


def test_a_kill_from_outside_is_not_the_rewards_fault(program):
    program.load(SPEED)
    os.kill(program._process.pid, signal.SIGKILL)
    with pytest.raises(SetupError, match="from outside"):
        program.total(batch())
    assert len(program.total(batch())) == 50


@pytest.mark.parametrize("python", ["no-such-python", "false"])
def test_a_child_that_cannot_start_is_a_setup_error(monkeypatch, python):
    monkeypatch.setattr("sys.executable", python)
    with pytest.raises(SetupError, match="start"):
        Program(SPEED, TASK, LIMITS)


def test_on_windows_a_program_points_to_wsl(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SetupError, match="WSL"):
        patch.setattr("sys.platform", "win32")
        Program(SPEED, TASK, LIMITS)
