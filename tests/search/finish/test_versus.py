import json
from pathlib import Path

import pytest
from sliding import pull, slider
from typer.testing import CliRunner

from rewardsmith import api
from rewardsmith.cli.commands import app
from rewardsmith.errors import RewardFault
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.search.finish.confirm import verdict


def runs(*successes):
    flags = [[i < count for i in range(10)] for count in successes]
    return [Benchmark(scores=each, final=each) for each in flags]


@pytest.mark.parametrize(
    ("new", "mine", "rivals", "words"),
    [
        ((10, 9, 10, 9, 10), (0, 2, 1, 0, 2), 1, "b is better than a (+0.86, 95% interval +0."),
        ((0, 2, 1, 0, 2), (10, 9, 10, 9, 10), 1, "b is worse than a"),
        ((10, 10, 10), (0, 0, 0), 1, "b is better than a"),
        ((10, 10, 10), (0, 0, 0), 4, "No clear difference"),
        ((10, 10, 0), (0, 0, 0), 1, "No clear difference"),
        # If one of b's trainings in five fails, a is the better reward, and five seeds often show no failure.
        ((10,) * 5, (9,) * 5, 1, "No clear difference"),
        # Two rewards that each work half the time go 2 to 0 in one comparison of eight.
        ((10, 10), (0, 0), 1, "No clear difference"),
        ((4, 5, 6), (4, 5, 6), 1, "scored the same"),
    ],
)
def test_the_verdict_is_no_surer_than_its_evidence(new, mine, rivals, words):
    assert words in verdict("b", runs(*new), "a", runs(*mine), rivals)


@pytest.mark.parametrize(
    ("seeds", "rival", "words"), [(4, 100, "5 seeds or more"), (5, 100, "b is better"), (5, 2900, "No clear")]
)
def test_a_score_without_bounds_allows_for_a_collapse_to_the_idle_policys(seeds, rival, words):
    new, mine = ([Benchmark(scores=(score + seed,)) for seed in range(seeds)] for score in (3000, rival))
    assert words in verdict("b", new, "a", mine, others=[20])


@pytest.mark.slow
def test_confirm_tells_a_better_reward_and_finds_nothing_between_twins(project):
    Path("away.py").write_text(pull(-1))
    Path("near.py").write_text(pull(1))
    Path("twin.py").write_text("def reward(s, a, n):\n    return {'gap': float(-abs(n.x - n.goal))}\n")
    words = f"confirm away.py near.py twin.py --task {slider()} --steps 2048 --seeds 6 -S workers=1 --json"
    done = CliRunner().invoke(app, [*words.split(), "-S", "train.learner=ppo"])
    away, near, twin = json.loads(done.stdout)
    assert list(away) == ["file", "mean", "low", "high"] and away["file"] == "away.py"
    assert away["high"] < near["low"] <= near["mean"] <= near["high"] and twin == near | {"file": "twin.py"}
    assert "near.py is better than away.py" in done.stderr


@pytest.mark.slow
def test_a_refused_reward_is_named_before_anything_is_trained(project):
    Path("bad.py").write_text(pull(1).replace(".goal", ".gaol"))
    with pytest.raises(RewardFault, match=r"in bad\.py"):
        api.confirm(["reference", "bad.py"], slider(), steps=10**7, settings={"workers": 1})
