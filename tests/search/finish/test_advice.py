from types import SimpleNamespace

import pytest

from rewardsmith.config.resolve import resolve
from rewardsmith.search.finish.notes import advice


def advised(kinds, mean, final_step=0.0):
    confirmed = SimpleNamespace(mean=mean, final_step=final_step)
    winner = SimpleNamespace(id="r1c2", reward_file="winner/reward.py", confirmed=confirmed)
    task = SimpleNamespace(measure="success", ref=SimpleNamespace(name="my task.py", success_at="any"))
    plan = SimpleNamespace(task=task, settings=resolve({"train.steps": 1000}))
    return list(advice(winner, [SimpleNamespace(kind=kind, message=f"<{kind}>") for kind in kinds], plan))


@pytest.mark.parametrize(
    ("kinds", "next_try"),
    [
        (["stops_short", "still_improving"], "-S train.steps=2000"),
        (["stops_short"], "rewardsmith train COPY.py --task 'my task.py'"),
    ],
)
def test_when_nothing_works_it_says_how_far_the_best_got_and_what_to_try(kinds, next_try):
    how_far, what_next = advised(kinds, 0.1)
    assert "that of r1c2. <stops_short>" in how_far
    assert next_try in what_next
    assert advised(kinds, 0.9) == []


def test_leaving_the_goal_is_told_unless_the_retrained_policies_stay():
    [note] = advised(["does_not_stay"], 0.95, final_step=0.4)
    assert "<does_not_stay>" in note and "evaluate.success_at=last" in note
    assert advised(["does_not_stay"], 0.95, final_step=0.88) == []
