import pytest
from toy_rewards import LIMITS, TASK, batch, reward

from rewardsmith import plugins
from rewardsmith.errors import InputError, RewardFault
from rewardsmith.verify.check import verify_reply

SPEED = reward("return next_state.speed")


def verify(reply, **options):
    return verify_reply(reply, TASK, batch(500), LIMITS, **options)


@pytest.mark.parametrize(
    "body",
    [
        ["return next_state.speed > 40"],
        ["return np.linalg.norm(next_state.hand - next_state.goal, axis=1) < 1e-4"],
        ["return (next_state.speed > 3) * np.sqrt(1 - next_state.hand[:, 0] ** 2) - 1"],
        ["return np.sqrt(1 - next_state.speed ** 2)"],
        ["open = state.hand", "open -= state.goal", "return open.astype(np.float32) @ np.float32([1, 2, 3])"],
        ["return [math.tanh(v) for v in state.speed]"],
    ],
)
def test_sparse_and_unusual_rewards_are_accepted(body):
    verdict = verify(reward(*body))
    assert verdict.ok, verdict


@pytest.mark.parametrize(
    ("code", "cause", "line"),
    [
        (reward("return {'a': state.speed, 'b': -state.speed}"), "constant", 2),
        (reward("return state.speed > np.inf"), "constant", 2),
        (reward("return np.cumsum(state.speed)"), "impure", 2),
        (reward("return state.speed / np.abs(state.speed).max()"), "impure", 2),
        (reward("return state.speed + (state.speed > 0.99).any()"), "impure", 2),
        (reward("return np.arange(len(action))"), "impure", 2),
        (reward("seen.append(1)", "return state.speed * len(seen)", top="seen = []\n"), "impure", 3),
        (reward("global t", "t += 1", "return state.speed * (t < 1e6)", top="t = 0\n"), "impure", 4),
        (reward("return {'v': state.speed, 'first': action[0, 0]}"), "shape", 2),
        ("\n\n" + SPEED.replace("reward", "compute_reward"), "signature", 3),
        (SPEED.replace("action, next_state", "next_state, action"), "signature", 1),
        ("\ufeff# Mine\r\n\r\n" + reward("return np.abs(state.x)").replace("\n", "\r\n"), "error", 4),
        ("# Mine\n\nK = 2\ndef reward(s, a, n)\n    return K\n", "syntax", 4),
        (reward("return '\ud800'"), "syntax", None),
    ],
    ids=lambda value: ascii(value)[-40:],
)
def test_refusals_name_the_files_own_line(code, cause, line):
    verdict = verify(code)
    assert (verdict.ok, verdict.cause, verdict.line) == (False, cause, line)
    assert verdict.model_dump_json()


@pytest.mark.parametrize(
    ("result", "cause", "size"),
    [
        ("[s.hand - s.goal, s.speed]", None, 4),
        ("s.hand - s.hand.mean(axis=0)", "impure", None),
        ("np.log(s.hand)", "non_finite", None),
        ("np.tile(s.hand, 171)", "shape", None),
        ("s.hand.T", "shape", None),
    ],
)
def test_own_observation(result, cause, size):
    verdict = verify(SPEED + f"def observation(s):\n    return {result}\n", own_observation=True)
    assert (verdict.cause, verdict.observation_size) == (cause, size)


def test_an_observation_is_needed_only_when_asked_for():
    assert verify(SPEED, own_observation=True).cause == "signature"
    ignored = verify(SPEED + "def observation(s):\n    return s.missing\n")
    assert ignored.ok and ignored.observation_size is None


def test_installed_checks(monkeypatch):
    class Positive:
        def check(self, code, program, task, sample):
            if program.total(sample).min() < 0:
                raise RewardFault("negative", "Never punish.")

    with pytest.raises(InputError):
        verify(SPEED, checks=["positive"])
    monkeypatch.setattr(plugins, "load", lambda group, name: {("checks", "positive"): Positive}[group, name])
    assert verify(SPEED, checks=["positive"]).cause == "negative"
    assert verify(reward("return state.speed + 1"), checks=["positive"]).ok
