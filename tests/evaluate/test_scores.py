import numpy as np

from rewardsmith.evaluate.benchmark import benchmark


def test_touching_the_goal_and_leaving_succeeds_but_not_at_the_last_step():
    scored = benchmark([np.array([0.0, 1.0, 0.0])], "success")
    assert (scored.scores, scored.final) == ((1.0,), (0.0,))
    assert benchmark([np.array([1.0, 2.0])], "score").score == 3
