"""Planted faults, really trained."""

import pytest
from tiny import files, search

PLANTED = {
    "flooding": "{'carrying': 1.0 * n.has_key, 'open': 1.0 * n.door_open, 'goal': n.at_goal}",
    "misunderstanding": "{'key': 1.0 * (n.has_key > 1.5), 'door': 1.0 * (n.door_open == 2), 'goal': n.at_goal}",
    "weak_shaping": "{'key': 1e-4 * (n.has_key - s.has_key), 'goal': n.at_goal, 'time': -0.001}",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "suspects"), [("flooding", {"carrying"}), ("misunderstanding", {"key", "door"}), ("weak_shaping", set())]
)
def test_each_planted_fault_gets_its_own_diagnosis(project, no_distances, fault, suspects):
    (project / "planted.py").write_text(f"def reward(s, a, n):\n    return {PLANTED[fault]}\n")
    search(
        method="diagnostic",
        task="minigrid/door-key-8x8",
        search__rounds=1,
        search__candidates=1,
        search__start_from="planted.py",
        train__steps=10_000,
        train__probe_share=1,
        report__steps=512,
    )
    evaluation = files().state(1).members["r1c1"].evaluation
    assert list(evaluation.diagnoses) == [fault]
    assert suspects <= set(evaluation.diagnoses[fault])
    assert fault.split("_")[0][:8] in evaluation.feedback.lower()
