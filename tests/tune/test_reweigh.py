"""A reward's file gets new numbers where its author would have put them, and nothing else in it changes."""

import textwrap
from contextlib import contextmanager

import numpy as np
import pytest
from rail import rail

from rewardsmith.errors import InputError
from rewardsmith.methods.tune.reweigh import open_tunable
from rewardsmith.records.training import Limits
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.tasks.sim.describe import describe

FACTORS = {"ahead": 2.0, "effort": 5.0}


@contextmanager
def opened(text):
    task = describe(rail(), Store.default())
    with open_tunable(text, task, Store.default(), Limits()) as reward:
        yield reward, task


def both(marked):
    """The file before and after. `«old»new»` marks each change."""
    before, after = [], []
    for piece in textwrap.dedent(marked).lstrip("\n").split("«"):
        old, new, rest = piece.split("»") if "»" in piece else ("", "", piece)
        before.append(old + rest)
        after.append(new + rest)
    return "".join(before), "".join(after)


FILES = {
    "literals": '''
        """Mine, in µ-steps."""
        import unittest

        def reward(state, action, next_state):
            return {
                "ahead": (next_state.x - 0.5) * «1.5»3.0»,  # Onwards!
                "effort":   «-0.1»-0.5» * action[:, 0] ** 2,
            }

        if __name__ == "__main__":
            unittest.main()
            print({"ahead": 1.0})
    ''',
    "named constants": """
        class Scales:
            forward = «4»8.0»

        EFFORT: float = «1e-2»0.05»  # per N²

        def reward(state, action, next_state):
            cost = -EFFORT * action[:, 0] ** 2
            return dict(ahead=Scales.forward * next_state.x, effort=cost)
    """,
    "a shared constant, and none": """
        K = 0.5

        def reward(state, action, next_state):
            effort = K * action[:, 0] ** 2
            return {"ahead": «K * next_state.x - effort»2.0 * (K * next_state.x - effort)», "effort": -«»5.0 * »effort}
    """,
    "a constant that a branch out of reach reads too": """
        K = 0.5

        def reward(state, action, next_state):
            far = 1.0 * (next_state.x > 100 * K)
            return {"ahead": «»2.0 * »K * next_state.x, "effort": «-1»-5.0» * abs(action[:, 0]), "far": far}
    """,
    "a table of weights": """
        SIGMAS = {"ahead": 0.25}
        WEIGHTS = {"ahead": «1.0»2.0», "effort": «-0.2»-1.0»}

        def reward(state, action, next_state):
            terms = {"ahead": 2 ** (next_state.x / SIGMAS["ahead"]), "effort": action[:, 0] ** 2}
            return {name: WEIGHTS[name] * term for name, term in terms.items()}
    """,
    "a total": """
        def reward(state, action, next_state):
            ahead = next_state.x
            effort = «0.1»0.5» * action[:, 0] ** 2
            total = «»2.0 * »ahead - effort
            return total, {"ahead": «»2.0 * »ahead, "effort": -effort}
    """,
    "per step": """
        import math

        def reward(state, action, next_state):
            parts = {"effort": «-0.5»-2.5» * math.fabs(float(action[0]))}
            if next_state.x > 0:
                parts["ahead"] = «3.0»6.0»
            else:
                parts["ahead"] = «»2.0 * »float(next_state.x)
            return parts
    """,
    "torch": """
        import torch

        @torch.jit.script
        def compute_reward(x: torch.Tensor, actions: torch.Tensor):
            ahead = «2.0»4.0» * torch.tanh(x)
            effort = -torch.sum(actions**2, dim=-1) * «0.01»0.05»
            return ahead + effort, {"ahead": ahead, "effort": effort}
    """,
}


@pytest.mark.parametrize("form", [pytest.param(form, marks=[pytest.mark.slow] * (form == "torch")) for form in FILES])
def test_only_the_numbers_change(project, form):
    before, after = both(FILES[form])
    with opened(before) as (reward, _):
        assert reward.text(FACTORS) == after
        assert reward.text(dict.fromkeys(FACTORS, 1.0)) == before


COMPUTED_NAMES = """\
import numpy as np

# Names that no search of the text can find.
def reward(state, action, next_state):
    parts = dict(zip("ahead effort".split(), [next_state.x, -np.abs(action[:, 0])]))
    return parts["ahead"] + parts["effort"], parts
"""
RARE_BONUS = """\
def reward(state, action, next_state):
    hit = next_state.x > 50
    return next_state.x + hit * 10, {"ahead": next_state.x, "effort": 10 * hit}
"""


@pytest.mark.parametrize("text", [COMPUTED_NAMES, RARE_BONUS], ids=["computed names", "a bonus never seen"])
def test_a_component_without_a_sure_place_is_scaled_as_it_is_returned(project, text):
    with opened(text) as (reward, task):
        code = reward.code(FACTORS)
    assert "with_factors(" in code
    steps = sample(task.ref.name, Store.default())[:64]
    steps.next_state[::2] = 60.0
    with Program(text, task, Limits()) as program:
        old = program.components(steps)
        program.load(code)
        new = program.components(steps)
    assert new.keys() == old.keys()
    assert old["effort"].any()
    for name, factor in FACTORS.items():
        np.testing.assert_allclose(new[name], factor * old[name])


def test_weights_are_reported_as_written_and_a_constant_is_recognised(project):
    text = """\
W = {"off": 0.0}
def reward(state, action, next_state):
    x = next_state.x
    return {"ahead": x, "effort": -0.1 * abs(action[:, 0]), "off": W["off"] * x, "alive": 0.5}
"""
    with opened(text) as (reward, _):
        assert reward.weights == {"ahead": 1.0, "effort": -0.1, "off": 0.0, "alive": 0.5}
        assert reward.constant() == ("alive", 0.5)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("next_state.x - action[:, 0] ** 2", "single component"),
        ('2 * next_state.x + state.x, {"now": next_state.x, "before": state.x}', "not the sum of its components"),
    ],
)
def test_a_reward_without_weights_to_tune_is_refused(project, returned, message):
    with (
        pytest.raises(InputError, match=message),
        opened(f"def reward(state, action, next_state):\n    return {returned}\n"),
    ):
        pass
