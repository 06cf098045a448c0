import pytest

from rewardsmith.pipeline import distances
from rewardsmith.tasks.coverage import untrained


@pytest.fixture(autouse=True)
def _no_training_for_distances(monkeypatch):
    """It would take longer than these tests, which read no distance."""
    monkeypatch.setattr(distances, "coverage_set", lambda info, resources: untrained(info.ref.name, resources.store))
