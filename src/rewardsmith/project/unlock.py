"""Frees a DVC project that a killed DVC left locked: `python -m rewardsmith.project.unlock [FOLDER]`."""

import sys
from pathlib import Path

import psutil


def unlock(project: Path) -> bool:
    """Whether there was a stale lock to delete.

    A kill can leave the file half written, or naming a process id that has since gone to another program.
    """
    lock = project / ".dvc" / "tmp" / "rwlock"
    if not lock.exists() or lock.read_bytes() == b'{"write": {}, "read": {}}' or _dvc_runs_in(project.resolve()):
        return False
    lock.unlink(missing_ok=True)
    return True


def _dvc_runs_in(project: Path) -> bool:
    for process in psutil.process_iter(["cmdline", "cwd"]):
        words, folder = process.info["cmdline"] or [], process.info["cwd"]
        # The program, its script or its `-m` module. With `--cd`, DVC changes its own folder.
        if any(Path(word).name == "dvc" for word in words[:3]) and Path(folder or project).is_relative_to(project):
            return True
    return False


if __name__ == "__main__" and unlock(Path(*sys.argv[1:2])):
    print("Removed the lock that a killed DVC left behind.", file=sys.stderr)
