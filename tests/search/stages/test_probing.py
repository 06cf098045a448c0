import pytest
from tiny import search

from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.stages import probing


@pytest.mark.slow
def test_probes_use_the_discount_that_the_learner_will(project, monkeypatch):
    discounts, find_faults = set(), probing.find_faults
    monkeypatch.setattr(Resources, "one", lambda self, work, *arguments: work(*arguments))
    monkeypatch.setattr(probing, "find_faults", lambda s, *more: discounts.add(s.discount) or find_faults(s, *more))
    search("out", {"train.options": {"gamma": 0.25, "action_repeat": 2}}, search__rounds=1, verify__screen="audit")
    assert list(discounts) == [pytest.approx(0.5)]
