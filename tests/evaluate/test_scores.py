import numpy as np

from rewardsmith.tasks.scoring import Ending, Scorer
from rewardsmith.tasks.sim.rollout import Outcome, benchmark


def test_touching_the_goal_and_leaving_succeeds_but_not_at_the_last_step():
    scored = benchmark([Outcome(np.array([0.0, 1.0, 0.0]), Ending.TRUNCATED)], Scorer("success", "any", 3))
    assert (scored.scores, scored.final) == ((1.0,), (0.0,))
    assert benchmark([Outcome(np.array([1.0, 2.0]), Ending.TRUNCATED)], Scorer("score", "any", 2)).score == 3
