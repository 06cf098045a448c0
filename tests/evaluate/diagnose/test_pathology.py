import pytest

from rewardsmith.methods.mira.pathologies import pathologies
from rewardsmith.records.training import Combination

RISING, FLAT = (0.0, 0.2, 0.5), (0.3, 0.4, 0.32)


def combination(gate=1.0, agreement=0.8):
    shares = {"a": 0.5, "b": 0.5}
    return Combination(
        code="", gates={"a": 2 - gate, "b": gate}, influence=shares, plain_influence=shares, agreement=agreement
    )


@pytest.mark.parametrize(
    ("learned", "curve", "measure", "found"),
    [
        (combination(), RISING, "success", {}),
        (combination(), FLAT, "success", {"plateau": ()}),
        (combination(agreement=None), (0, 0, 0), "success", {"plateau": ()}),
        (combination(gate=0.05), RISING, "success", {"dead_factor": ("b",)}),
        (combination(agreement=0.1), RISING, "success", {"poor_fit": ()}),
        (combination(gate=0.05, agreement=0.1), (0.95, 0.95, 0.95), "success", {}),
        (combination(), (-100, -95, -90), "score", {}),
        (combination(), (-100, -95, -97), "score", {"plateau": ()}),
    ],
)
def test_pathologies_by_hand(learned, curve, measure, found):
    assert {each.kind: each.components for each in pathologies(learned, curve, measure)} == found
