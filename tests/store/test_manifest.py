from pathlib import Path

import pytest

from rewardsmith.errors import InputError
from rewardsmith.store.files import is_unedited, refuse_edited, remove_all_unedited, write_unless_edited


def test_only_what_is_as_we_wrote_it_is_replaced_or_removed(tmp_path):
    ours, edited, theirs = (tmp_path / name for name in ("ours", "edited", "theirs"))
    for text in ("first", "second"):
        write_unless_edited(ours, text)
        write_unless_edited(edited, text)
    refuse_edited(tmp_path)
    edited.write_text("second, edited")
    theirs.write_text("theirs")
    for attempt in (
        lambda: write_unless_edited(edited, "x"),
        lambda: write_unless_edited(theirs, "x"),
        lambda: refuse_edited(tmp_path),
    ):
        with pytest.raises(InputError, match=r"(edited|theirs) is not as rewardsmith wrote it"):
            attempt()
    remove_all_unedited(tmp_path)
    assert (ours.exists(), edited.read_text(), theirs.read_text()) == (False, "second, edited", "theirs")


def test_a_cut_off_file_is_written_again(tmp_path):
    write_unless_edited(page := tmp_path / "page", "whole")
    page.write_text("wh")
    refuse_edited(tmp_path)
    write_unless_edited(page, "whole")
    assert page.read_text() == "whole"


@pytest.mark.parametrize("writes", [0, 1, 2])
def test_a_file_stays_ours_wherever_its_replacement_is_interrupted(tmp_path, monkeypatch, writes):
    write_unless_edited(page := tmp_path / "page", "old")
    replace, left = Path.replace, iter(range(writes))
    monkeypatch.setattr(Path, "replace", lambda *paths: [next(left), replace(*paths)])
    with pytest.raises(StopIteration):
        write_unless_edited(page, "new")
    assert is_unedited(page)
