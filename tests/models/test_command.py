import shlex
import sys

import psutil
import pytest
from tiny import files, reward, search

from rewardsmith.config.model_settings import ModelSettings, RequestSettings
from rewardsmith.config.resolve import resolve
from rewardsmith.config.values import parse_assignments
from rewardsmith.errors import InputError, SetupError
from rewardsmith.models.connect import connect, probe
from rewardsmith.records.calls import Message, Request
from rewardsmith.store.cache import Store


def program(folder, code, *arguments):
    (folder / "my model.py").write_text(f"import os, sys, time\n{code}\n")
    return " ".join([shlex.join([sys.executable, "-S", str(folder / "my model.py")]), *arguments])


def ask(folder, command, *messages, seeds=(0,), timeout_s=60, **more):
    messages = messages or (Message(role="user", text="héllo"),)
    model = connect(ModelSettings(command=command, **more), RequestSettings(timeout_s=timeout_s), Store(folder))
    return [call.reply for call in model.ask([Request(purpose="propose", messages=messages, seed=s) for s in seeds])]


def test_the_prompt_goes_in_and_the_reply_comes_out_once_for_each_seed(tmp_path):
    command = program(tmp_path, "print(input(), os.environ['REWARDSMITH_SEED'], os.environ['REWARDSMITH_MAX_TOKENS'])")
    assert ask(tmp_path, command, seeds=(1, 2), max_tokens=9) == ["héllo 1 9\n", "héllo 2 9\n"]


@pytest.mark.parametrize("edited", ["my model.py", "style.txt", "helper.py", "parts/deep.py"])
def test_editing_the_program_or_a_file_that_it_uses_renews_its_replies(tmp_path, monkeypatch, edited):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "parts").mkdir()
    for name, text in {"style.txt": "", "helper.py": "from parts import deep\n", "parts/deep.py": ""}.items():
        (tmp_path / name).write_text(text)
    command = program(tmp_path, "import helper\nprint(time.time_ns())", "--style=style.txt")
    first = ask(tmp_path, command)
    assert ask(tmp_path, command) == first
    original = (tmp_path / edited).read_text()
    (tmp_path / edited).write_text(original + "# edited\n")
    assert ask(tmp_path, command) != first
    (tmp_path / edited).write_text(original)
    assert ask(tmp_path, command) == first


@pytest.mark.parametrize("command", ["./ask", f"{sys.executable} -S -m ask", "sh -c './ask --brief'"])
def test_the_program_is_found_however_it_is_started(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for reply in ("one", "three"):
        (tmp_path / "ask").write_text(f"#!/bin/sh\necho {reply}\n")
        (tmp_path / "ask").chmod(0o755)
        (tmp_path / "ask.py").write_text(f"print({reply!r})\n")
        assert ask(tmp_path, command) == [f"{reply}\n"]


@pytest.mark.parametrize("exists", [False, True])
def test_a_log_that_the_command_writes_renews_nothing(tmp_path, exists):
    calls = tmp_path / "calls.txt"
    if exists:
        calls.touch()
    command = program(tmp_path, "open(sys.argv[1], 'a').write('.')\nprint('ok')", str(calls))
    for _ in range(3):
        ask(tmp_path, command, seeds=(1, 2))
    assert calls.read_text() == ".."


def test_no_shell_reads_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = program(tmp_path, "print(sys.argv[1:])", "$HOME", "'a b'", ">", "made")
    assert ask(tmp_path, command) == ["['$HOME', 'a b', '>', 'made']\n"]
    assert not (tmp_path / "made").exists()


def test_turns_are_marked_and_images_are_named_by_their_files(tmp_path):
    blob = Store(tmp_path).put(b"jpeg", ".jpg")
    turns = Message(role="assistant", text="before"), Message(role="user", text="look", images=(blob,))
    [reply] = ask(tmp_path, program(tmp_path, "print(sys.stdin.read())"), *turns)
    assert "===== assistant =====\n\nbefore" in reply
    assert f"look\n\n[attached: {Store(tmp_path).path(blob)}]" in reply


def test_a_program_may_ignore_a_long_prompt_and_print_colours_and_broken_text(tmp_path):
    command = program(tmp_path, r"os.write(1, b'\xef\xbb\xbf\x1b[1mok\x1b[0m \xff')")
    assert ask(tmp_path, command, Message(role="user", text="x" * 10**6)) == ["ok \ufffd"]


@pytest.mark.parametrize(
    ("ending", "words"),
    [("print('half'); sys.exit(3)", "status 3"), ("os.kill(os.getpid(), 9)", "signal 9"), ("", "printed no reply")],
)
def test_a_failure_gives_the_last_lines_without_the_key_and_is_not_saved(tmp_path, monkeypatch, ending, words):
    monkeypatch.setenv("MY_API_KEY", "sk-0123456789")
    noise = "for n in range(50): print('line', n, os.environ['MY_API_KEY'], file=sys.stderr, flush=True)"
    with pytest.raises(SetupError, match=words) as raised:
        ask(tmp_path, program(tmp_path, f"{noise}\n{ending}"))
    assert str(raised.value).splitlines()[1:] == [f"  line {n} [key]" for n in range(40, 50)]
    assert ask(tmp_path, program(tmp_path, "print('mended')")) == ["mended\n"]


def test_a_timeout_ends_the_program_and_what_it_started(tmp_path):
    command = program(tmp_path, "os.fork() or print(os.getpid(), file=sys.stderr, flush=True)\ntime.sleep(600)")
    with pytest.raises(SetupError, match=r"requests\.timeout_s") as raised:
        ask(tmp_path, command, timeout_s=1)
    child = int(str(raised.value).split()[-1])
    running = psutil.wait_procs([psutil.Process(child)] if psutil.pid_exists(child) else [], timeout=1)[1]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in running)


