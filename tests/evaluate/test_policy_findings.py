"""Constructed episodes of each way to fail."""

import numpy as np
import pytest
from carrying import carrying

from rewardsmith import api
from rewardsmith.evaluate.findings import PolicyRun, check_policy
from rewardsmith.records.arrays import Episode
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.training import Curves, Limits, TrainResult
from rewardsmith.rewards.source import RewardSource, open_reward
from rewardsmith.tasks.manipulation import progress

HAND, ITEM, AIM = (0, 0, 0.2), (0, 0, 0), (0, 0.2, 0.2)


def episode(hand, item, aim=AIM):
    """Straight to where they end, and then still."""
    states = np.linspace([*HAND, *ITEM, *aim], [*hand, *item, *aim], 5)
    return Episode(0, np.vstack([states, *[states[-1]] * 5]), np.zeros((9, 3)))


def found(hand, item, scores=(0, 0), reward=None, own=(1, 1, 1, 1), success=None, aim=AIM):
    benchmark = Benchmark(scores=scores[:1], final=scores[1:])
    result = TrainResult(env_steps=4, curves=Curves(own_return=own), task_curve=success or (0,) * len(own))
    run = PolicyRun(carrying(), [episode(hand, item, aim)], benchmark, result, reward or RewardSource("sparse"))
    return {finding.kind: finding for finding in check_policy(run)}


@pytest.mark.parametrize(
    ("hand", "item", "scores", "kinds", "words"),
    [
        (HAND, ITEM, (0, 0), ["object_unreached", "no_better_than_idle"], "no nearer to `item` than 20.0 cm"),
        ((0, 0, 0.01), ITEM, (0, 0), ["object_unmoved"], "within 1.0 cm"),
        ((0, 0.15, 0.15), (0, 0.15, 0.15), (0, 0), ["stops_short"], "rises 15.0 cm, and ends 7.1 cm from `aim`"),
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


def test_a_rising_return_is_not_called_improvement_while_success_falls(project):
    assert "still_improving" not in found(HAND, ITEM, own=range(6), success=(0, 0, 0.04, 0.04, 0.02, 0.02))
    assert "stayed at 0" in found(HAND, ITEM, own=range(6))["still_improving"].message


def test_a_hand_that_goes_to_the_goal_without_the_object_is_not_said_to_stand_still(project):
    said = found(AIM, ITEM)
    assert "straight towards `aim`, and ends 0.0 cm from `aim`" in said["object_unreached"].message
    assert said["no_better_than_idle"].message.startswith("`item` gets hardly nearer to `aim`")


def test_height_is_mentioned_only_if_the_goal_is_higher(project):
    assert "rises" not in found((0, 0.1, 0), (0, 0.1, 0), aim=(0, 0.2, 0))["stops_short"].message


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
