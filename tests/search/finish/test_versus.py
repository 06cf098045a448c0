import json
from pathlib import Path

import pytest
from sliding import pull, slider
from typer.testing import CliRunner

from rewardsmith import api
from rewardsmith.cli.commands import app
from rewardsmith.errors import RewardFault
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.search.finish.versus import verdict


def runs(*successes):
    return [Benchmark(scores=[i < count for i in range(10)]) for count in successes]


@pytest.mark.parametrize(
    ("new", "mine", "rivals", "words"),
    [
        # Differences of 0.3, 0.4 and 0.5: 0.4 ± 4.303 * 0.1 / √3. Unpaired, these would overlap.
        ((3, 7, 10), (0, 3, 5), 1, "b is better than a (+0.4, 95% interval +0.152 to +0.648, on 3 seeds)"),
        ((0, 3, 5), (3, 7, 10), 1, "b is worse than a"),
        ((3, 7, 10), (0, 3, 5), 4, "No clear difference"),
        ((10, 10, 0), (0, 0, 0), 1, "No clear difference"),
        # The seeds agree exactly, on three episodes of thirty.
        ((1, 1, 1), (0, 0, 0), 1, "No clear difference"),
        ((10, 10), (0, 0), 1, "3 seeds or more"),
        ((4, 5, 6), (4, 5, 6), 1, "scored the same"),
    ],
)
def test_the_verdict_is_paired_and_no_surer_than_its_evidence(new, mine, rivals, words):
    assert words in verdict("b", runs(*new), "a", runs(*mine), rivals)


@pytest.mark.slow
def test_confirm_tells_a_better_reward_and_finds_nothing_between_twins(project):
    Path("away.py").write_text(pull(-1))
    Path("near.py").write_text(pull(1))
    Path("twin.py").write_text("def reward(s, a, n):\n    return {'gap': float(-abs(n.x - n.goal))}\n")
    words = f"confirm away.py near.py twin.py --task {slider()} --steps 2048 --seeds 3 -S workers=1 --json"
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