def test_endless_output_is_cut_short(tmp_path):
    with pytest.raises(SetupError, match="printed more than"):
        ask(tmp_path, program(tmp_path, "while True: print('x' * 10**6); time.sleep(0.001)"))


def test_the_probe_finds_the_program_and_does_not_run_it(tmp_path):
    assert sys.executable in probe(ModelSettings(command=program(tmp_path, "sys.exit(1)")), RequestSettings())
    with pytest.raises(SetupError, match="Name its interpreter first"):
        probe(ModelSettings(command=[str(tmp_path / "my model.py")]), RequestSettings())


@pytest.mark.parametrize("typed", ["python  bin/m.py --stop 'a: #b'", '[python, bin/m.py, --stop, "a: #b"]'])
def test_a_command_is_a_line_or_a_list_and_needs_no_name(typed):
    settings = resolve(parse_assignments([f"model.command={typed}"]))
    assert (settings.proposer, settings.model.command) == ("model", "python bin/m.py --stop 'a: #b'")


@pytest.mark.parametrize(
    ("values", "fix"),
    [
        ({"model.command": "python 'm.py"}, "closing quotation"),
        ({"model.command": " "}, "name a program"),
        ({"model.command": "m", "model.base_url": "http://127.0.0.1:1"}, "Keep one"),
        ({"model.command": "m", "model.name": "exchange"}, "Keep one"),
    ],
)
def test_a_command_that_cannot_be_meant_is_refused(values, fix):
    with pytest.raises(InputError, match=fix):
        resolve(values)


@pytest.mark.slow
def test_a_search_runs_on_a_command_within_its_cap(project):
    command = program(project, f"open('calls', 'a').write('.')\nprint({reward(5)!r})")
    summary = search(model__command=command, search__candidates=1, caps__model_calls=1)
    assert (summary.stopped_by, summary.winner.id, (project / "calls").read_text()) == ("caps.model_calls", "r1c1", ".")
    assert files().proposals(1).candidates[0].calls[0].model == summary.model
    assert "my model.py" in summary.model


@pytest.mark.slow
def test_a_finished_search_asks_an_edited_program_again(lone_project):
    (lone_project / "calls").touch()
    for mark, calls in ((5, "."), (5, "."), (6, "..")):
        command = program(lone_project, f"open(sys.argv[1], 'a').write('.')\nprint({reward(mark)!r})", "calls")
        search(model__command=command, search__candidates=1, search__rounds=1)
        assert f"near_{mark}" in (lone_project / "out/winner/reward.py").read_text()
        assert (lone_project / "calls").read_text() == calls
