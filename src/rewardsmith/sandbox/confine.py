"""Restricts the calling process for good, with resource limits, Landlock and seccomp. The child calls `confine`."""

import contextlib
import ctypes
import os
import resource
import struct
import sys
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)

# All that computing on arrays and answering over a pipe needs, as numbered on (x86_64, aarch64).
_SYSTEM_CALLS = {
    "read": (0, 63),
    "write": (1, 64),
    "mmap": (9, 222),
    "mprotect": (10, 226),
    "munmap": (11, 215),
    "brk": (12, 214),
    "rt_sigreturn": (15, 139),
    "sched_yield": (24, 124),
    "mremap": (25, 216),
    "madvise": (28, 233),
    "setitimer": (38, 103),
    "getpid": (39, 172),
    "exit": (60, 93),
    "futex": (202, 98),
    "restart_syscall": (219, 128),
    "clock_gettime": (228, 113),
    "exit_group": (231, 94),
}
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}


def confine(memory_mb: int) -> list[str]:
    """Applies every protection that this system has, and gives the names of those that are now in force."""
    linux = sys.platform == "linux"
    if linux:
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        _lower(resource.RLIMIT_AS, in_use + memory_mb * 2**20)
    # Landlock needs a descriptor, which the limits then deny; the filter denies setting limits.
    held = {"landlock": linux and landlock(), "rlimits": rlimits(), "seccomp": linux and seccomp()}
    return [name for name, holds in held.items() if holds]


def rlimits() -> bool:
    """No new descriptor (so no file or socket), no new process, no growing file, no core dump."""
    for limit in (resource.RLIMIT_CORE, resource.RLIMIT_FSIZE, resource.RLIMIT_NPROC, resource.RLIMIT_NOFILE):
        _lower(limit, 0)
    return True


def landlock() -> bool:
    """Denies all files and, as far as the kernel's version can, TCP and signals to other processes."""
    create_ruleset, restrict_self = 444, 446
    version = _call("syscall", create_ruleset, 0, 0, 1)
    if version < 1:
        return False
    file_rights = {1: 13, 2: 14, 3: 15, 4: 15}.get(version, 16)
    rights = struct.pack("QQQ", 2**file_rights - 1, 3 * (version >= 4), 3 * (version >= 6))
    ruleset = _call("syscall", create_ruleset, rights, len(rights), 0)
    if ruleset < 0:
        return False
    held = _no_new_privileges() and _call("syscall", restrict_self, ruleset, 0) == 0
    os.close(ruleset)
    return held


def seccomp() -> bool:
    """Makes every system call outside `_SYSTEM_CALLS` fail. Unlike resource limits, it binds root too."""
    machine = os.uname().machine
    if machine not in _ARCHITECTURES or sys.maxsize < 2**32:
        return False
    column, architecture = _ARCHITECTURES[machine]
    numbers = [pair[column] for pair in _SYSTEM_CALLS.values()]
    load, jump_if_equal, give = 0x20, 0x15, 0x06
    deny, allow = 0x00050001, 0x7FFF0000
    steps = [
        (load, 0, 0, 4),
        (jump_if_equal, 0, len(numbers) + 1, architecture),
        (load, 0, 0, 0),
        *((jump_if_equal, len(numbers) - i, 0, number) for i, number in enumerate(numbers)),
        (give, 0, 0, deny),
        (give, 0, 0, allow),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    set_seccomp, filter_mode = 22, 2
    return _no_new_privileges() and _call("prctl", set_seccomp, filter_mode, program, 0, 0) == 0


def _no_new_privileges() -> bool:
    return _call("prctl", 38, 1, 0, 0, 0) == 0


def _call(function: str, *arguments: int | bytes) -> int:
    return getattr(_LIBC, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))


def _lower(limit: int, value: int) -> None:
    # Refused only where the hard limit is lower already.
    with contextlib.suppress(ValueError):
        resource.setrlimit(limit, (value, value))
