import base64
import re
import shutil

import pytest

from rewardsmith.config.model_settings import ModelSettings, RequestSettings
from rewardsmith.errors import InputError, WaitingForReplies
from rewardsmith.models.connect import connect, probe
from rewardsmith.records.calls import Message, Request
from rewardsmith.store.cache import Store


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_ROOT", str(tmp_path / "mon projet é"))
    return tmp_path / "mon projet é" / "exchange"


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "cache")


def ask(store, *requests, name="exchange"):
    return connect(ModelSettings(name=name), RequestSettings(), store).ask(requests)


def request(*messages, seed=0):
    return Request(purpose="propose", messages=messages or (Message(role="user", text="Write."),), seed=seed)


def wanted(store, folder, *requests, **options):
    """The reply files that the message asks for."""
    with pytest.raises(WaitingForReplies) as waiting:
        ask(store, *requests, **options)
    assert str(folder) in str(waiting.value)
    pairs = re.findall(r"(\S+) -> (\S+)", str(waiting.value))
    assert all((folder / prompt).exists() for prompt, _ in pairs)
    return [folder / reply for _, reply in pairs]


def test_it_waits_until_every_reply_is_there_and_then_resumes(store, folder):
    both = request(seed=0), request(seed=1)
    first, second = wanted(store, folder, *both)
    assert [path.read_text() for path in folder.glob("*.prompt.txt")] == ["Write.\n"] * 2
    first.write_text("a slip")
    second.write_bytes(b"\xef\xbb\xbf \r\n")
    assert wanted(store, folder, *both) == [second]
    first.write_text("one")
    second.write_bytes(b"\xef\xbb\xbftwo\r\nlines")
    calls = ask(store, *both)
    assert [call.reply for call in calls] == ["one", "two\nlines"]
    assert [path.name for path in folder.iterdir()] == ["answered"]


@pytest.mark.parametrize("lost", ["cache", "folder"])
def test_a_reply_outlasts_either_the_cache_or_the_folder(store, folder, lost):
    wanted(store, folder, request())[0].write_text("kept")
    calls = ask(store, request())
    shutil.rmtree(store.root if lost == "cache" else folder)
    assert ask(store, request()) == calls


def test_an_unreadable_file_is_named_and_kept(store, folder):
    [reply] = wanted(store, folder, request())
    reply.write_text("wide", encoding="utf-16")
    with pytest.raises(InputError, match=reply.name):
        ask(store, request())
    assert reply.exists()


def test_a_conversation_is_one_file_with_its_images_beside_it(store, folder):
    turns = (
        Message(role="system", text="Rules."),
        Message(role="assistant", text="Earlier."),
        Message(role="user", text="Look.", images=(store.put(b"1", ".jpg"), store.put(b"2", ".jpg"))),
    )
    wanted(store, folder, request(*turns))
    text = next(folder.glob("*.prompt.txt")).read_text()
    assert re.search(r"system.*Rules\..*assistant.*Earlier\..*user.*Look\.", text, re.DOTALL)
    assert [(folder / name).read_bytes() for name in re.findall(r"attached: (.*)\]", text)] == [b"1", b"2"]


def test_a_person_gets_a_whole_page_in_which_text_stays_text(store, folder):
    message = Message(role="user", text="<script>x</script> {{ 6 * 7 }}", images=(store.put(b"1", ".jpg"),))
    [reply] = wanted(store, folder, request(message), name="Human")
    page = next(folder.glob("*.html")).read_text(encoding="utf-8")
    assert "<script>" not in page and "&lt;script&gt;x&lt;/script&gt; {{ 6 * 7 }}" in page
    assert re.findall(r'src="(.*?)"', page) == ["data:image/jpeg;base64," + base64.b64encode(b"1").decode()]
    assert str(reply) in page


def test_the_probe_names_the_folder(folder):
    assert str(folder) in probe(ModelSettings(name="exchange"), RequestSettings())
