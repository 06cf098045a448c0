from collections import Counter
from itertools import permutations
from math import e

import numpy as np
import pytest
from numpy.random import default_rng
from searches import Search, member
from toy_rewards import LIMITS, TASK, batch, reward

from rewardsmith.generate.splice import splice, splice_briefs
from rewardsmith.sandbox.program import Program

FORMS = {
    "literal": """import numpy as np

SCALE = 5.0

def size(v):
    return np.linalg.norm(v, axis=1)

def reward(state, action, next_state):
    # How far is left to go.
    d = size(next_state.hand - next_state.goal)
    return {
        "reach": 1.0 - np.tanh(SCALE * d),  # dense
        "arrived": d < 0.9,
    }
""",
    "same names, other meanings": """import numpy as np
from numpy import abs, cos

SCALE = 0.25
UNUSED = 3

def size(v):
    return SCALE * abs(v).sum(axis=1)

def reward(state, action, next_state):
    d = size(action)
    effort = -d
    d = size(state.hand)
    return {"reach": cos(d), "effort": effort}
""",
    "short parameters": """def reward(s, a, s2):
    action = np.abs(a[:, 0])
    state = s2.speed - s.speed
    return {"θ ‖a‖ \\"x\\"": action * state, "alive": 1.2}
""",
    "variable": """from __future__ import annotations
import math
from typing import Any

WEIGHTS = {"fast": 2.0}
WEIGHTS["slow"] = math.pi

def reward(state: Any, action: Any, next_state: Any) -> dict:
    '''Fast — ≈ 2 m/s.'''
    parts: dict = dict(fast=WEIGHTS["fast"] * next_state.speed)
    parts["slow"] = -WEIGHTS["slow"] * parts["fast"] ** 2
    return parts

if __name__ == "__main__":
    WEIGHTS = None
""",
    "total and dict": """import numpy as np\r
def reward(state, action, next_state):\r
    parts = {"rise": next_state.hand[:, 2] - state.hand[:, 2], "calm": -np.abs(state.speed)}\r
    total = sum(parts.values())\r
    return total, parts\r
""",
    "total and literal": reward("a, b = state.speed, action[:, 1]", 'return a - b, {"a": a, "b": -b}'),
    "bare": reward("d = np.abs(next_state.goal).max(axis=1)", "r = 2.0 - d", "r += d < 0.5", "return r"),
    "one line": "def reward(s, a, n): return -np.square(a).sum(axis=1)",
    "in place": reward(
        "action = np.clip(action, -0.5, 0.5)",
        "bonus = np.zeros(len(action))",
        "view = bonus",
        "view[next_state.speed > 0] = 1.0",
        "pieces = []",
        "for axis in range(2):",
        "    pieces.append(action[:, axis] ** 3)",
        "def soft(x):",
        "    return np.tanh(x / width)",
        "width = 0.3",
        'return {"bonus": bonus, "cubes": sum(soft(d) for d in pieces), "push": action[:, 0]}',
    ),
}


@pytest.fixture(scope="module")
def components():
    with Program(FORMS["bare"], TASK, LIMITS) as program:

        def run(code):
            program.load(code)
            return program.components(batch())

        yield run


@pytest.mark.slow
@pytest.mark.parametrize(("host", "donor"), list(permutations(FORMS, 2)))
def test_each_splice_adds_one_of_the_donors_components_and_changes_none(components, host, donor):
    code, waiting, rng = FORMS[host], list(components(FORMS[donor]).values()), default_rng(0)
    while waiting:
        before, code = components(code), splice(code, FORMS[donor], rng)
        after = components(code)
        for name, values in before.items():
            np.testing.assert_allclose(after.pop(name), values)
        [added] = after.values()
        [match] = [index for index, values in enumerate(waiting) if np.allclose(values, added)]
        del waiting[match]
    assert splice(code, FORMS[donor], rng) is None


