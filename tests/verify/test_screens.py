import numpy as np
import pytest
from toy_rewards import LIMITS, TASK, reward

from rewardsmith.methods.card.screen import success_order
from rewardsmith.methods.gran_turismo.screen import alignment
from rewardsmith.records.arrays import Episode
from rewardsmith.records.evaluation import Preference
from rewardsmith.sandbox.program import Program


@pytest.fixture
def program():
    with Program(reward("return {'speed': next_state.speed}"), TASK, LIMITS) as running:
        yield running


def at(speed, steps=4):
    return Episode(0, np.full((steps + 1, 7), speed), np.zeros((steps, 2)))


def test_successes_must_out_earn_the_best_failure_per_step(program):
    wins, flags = [at(v) for v in (0.9, 0.8, 0.7, 0.6, 0.3)], [True] * 5 + [False] * 2
    assert success_order(program, [*wins, at(0.1), at(0.5, steps=100)], flags, 0.8) is None
    feedback = success_order(program, [*wins, at(0.1), at(0.65)], flags, 0.8)
    assert all(part in feedback for part in ("accuracy 0.60", "success earns 0.3", "speed: 0.65"))
    assert success_order(program, [at(0.1, 3), at(0.1, 7)], [True, False], 0.8)
    assert success_order(program, wins, [False] * 5, 0.8) is None
    assert success_order(program, [], [], 0.8) is None


def test_alignment_is_tau_b(program):
    episodes = {"a": at(3), "b": at(2), "c": at(1), "d": at(1)}

    def score(*judged):
        return alignment(program, episodes, [Preference(first=x, second=y, share=s) for (x, y), s in judged])

    agreeing = [("ab", 1), ("cb", 0), ("ac", 1), ("bd", None), ("az", 0)]
    assert score(*agreeing) == 1
    # Two concordant, one discordant, one tied by the judge alone and two by the reward alone.
    mixed = [("ab", 1), ("ac", 1), ("bc", 0), ("ad", 0.5), ("cd", 1), ("dc", 1)]
    assert score(*mixed) == pytest.approx(1 / np.sqrt(4 * 5))
    assert score() is score(("ab", 0.5)) is score(("cd", 1)) is None
    program.load(reward("return -next_state.speed"))
    assert score(*agreeing) == -1
