import numpy as np
import pytest

from rewardsmith.errors import RewardsmithError
from rewardsmith.policies.actor import load_actor, standalone
from rewardsmith.records.policy import Policy
from rewardsmith.records.training import Limits
from rewardsmith.store.cache import Store

ARRAYS = {"actor.0.weight": np.ones((1, 1)), "actor.0.bias": np.zeros(1)}


@pytest.mark.parametrize(
    ("arrays", "about", "said"),
    [
        ({"actor.0.norm": np.ones(1)}, {}, "actor.0.norm"),
        ({}, {"activation": "gelu"}, "gelu"),
        ({}, {"kind": "x"}, "'x'"),
    ],
)
def test_what_a_perceptron_would_ignore_is_refused(tmp_path, arrays, about, said):
    policy, store = Policy(ARRAYS | arrays, {"layers": 1} | about), Store(tmp_path)
    with pytest.raises(ValueError, match=said):
        policy.act(np.zeros((1, 1)))
    blob = store.put_arrays(policy.arrays, policy.about)
    with pytest.raises(RewardsmithError, match=said), load_actor(blob, None, None, Limits(), store):
        pass


def test_files_without_a_kind_are_known_by_their_contents():
    assert [Policy({}, about).kind for about in ({}, {"planner": {}})] == ["mlp", "mpc"]
    assert standalone(Policy({}, {"planner": {}})) is None
