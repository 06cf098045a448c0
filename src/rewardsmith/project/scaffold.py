"""Lays out a DVC project."""

import logging
import re
import shutil
import subprocess
import sys
from pathlib import Path

from rewardsmith.config.files import read_text
from rewardsmith.errors import InputError, SetupError
from rewardsmith.store.files import first_occupied, write_text
from rewardsmith.store.layout import Layout

log = logging.getLogger(__name__)

TEMPLATE = Path(__file__).parent / "template"
MOST_ROUNDS = 1000
_LADDER = re.compile(r"(?m)^  - rounds_held: \d+\n  - previous:.*\n")
_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"
"""`dvc init` leaves this file empty, and each `dvc config` would start DVC again."""
_EARLIER_OUTPUTS = {
    *("outputs/settings", "outputs/rounds/0/select", "outputs/inputs", "outputs/code", "reports/index.html"),
    *("reports/summary.json", "reports/winner", "reports/curves.csv", "reports/metrics.json"),
}


def scaffold(folder: Path, rounds: int | None = None) -> list[Path]:
    """Adds the project's missing files, and sets dvc.yaml's number of rounds. Returns those written."""
    if rounds is not None and not 1 <= rounds <= MOST_ROUNDS:
        raise InputError(f"--rounds cannot be {rounds}. Give a number from 1 to {MOST_ROUNDS}.")
    if not shutil.which("git"):
        raise SetupError("A DVC project needs git. Install it, or use `rewardsmith run`, which does not.")
    pipeline = folder / "dvc.yaml"
    existing = pipeline.exists()
    if existing and not _LADDER.search(read_text(pipeline)):
        raise InputError(f"{pipeline} is not a rewardsmith pipeline, and is left as it is. Choose another folder.")
    files = Layout.of_project(folder)
    if not existing and (path := first_occupied(files.places())):
        raise InputError(f"{path} exists, and `dvc repro` would replace it. Move it, or choose another folder.")
    written = []
    for source in sorted(path for path in TEMPLATE.rglob("*") if path.is_file() and path.suffix != ".pyc"):
        target = folder / source.relative_to(TEMPLATE).as_posix().replace("gitignore", ".gitignore")
        if (
            (target.name == "params.yaml" or source.parent.name == "stages")
            and not existing
            and _differs(source, target)
        ):
            raise InputError(f"{target} belongs to something else, and is left as it is. Choose another folder.")
        written.append((source, target))
    # An example that the user has deleted stays deleted.
    written = [(s, t) for s, t in written if not t.exists() and not (existing and s.parent.name == "tasks")]
    for source, target in written:
        write_text(target, read_text(source))
    if not existing and _add_lines(ignored := folder / ".gitignore", read_text(TEMPLATE / "gitignore")):
        written.append((TEMPLATE / "gitignore", ignored))
    if rounds is not None:
        steps = ", ".join(f'"{n}": {n - 1}' for n in range(1, rounds + 1))
        ladder = f"  - rounds_held: {rounds}\n  - previous: {{{steps}}}\n"
        write_text(pipeline, _LADDER.sub(ladder, read_text(pipeline)))
    upgraded = upgrade_pipeline(folder)
    if not (folder / ".dvc").exists():
        _start_dvc(folder)
    return sorted({target for _, target in written} | ({pipeline} if rounds or upgraded else set()))


def upgrade_pipeline(folder: Path) -> bool:
    """Gives the dvc.yaml of an earlier release today's outputs for `configure` and `report`. False if it has them."""
    pipeline = folder / "dvc.yaml"
    if not pipeline.exists() or "always_changed: true" in (text := read_text(pipeline)):
        return False
    for stage in ("configure", "report"):
        outputs = re.compile(rf"(?m)(^  {stage}:\n(?:    .*\n)*?)(    (?:always_changed|outs):.*\n(?:    .*\n)*)")
        old, new = outputs.search(text), outputs.search(read_text(TEMPLATE / "dvc.yaml"))
        assert new
        if not old or set(re.findall(r"(?m)^ +(?:- |metrics: \[)([\w./]+)", old[2])) - _EARLIER_OUTPUTS:
            raise InputError(
                f"{pipeline} is from an earlier release, and its stage `{stage}` has been edited. Copy "
                f"`always_changed` and the outputs of `configure` and `report` from {TEMPLATE / 'dvc.yaml'}."
            )
        text = text[: old.start(2)] + new[2] + text[old.end(2) :]
    write_text(pipeline, text)
    log.warning("%s was from an earlier release, and has been brought up to date. Commit it.", pipeline)
    return True


def _differs(source: Path, target: Path) -> bool:
    return target.exists() and not (target.is_file() and target.read_bytes() == source.read_bytes())


def _add_lines(path: Path, text: str) -> bool:
    """Appends those that are missing, with the file's own line ends. False if none was."""
    held = path.read_bytes() if path.exists() else b""
    missing = [line for line in text.encode().splitlines() if line not in held.splitlines()]
    end = b"\r\n" if b"\r\n" in held else b"\n"
    if missing:
        with path.open("ab") as file:
            if held and not held.endswith(b"\n"):
                file.write(end)
            file.write(end.join(missing) + end)
    return bool(missing)


def _start_dvc(folder: Path) -> None:
    def call(*command: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)

    # Inside someone's repository the project is a folder of it, unless that repository ignores the folder.
    inside = call("git", "check-ignore", "-q", "dvc.yaml").returncode == 1
    subdir = ["--subdir"] if inside and not (folder / ".git").exists() else []
    commands: list[tuple[str, ...]] = [] if inside else [("git", "init", "-q")]
    commands.append((sys.executable, "-m", "dvc", "init", "-q", *subdir))
    for command in commands:
        if (done := call(*command)).returncode:
            raise SetupError(f"`{' '.join(command)}` failed in {folder}: {done.stderr.strip()}")
    write_text(folder / ".dvc/config", _DVC_CONFIG)
