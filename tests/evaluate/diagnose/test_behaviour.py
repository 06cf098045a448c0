"""Hand-made episodes of each way to fail."""

import numpy as np
import pytest
from carrying import carrying

from rewardsmith import api
from rewardsmith.evaluate.diagnose.behaviour import Trial, findings
from rewardsmith.records.arrays import Episode
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.training import Curves, Limits, TrainResult
from rewardsmith.rewards.source import RewardSource, open_reward
from rewardsmith.tasks.handling import progress

HAND, ITEM, AIM = (0, 0, 0.2), (0, 0, 0), (0, 0.2, 0.2)


def episode(hand, item):
    """Straight to where they end, and then still."""
    states = np.linspace([*HAND, *ITEM, *AIM], [*hand, *item, *AIM], 5)
    return Episode(0, np.vstack([states, *[states[-1]] * 5]), np.zeros((9, 3)))


def found(hand, item, scores=(0, 0), reward=None, own=(1, 1, 1, 1)):
    trial = Trial([episode(hand, item)], Benchmark(scores=scores[:1], final=scores[1:]))
    result = TrainResult(env_steps=4, curves=Curves(own_return=own), task_curve=(0,) * len(own))
    return {f.kind: f for f in findings(trial, result, reward or RewardSource("sparse"), carrying(), None)}


@pytest.mark.parametrize(
    ("hand", "item", "scores", "kinds", "words"),
    [
        (HAND, ITEM, (0, 0), ["object_unreached", "no_better_than_idle"], "no nearer to `item` than 20.0 cm"),
        ((0, 0, 0.01), ITEM, (0, 0), ["object_unmoved"], "within 1.0 cm"),
        ((0, 0.15, 0.15), (0, 0.15, 0.15), (0, 0), ["stops_short"], "rises 15.0 cm, and ends 7.1 cm"),
        ((0, 0.2, 0), (0, 0.2, 0), (0, 0), ["stops_short", "not_lifted"], "z 20.0 cm"),
        ((0, -0.2, 0), (0, -0.2, 0), (0, 0), ["wrong_way"], "ends 44.7 cm"),
        (AIM, AIM, (1, 0), ["does_not_stay"], "100% of the episodes"),
        (AIM, AIM, (1, 1), [], ""),
    ],
)
def test_each_failure_is_named_with_its_figures(project, hand, item, scores, kinds, words):
    said = found(hand, item, scores)
    assert list(said) == kinds
    assert words in "".join(finding.message for finding in said.values())


def test_only_a_rising_curve_is_still_improving(project):
    assert "still_improving" in found(HAND, ITEM, own=(0, 1, 2, 3, 4, 5))
    assert "still_improving" not in found(HAND, ITEM, own=(0, 5, 4, 5, 4, 5))
    assert not found(AIM, AIM, (1, 1), own=(0, 1, 2, 3, 4, 5))


@pytest.mark.parametrize(("pull", "flat"), [("np.minimum(n.item[:, 1], 0.1)", True), ("n.item[:, 1]", False)])
def test_a_reward_that_is_flat_where_the_policy_stops_is_blamed(project, pull, flat):
    with open_reward(f"def reward(s, a, n):\n    return {{'pull': {pull}}}", carrying(), Limits()) as reward:
        said = found((0, 0.15, 0.15), (0, 0.15, 0.15), reward=reward)
    assert ("flat_reward" in said) == flat


def test_lifting_halfway_is_more_progress_than_touching_and_as_much_as_shoving_all_the_way(project):
    ends = [(HAND, ITEM), (ITEM, ITEM), ((0, 0.1, 0.1),) * 2, ((0, 0.2, 0),) * 2, (AIM, AIM)]
    assert [progress([episode(*end)], carrying()) for end in ends] == pytest.approx([0, 0.25, 0.625, 0.625, 1])


@pytest.mark.slow
def test_train_compares_a_task_without_roles_with_an_idle_policy(project):
    (project / "fall.py").write_text("def reward(s, a, n):\n    return -1 - 0.01 * a[:, 0] ** 2\n")
    result = api.train("fall.py", "mujoco/inverted-pendulum", steps=600, episodes=3)
    assert [each["kind"] for each in result.diagnosis][:2] == ["no_better_than_idle", "ends_early"]
