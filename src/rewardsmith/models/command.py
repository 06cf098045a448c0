"""Runs any program as the model: the prompt goes to its stdin, and its stdout is the reply."""

import ast
import hashlib
import logging
import os
import re
import shlex
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from rewardsmith.config.credentials import JUDGE_KEY, MODEL_KEY, mask_keys
from rewardsmith.config.model_settings import ModelSettings, RequestSettings
from rewardsmith.models.model import MAX_RESPONSE_BYTES, Endpoint, RequestFailed, as_text
from rewardsmith.records.base import Stored, digest
from rewardsmith.records.calls import ModelCall, Request, Usage
from rewardsmith.store.cache import Store

log = logging.getLogger(__name__)

STDERR_LINES = 10
LARGEST_HASHED_BYTES = 16_000_000
_KEY_VARIABLES = (MODEL_KEY, JUDGE_KEY, "OPENAI_ADMIN_KEY")
_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_PARSING = threading.Lock()
"""Requests run in threads, and early releases of Python 3.11 can fail when two parse at once (CPython's gh-106905)."""


class _Outputs(Stored):
    """The files on a command line that the command itself has been seen to write, such as its log."""

    paths: tuple[str, ...] = ()


def command_files(settings: ModelSettings, store: Store) -> list[Path]:
    """The files on which a command's replies depend. Empty if the model is no command.

    They are the program, the files that the command line names, and the local modules that Python files among those
    import. A Python interpreter is left out, so that replies stay valid on another machine.
    """
    if not settings.command:
        return []
    program, *arguments = words = _words(settings.command)
    outputs = _outputs(settings.command, store)
    files = [path for path in _named_files(arguments) if str(path) not in outputs]
    if not Path(program).name.startswith("python") and (found := shutil.which(program)):
        files.insert(0, Path(found))
    folders = [Path(), *(path.parent for path in files), *map(Path, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    for option, module in pairwise(words):
        if option == "-m" and module.replace(".", "").isidentifier():
            files += _module_files(f"{module}.__main__", folders)
    for path in files:  # The list grows as imports are found.
        files += [imported for imported in dict.fromkeys(_imports(path, folders)) if imported not in files]
    return list(dict.fromkeys(files))


def file_digest(path: Path) -> str:
    """A digest of a file's contents, or of its size and time if it is as large as a model's weights."""
    stat = path.stat()
    if stat.st_size > LARGEST_HASHED_BYTES or not os.access(path, os.R_OK):
        return digest(stat.st_size, stat.st_mtime_ns)
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _words(command: str) -> list[str]:
    return [str(Path.home() / word[2:]) if word.startswith("~/") else word for word in shlex.split(command)]


def _named_files(arguments: list[str]) -> list[Path]:
    """Also finds the file in `--prompt=a.txt`, `@a.txt` and `sh -c 'python a.py'`."""
    parts = [part for word in arguments for part in (word, *re.split(r"[\s=@,;<>'\"()]+", word))]
    # Unlike Path.is_file, this does not raise for a word that is too long for a file's name.
    return [Path(part) for part in dict.fromkeys(parts) if os.path.isfile(part)]  # noqa: PTH113


def _outputs(command: str, store: Store) -> tuple[str, ...]:
    return (store.get_record("command_outputs", digest(command), _Outputs) or _Outputs()).paths


def _imports(path: Path, folders: list[Path]) -> Iterator[Path]:
    """The files under `folders` that the Python file `path` imports directly."""
    try:
        with _PARSING:
            nodes = list(ast.walk(ast.parse(path.read_bytes()))) if path.suffix == ".py" else []
    except (SyntaxError, ValueError):  # Running the command will report it.
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _module_files(alias.name, folders)
        elif isinstance(node, ast.ImportFrom):
            bases = list(path.absolute().parents[node.level - 1 : node.level]) if node.level else folders
            for alias in node.names:
                yield from _module_files(f"{node.module}.{alias.name}" if node.module else alias.name, bases)


def _module_files(module: str, folders: list[Path]) -> list[Path]:
    """The files under `folders` of a dotted module and of its parent packages."""
    names = module.split(".")
    stems = [folder.joinpath(*names[: depth + 1]) for folder in dict.fromkeys(folders) for depth in range(len(names))]
    return [path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()]


class Command:
    """The `Client` for a program."""

    def __init__(self, endpoint: Endpoint, requests: RequestSettings) -> None:
        self._endpoint, self._timeout_s, self._setting = endpoint, requests.timeout_s, f"{endpoint.section}.command"
        self._words = _words(str(endpoint.settings.command))
        self._running: set[subprocess.Popen[bytes]] = set()

    def close(self) -> None:
        for process in list(self._running):
            _kill(process)

    def probe(self) -> str:
        program = self._words[0]
        if not (path := shutil.which(program)):
            fix = f"Name its interpreter first, as in `python {program}`" if Path(program).is_file() else "Fix it"
            raise RequestFailed(
                f"{self._setting} begins with {program!r}, which is no program that can be found. {fix}."
            )
        return f"{self._endpoint.name}, by running {path} (not tried, since it may charge)"

    def complete(self, request: Request, store: Store) -> ModelCall:
        self.probe()
        before = {path: file_digest(path) for path in self._data_files()}
        try:
            return self._run(request, store)
        finally:
            self._record_outputs(before, store)

    def _data_files(self) -> list[Path]:
        return [path for path in _named_files(self._words[1:]) if path.suffix not in (".py", ".sh")]

    def _record_outputs(self, before: dict[Path, str], store: Store) -> None:
        """A named file that changed during the call is no input, or each call would outdate all earlier replies."""
        command = str(self._endpoint.settings.command)
        written = {str(path) for path in self._data_files() if file_digest(path) != before.get(path)}
        if new := written - set(known := _outputs(command, store)):
            store.put_record("command_outputs", digest(command), _Outputs(paths=tuple(sorted({*known, *new}))))
            log.info("%s writes to %s, so changes there renew no reply.", self._setting, ", ".join(sorted(new)))

    def _run(self, request: Request, store: Store) -> ModelCall:
        parameters = self._endpoint.parameters(request) | {"seed": request.seed}
        withheld = set(_KEY_VARIABLES) - {self._endpoint.key_variable}
        variables = {name: value for name, value in os.environ.items() if name not in withheld}
        variables |= {f"REWARDSMITH_{name.upper()}": str(value) for name, value in parameters.items()}
        # Files, unlike pipes, block neither on a program that reads nothing nor on a server that it leaves running.
        with TemporaryFile() as prompt, TemporaryFile() as out, TemporaryFile() as err:
            prompt.write(as_text(request, lambda blob: str(store.path(blob))).encode(errors="replace"))
            prompt.seek(0)
            try:
                process = subprocess.Popen(self._words, stdin=prompt, stdout=out, stderr=err, env=variables)
            except OSError as error:
                raise RequestFailed(
                    f"{self._setting} cannot start: {error.strerror}. Name its interpreter first."
                ) from None
            if trouble := self._await(process, out, err):
                raise RequestFailed(f"{self._setting} {trouble}{_last_lines(err)}", usage=Usage())
            if (status := process.returncode) or (_size(err) and not _size(out)):
                how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
                stderr, fix = _last_lines(err), "Fix it, and the same command resumes."
                if MODEL_KEY in stderr and MODEL_KEY in withheld:
                    fix = f"It is given {MODEL_KEY} only with requests.key_for=command."
                raise RequestFailed(f"{self._setting} {how if status else 'printed no reply'}. {fix}{stderr}")
            out.seek(0)
            reply = _TERMINAL_CODE.sub("", out.read(MAX_RESPONSE_BYTES).decode("utf-8-sig", errors="replace"))
        return ModelCall(request=request, model=self._endpoint.name, parameters=parameters, reply=mask_keys(reply))

    def _await(self, process: subprocess.Popen[bytes], out: IO[bytes], err: IO[bytes]) -> str | None:
        """Waits for the process. If it has to be killed, returns why."""
        deadline = time.monotonic() + self._timeout_s
        self._running.add(process)
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.05)
                if max(_size(out), _size(err)) > MAX_RESPONSE_BYTES:
                    return f"printed more than {MAX_RESPONSE_BYTES:,} bytes. Make it stop sooner."
                if process.returncode is not None:
                    return None
                if time.monotonic() > deadline:
                    return (
                        f"gave no reply within {self._timeout_s:g} s. "
                        "Raise requests.timeout_s, or lower requests.parallel."
                    )
        finally:
            _kill(process)
            self._running.discard(process)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Kills the process and its children, which may be what holds the memory or runs up the bill."""
    import psutil

    if process.poll() is None:
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
        process.kill()
        process.wait()


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _last_lines(err: IO[bytes]) -> str:
    err.seek(max(0, _size(err) - 100_000))
    text = mask_keys(_TERMINAL_CODE.sub("", err.read(100_000).decode(errors="replace")))
    lines = ["".join(filter(str.isprintable, line))[:400] for line in text.splitlines() if line.strip()]
    return "\n  ".join([" Its stderr ends:", *lines[-STDERR_LINES:]]) if lines else ""
