"""The operating system's layer, with the static rules off. Targets are the test's own files and sockets."""

import select
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from toy_rewards import LIMITS, TASK, batch, reward

from rewardsmith.errors import RewardFault, SetupError
from rewardsmith.sandbox import process, source
from rewardsmith.sandbox.program import Program

TOP = "import ctypes, io, os, resource, struct, sys, time\nlibc = ctypes.CDLL(None)\n"
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture
def program(monkeypatch):
    monkeypatch.setattr(source, "enforce_rules", lambda *_: None)
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key")
    with Program(reward("return 0"), TASK, LIMITS) as running:
        yield running


def run(program, *lines):
    program.load(reward(*lines, top=TOP))
    return program.components(batch(1))


def cause(program, *lines):
    with pytest.raises(RewardFault) as caught:
        run(program, *lines, "return 0")
    return caught.value.cause


def test_files_can_be_neither_read_nor_made(program, tmp_path):
    (tmp_path / "kept").write_text("private")
    assert cause(program, f"io.open({str(tmp_path / 'kept')!r}).read()") == "forbidden"
    assert cause(program, f"np.save({str(tmp_path / 'new')!r}, action)") == "forbidden"
    assert [path.name for path in tmp_path.iterdir()] == ["kept"]


def test_no_socket_can_be_made(program):
    for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
        assert run(program, f"return libc.socket({int(socket.AF_INET)}, {int(kind)}, 0)")["reward"] == -1


@linux
def test_even_root_cannot_change_files_fork_signal_or_lift_limits(program, tmp_path):
    assert "seccomp" in program.protections
    kept = tmp_path / "kept"
    kept.write_text("private")
    for line in [
        f"os.unlink({str(kept)!r})",
        f"os.chmod({str(kept)!r}, 0)",
        f"os.stat({str(kept)!r})",
        "os.fork() or os._exit(0)",
        "os.kill(os.getpid(), 0)",
    ]:
        assert cause(program, line) == "forbidden"
    assert cause(program, "resource.setrlimit(resource.RLIMIT_AS, (-1, -1))") in ("error", "forbidden")
    assert kept.read_text() == "private"


@linux
def test_landlock_holds_by_itself(tmp_path):
    (tmp_path / "kept").write_text("private")
    script = """
import socket, sys
from rewardsmith.sandbox.confine import landlock
"127.0.0.1".encode("idna")
if not landlock():
    sys.exit(9)
for act in (lambda: open("kept"), lambda: open("new", "w"),
            lambda: socket.socket().connect(("127.0.0.1", int(sys.argv[1])))):
    try:
        act()
        print("allowed")
    except PermissionError:
        print("denied")
"""
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = [sys.executable, "-c", script, str(server.getsockname()[1])]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        if done.returncode == 9:
            pytest.skip("this kernel has no Landlock")
        assert done.stdout.split()[:2] == ["denied", "denied"]
        if tuple(map(int, Path("/proc/sys/kernel/osrelease").read_text().split(".")[:2])) >= (6, 7):
            assert done.stdout.split()[2] == "denied"
            assert not select.select([server], [], [], 0)[0]


def test_the_child_has_no_credentials_and_nothing_heavy(program):
    names = run(program, "return {'key': 'made-up-key' in str(os.environ)}")
    assert names["key"] == 0
    assert run(program, "return len({'pydantic', 'torch', 'gymnasium'} & set(sys.modules))")["reward"] == 0
    assert psutil.Process(program._process.pid).num_threads() == 1


@pytest.mark.parametrize("line", ["ctypes.string_at(0)", "os._exit(0)", "os.abort()"])
def test_a_crash_is_the_programs_fault(program, line):
    assert cause(program, line) == "error"
    assert run(program, "return 4")["reward"] == 4


@pytest.mark.slow
def test_forged_replies_are_refused(program):
    find = ["f = sys._getframe()", "while 'replies' not in f.f_locals: f = f.f_back"]
    send = "os.write(f.f_locals['replies'].fileno(), {})"
    pack = "sys.modules['rewardsmith.sandbox.wire'].pack"
    for forged in [
        "struct.pack('<QQ', 2, 2**60)",
        "struct.pack('<QQ', 10**5, 0) + b'[' * 10**5",
        pack + "({'names': ['a'], 'scalars': []}, [np.nan])",
        pack + "({'names': ['a'], 'scalars': []}, [1, 2])",
        pack + "({'names': [[]], 'scalars': []}, [1])",
        pack + "({'cause': 'great'})",
    ]:
        with pytest.raises(RewardFault, match="interfered"):
            run(program, *find, send.format(forged), "return 0")


def test_a_stall_meets_the_wall_clock(program, monkeypatch):
    program.load(reward("import _thread", "lock = _thread.allocate_lock()", "while True: lock.acquire()"))
    monkeypatch.setattr(process, "STALL_S", 0.3)
    monkeypatch.setattr(process, "STALL_FACTOR", 0)
    with pytest.raises(RewardFault, match="timeout"):
        program.total(batch())


def test_the_parent_watches_memory_too(program):
    program.load(reward("x = np.ones(2**22)", "while True: pass"))
    program._process._limits = LIMITS.model_copy(update={"memory_mb": 40 - process._OWN_MB})
    with pytest.raises(RewardFault, match="memory"):
        program.total(batch())


def test_a_busy_child_dies_with_its_parent():
    script = """
from toy_rewards import *
from rewardsmith.sandbox.program import Program
program = Program(reward("return sum(range(10**15))"), TASK, Limits(timeout_s=100))
print(program._process.pid, flush=True)
program.total(batch())
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[1], stdout=-1) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        before = child.cpu_times().user
        while child.cpu_times().user < before + 0.05:
            time.sleep(0.02)
        parent.kill()
    for _ in range(600):
        try:
            if child.status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:
            return
        time.sleep(0.05)
    child.kill()
    pytest.fail("the child outlived its parent")


def test_each_program_gets_a_child_of_its_own_which_ends_with_it():
    used = set()
    for value in (1, 2):
        with Program(reward(f"return 0 * action[:, 0] + {value}"), TASK, LIMITS) as program:
            assert set(program.total(batch())) == {value}
            used.add(program._process.pid)
    assert len(used) == 2 and not any(map(psutil.pid_exists, used))


def test_programs_still_start_after_their_forker_was_killed():
    with Program(reward("return 0 * action[:, 0] + 1"), TASK, LIMITS) as first:
        forker = psutil.Process(first._process.pid).parent().parent()
        forker.kill()
        while forker.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
        with Program(reward("return 0 * action[:, 0] + 2"), TASK, LIMITS) as second:
            assert (set(first.total(batch())), set(second.total(batch()))) == ({1}, {2})


def test_a_child_that_the_machine_holds_up_is_not_blamed(program, monkeypatch):
    monkeypatch.setattr(process, "STALL_S", 0.3)
    monkeypatch.setattr(process, "STALL_FACTOR", 0)
    psutil.Process(program._process.pid).suspend()
    with pytest.raises(SetupError, match="no processor time"):
        program.total(batch())
