"""Real searches whose files are then mixed, as an interrupted `dvc repro` leaves them, or damaged."""

import shutil
from pathlib import Path

import pytest
from sliding import SMALL, pull, slider
from tiny import files, search

from rewardsmith import api
from rewardsmith.errors import InputError
from rewardsmith.rate.search import open_search
from rewardsmith.report.views import read_search
from rewardsmith.store.layout import STAGES
from rewardsmith.tracking.contents import finished_search
from rewardsmith.tracking.mirror import mirror

pytestmark = pytest.mark.slow


@pytest.fixture
def finished(project):
    """In `old` and `new`, under equal settings and ids, with two rewards."""
    slider()
    for out, weight in (("old", 1), ("new", -1)):
        Path("mine.py").write_text(pull(weight))
        search(out, SMALL, search__start_from=["mine.py"])
    return files("old")


def after():
    return search("next", SMALL, search__after="old")


def test_new_rounds_never_get_an_old_summarys_scores(finished):
    for stage in STAGES[1:]:
        shutil.rmtree(finished.folder(stage, 1))
        shutil.copytree(files("new").folder(stage, 1), finished.folder(stage, 1))
        for use in (lambda: api.export("old"), after, lambda: read_search(finished), lambda: mirror(finished)):
            with pytest.raises(InputError, match="does not describe the stored rounds"):
                use()
        # Once a round is whole again, its episodes can be rated under its own scores.
        assert bool(open_search(Path("old")).played) == (stage == "select")
    assert not Path("export").exists()


def test_a_policy_with_one_bit_changed_is_named(finished):
    [trained] = finished.folder("train", 1).glob("*.safetensors")
    for path, use in ((trained, lambda: api.export("old")), (finished.winner_folder / "policy.safetensors", after)):
        data = bytearray(path.read_bytes())
        data[-1] ^= 64
        path.write_bytes(data)
        with pytest.raises(InputError, match=f"{path.name} is damaged"):
            use()
    with pytest.raises(InputError, match=r"policy\.safetensors is damaged"):
        finished_search(finished, read_search(finished))


def test_an_edited_winner_is_not_what_is_exported(finished, caplog):
    (finished.winner_folder / "reward.py").write_text(pull(7))
    code, _ = api.export("old")
    logged, _ = finished_search(finished, read_search(finished))
    assert pull(1) in code.read_text() and logged.texts["reward.py"] == pull(1)
    assert after().winner and "reward.py has been edited" in caplog.text
