from pathlib import Path

import numpy as np
import pytest

from rewardsmith.cli.console import console
from rewardsmith.errors import InputError, SetupError
from rewardsmith.records.arrays import Episode
from rewardsmith.records.training import TrainResult
from rewardsmith.store.cache import Store, read_arrays
from rewardsmith.store.files import write_bytes
from rewardsmith.store.workspace import Workspace


def test_a_truncated_record_or_blob_counts_as_never_made(tmp_path):
    store = Store(tmp_path)
    store.put_record("shelf", "key", TrainResult(env_steps=7))
    blob = store.put(b"weights", ".bin")
    assert store.get_record("shelf", "key", TrainResult).env_steps == 7
    for path in (tmp_path / "shelf/key.json", store.path(blob)):
        path.write_bytes(path.read_bytes()[:5])
    assert store.get_record("shelf", "key", TrainResult) is None
    assert not store.has(blob)
    assert store.get(store.put(b"weights", ".bin")) == b"weights"


def test_a_newer_format_is_refused(tmp_path):
    store = Store(tmp_path)
    store.put_record("shelf", "key", TrainResult(format=99))
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        store.get_record("shelf", "key", TrainResult)


def test_episodes_keep_every_digit_of_their_actions(tmp_path):
    store, rng = Store(tmp_path), np.random.default_rng(0)
    episode = Episode(5, rng.random((4, 3)), rng.random((3, 2)))
    [back] = store.get_episodes(store.put_episodes([episode]))
    assert back.seed == 5
    assert np.array_equal(back.actions, episode.actions)
    assert np.allclose(back.states, episode.states)


def test_a_write_that_fails_names_the_file(tmp_path):
    (tmp_path / "file").write_text("kept")
    with pytest.raises(SetupError, match=r"Cannot write .*inner"):
        write_bytes(tmp_path / "file" / "inner", b"")
    assert (tmp_path / "file").read_text() == "kept"


def test_a_cached_blob_with_a_changed_byte_is_restored_from_the_search(tmp_path):
    store, files = Store(tmp_path / "cache"), Workspace.of_run(tmp_path / "out")
    blob = store.put(b"weights", ".safetensors")
    files.keep_blobs(files.folder("train", 1), [blob], store)
    store.path(blob).write_bytes(b"weighty")
    with pytest.raises(InputError, match="Run the search again"):
        store.get(blob)
    files.restore_blobs(store)
    assert store.get(blob) == b"weights"


def test_a_truncated_array_file_is_named(tmp_path):
    store = Store(tmp_path)
    path = store.path(store.put_arrays({"x": np.ones(9)}))
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(InputError, match=f"{path.name} is damaged"):
        read_arrays(path)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_anywhere_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"), console():
        Path("/dev/full").write_text("x")
    assert "Free some space" in capsys.readouterr().err