def test_the_child_keeps_the_hosts_text_and_gains_only_what_is_needed():
    assert (
        splice(FORMS["literal"], FORMS["same names, other meanings"], default_rng(0))
        == """import numpy as np
from numpy import abs as abs_2

SCALE = 5.0

def size(v):
    return np.linalg.norm(v, axis=1)

SCALE_2 = 0.25

def size_2(v):
    return SCALE_2 * abs_2(v).sum(axis=1)

def reward(state, action, next_state):
    d_2 = size_2(action)
    effort = -d_2

    # How far is left to go.
    d = size(next_state.hand - next_state.goal)
    return {
        "effort": effort,
        "reach": 1.0 - np.tanh(SCALE * d),  # dense
        "arrived": d < 0.9,
    }
"""
    )


def test_a_helper_that_both_have_is_not_copied():
    donor = FORMS["literal"].replace('"arrived": d < 0.9', '"effort": -size(action)')
    assert splice(FORMS["literal"], donor, default_rng(0)).count("def size") == 1


def test_an_equal_helper_over_another_constant_is_copied(components):
    top = "K = {}\ndef scale(x):\n    return K * x\n"
    host, donor = (reward(f'return {{"k{k}": scale(state.speed)}}', top=top.format(k)) for k in (2, 3))
    child = components(splice(host, donor, default_rng(0)))
    np.testing.assert_allclose(child["k3"], 1.5 * child["k2"])


def test_the_same_computation_under_other_names_is_not_lacking():
    host = reward("d = state.speed", 'return {"go": 2 * d}')
    assert splice(host, 'def reward(s, a, n):\n v = s.speed\n return {"run": 2 * v}', default_rng(0)) is None


@pytest.mark.slow
def test_the_seed_picks_the_component():
    def children():
        return [splice(FORMS["bare"], FORMS["in place"], default_rng(seed)) for seed in range(20)]

    assert children() == children()
    assert len(set(children())) == 3


@pytest.mark.parametrize(
    "code",
    [
        "",
        "def reward(:",
        reward("return helper(state)", top="def helper(s):\n    return {'a': s.speed}\n"),
        reward("return {k: state.speed for k in 'ab'}"),
        reward("parts = {'a': state.speed + 1}", "parts['a'] *= 2", "return parts"),
        reward("x = state.speed + 1", "parts = {'a': x}", "x *= 2", "return parts"),
        reward("if len(action):", "    return {'a': state.speed}", "return {'a': 0}"),
        reward("gap = next_state.hand", "gap -= next_state.goal", "return {'a': gap[:, 0]}"),
    ],
)
def test_code_that_cannot_be_taken_apart_is_neither_host_nor_donor(code):
    assert splice(code, FORMS["literal"], default_rng(0)) is None
    assert splice(FORMS["literal"], code, default_rng(0)) is None


def test_a_component_that_would_change_its_meaning_is_not_moved():
    shadowing = reward("max = state.speed", "return {'a': max}")
    assert splice(shadowing, reward("return {'b': max(1, 2) * state.speed}"), default_rng(0)) is None
    capturing = reward("return {'b': sum(a * action[:, 0] for a in (1, 2))}")
    assert splice(FORMS["short parameters"], capturing, default_rng(0)) is None


@pytest.mark.slow
def test_parents_are_distinct_and_drawn_by_softmax():
    state = Search().play(
        member("good", 1600, code=FORMS["bare"], group=1),
        member("poor", 1400, code=FORMS["one line"]),
        member("broken", "failed", code=FORMS["literal"]),
    )
    briefs = splice_briefs(state.state, 400, default_rng(0))
    drawn = Counter((brief.operator, brief.parents, brief.group) for brief in briefs)
    assert set(drawn) == {("splice", ("good", "poor"), 1), ("splice", ("poor", "good"), 0)}
    assert drawn["splice", ("good", "poor"), 1] / 400 == pytest.approx(e / (1 + e), abs=0.06)


def test_there_are_no_briefs_without_two_suitable_parents():
    search = Search()
    for new in (member("a", 1), member("b", "refused"), member("twin of a", 0)):
        assert splice_briefs(search.play(new).state, 3, default_rng(0)) == []
    search.play(member("c", 0, code=FORMS["literal"]))
    assert [len(splice_briefs(search.state, count, default_rng(0))) for count in (0, 3)] == [0, 3]
