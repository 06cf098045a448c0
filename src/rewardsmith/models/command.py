"""Any program as the model: the prompt on its stdin, the reply on its stdout."""

import os
import re
import shlex
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from rewardsmith.config.model_settings import RequestSettings
from rewardsmith.models.endpoint import Endpoint
from rewardsmith.models.model import MAX_RESPONSE_BYTES, Failed
from rewardsmith.models.plain import as_text
from rewardsmith.records.calls import ModelCall, Request
from rewardsmith.records.caps import Usage
from rewardsmith.store.cache import Store

STDERR_LINES = 10
_SECRET = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class Command:
    def __init__(self, endpoint: Endpoint, requests: RequestSettings) -> None:
        self._at, self._timeout_s, self._setting = endpoint, requests.timeout_s, f"{endpoint.section}.command"
        words = shlex.split(str(endpoint.settings.command))
        self._words = [str(Path.home() / word[2:]) if word.startswith("~/") else word for word in words]
        self._running: set[subprocess.Popen[bytes]] = set()

    def close(self) -> None:
        for process in list(self._running):
            _end(process)

    def probe(self) -> str:
        program = self._words[0]
        if not (path := shutil.which(program)):
            fix = f"Name its interpreter first, as in `python {program}`" if Path(program).is_file() else "Mend it"
            raise Failed(f"{self._setting} begins with {program!r}, which is no program that can be found. {fix}.")
        return f"{self._at.name}, by running {path} (not tried, since it may charge)"

    def complete(self, request: Request, store: Store) -> ModelCall:
        self.probe()
        parameters = self._at.parameters(request) | {"seed": request.seed}
        variables = {f"REWARDSMITH_{name.upper()}": str(value) for name, value in parameters.items()}
        # Files, unlike pipes, block neither on a program that reads nothing nor on a server that it leaves running.
        with TemporaryFile() as prompt, TemporaryFile() as out, TemporaryFile() as err:
            prompt.write(as_text(request, lambda blob: str(store.path(blob))).encode(errors="replace"))
            prompt.seek(0)
            try:
                process = subprocess.Popen(
                    self._words, stdin=prompt, stdout=out, stderr=err, env=os.environ | variables
                )
            except OSError as error:
                raise Failed(f"{self._setting} cannot start: {error.strerror}. Name its interpreter first.") from None
            if trouble := self._await(process, out, err):
                raise Failed(f"{self._setting} {trouble}{_last_lines(err)}", usage=Usage())
            if (status := process.returncode) or (_size(err) and not _size(out)):
                how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
                raise Failed(
                    f"{self._setting} {how if status else 'printed no reply'}. Mend it, and the same command resumes."
                    f"{_last_lines(err)}"
                )
            out.seek(0)
            reply = _TERMINAL_CODE.sub("", out.read(MAX_RESPONSE_BYTES).decode("utf-8-sig", errors="replace"))
        return ModelCall(request=request, model=self._at.name, parameters=parameters, reply=reply)

    def _await(self, process: subprocess.Popen[bytes], out: IO[bytes], err: IO[bytes]) -> str | None:
        """Why it had to be ended, if it had."""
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
            _end(process)
            self._running.discard(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    """With what it started, which may be what holds the memory or runs up the bill."""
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
    text = _TERMINAL_CODE.sub("", err.read(100_000).decode(errors="replace"))
    for name, value in os.environ.items():
        if _SECRET.search(name) and len(value.strip()) >= 8:
            text = text.replace(value.strip(), "[key]")
    lines = ["".join(filter(str.isprintable, line))[:400] for line in text.splitlines() if line.strip()]
    return "\n  ".join([" Its stderr ends:", *lines[-STDERR_LINES:]]) if lines else ""
