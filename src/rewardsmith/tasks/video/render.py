"""Renders recorded episodes as frames or as an mp4, by replaying their actions.

Frames are drawn in a child process, which stays for later calls: MuJoCo picks its OpenGL backend at import, a
bad backend can abort the process, and nothing else here needs OpenGL.
"""

import atexit
import json
import logging
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from rewardsmith.errors import SetupError
from rewardsmith.records.arrays import Array, Episode
from rewardsmith.tasks.loading.catalog import task_ref

log = logging.getLogger(__name__)

VIDEO_FRAMES = 60
VIDEO_PX = 256
SILENCE_LIMIT_S = 600


def rendering_problem(task_name: str) -> str | None:
    """One line on why the task cannot be drawn here and what to do, or None if it can."""
    try:
        _renderer.render(task_name, None)
    except SetupError as error:
        return str(error)
    return None


def frames(task_name: str, episode: Episode, steps: Sequence[int], px: int, *, original: bool = False) -> list[Array]:
    """Upright RGB pictures of `episode.states[steps]`, with `px` as the longer side. No others are drawn.

    `original` says which simulator recorded the episode. Raises SetupError if the task cannot be drawn.
    """
    wanted = sorted({int(step) for step in steps})
    if not wanted:
        return []
    if wanted[0] < 0 or wanted[-1] > len(episode):
        raise ValueError(f"The episode has states 0 to {len(episode)}, not {wanted[0]} to {wanted[-1]}.")
    actions = episode.actions[: wanted[-1]].tolist()
    request = {"seed": int(episode.seed), "actions": actions, "steps": wanted, "px": px, "original": original}
    pictures, rows = zip(*_renderer.render(task_name, request), strict=True)
    recorded = episode.states[wanted]
    # A NaN stands for a state that was not recorded, and compares as no drift.
    recorded = recorded[:, : len(rows[0])]  # The environment holds no running fields or measures.
    if (np.abs(np.array(rows) - recorded) > 1e-3 * (1 + np.abs(recorded))).any():
        log.warning(
            f"Replaying an episode of {task_name} gave other states than were recorded, so the pictures may "
            "mislead. Let the environment draw all its randomness from the seed that `reset` is given."
        )
    return [pictures[wanted.index(step)] for step in steps]


def video(task_name: str, episode: Episode, *, original: bool = False) -> bytes:
    """An H.264 mp4 of evenly spaced frames, a few seconds long."""
    import imageio_ffmpeg

    pictures = frames(task_name, episode, spaced(episode, VIDEO_FRAMES), VIDEO_PX, original=original)
    # H.264 as browsers play it needs even sides.
    height, width = (side // 2 * 2 for side in pictures[0].shape[:2])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "episode.mp4"
        try:
            writer = imageio_ffmpeg.write_frames(
                str(path),
                (width, height),
                fps=min(max(len(pictures) // 5, 3), 12),
                quality=6,
                macro_block_size=2,
                # One thread, so that the bytes do not depend on the number of cores.
                output_params=["-threads", "1", "-movflags", "+faststart"],
            )
            writer.send(None)
            for picture in pictures:
                writer.send(picture[:height, :width].tobytes())
            writer.close()
            return path.read_bytes()
        except (OSError, RuntimeError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise SetupError(f"ffmpeg wrote no video ({cause}). Reinstall imageio-ffmpeg.") from None


def spaced(episode: Episode, most: int) -> list[int]:
    """Evenly spaced state indices, the first and the last among them."""
    return np.linspace(0, len(episode), min(most, len(episode) + 1)).round().astype(int).tolist()


class _NoOpenGL(SetupError):
    """Another backend may do better."""


class _RenderProcess:
    """One `render_worker` process."""

    def __init__(self, task_name: str, backend: str) -> None:
        environment = {
            name: value
            for name, value in os.environ.items()
            if name not in ("PYOPENGL_PLATFORM", "MUJOCO_GL") and not name.endswith("_API_KEY")
        }
        environment |= {
            **({"MUJOCO_GL": backend} if backend else {}),  # Gymnasium refuses an empty one.
            "SDL_VIDEODRIVER": "dummy",
            "SDL_AUDIODRIVER": "dummy",
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        self._task_name = task_name
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", "rewardsmith.tasks.video.render_worker", task_name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
        )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def render(self, request: dict[str, Any]) -> list[tuple[Array, Array]]:
        """Each picture with its state row."""
        try:
            with suppress(BrokenPipeError):
                self._process.stdin.write(json.dumps(request).encode() + b"\n")
                self._process.stdin.flush()
            return [self._receive() for _ in request["steps"]]
        except BaseException:
            # Whatever it still has to say would pass for the answer to the next request.
            self.close()
            raise

    def _receive(self) -> tuple[Array, Array]:
        watchdog = threading.Timer(SILENCE_LIMIT_S, self._process.kill)
        watchdog.start()
        try:
            head = json.loads(self._process.stdout.readline())
            if "error" not in head:
                pixels = np.frombuffer(self._process.stdout.read(int(np.prod(head["shape"]))), np.uint8)
                return pixels.reshape(head["shape"]), np.array(head["row"])
        except ValueError:
            head = {"error": "the renderer crashed or hung", "opengl": True}
        finally:
            watchdog.cancel()
        cause = f"Cannot render {self._task_name} ({head['error']})."
        if not head["opengl"]:
            raise SetupError(f"{cause} Its environment must give frames with render_mode='rgb_array'.")
        if sys.platform == "linux":
            raise _NoOpenGL(f"{cause} Install OSMesa, as with `apt-get install libosmesa6`.")
        raise _NoOpenGL(f"{cause} Run in a desktop session, where OpenGL is available.")

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def _backends() -> list[str]:
    """The values of MUJOCO_GL to try. The empty one is the platform's own."""
    usual = [""]
    if sys.platform == "linux":
        usual = ["egl", "osmesa", *(["glfw"] if os.environ.get("DISPLAY") else [])]
    chosen = os.environ.get("MUJOCO_GL")
    return list(dict.fromkeys([chosen, *usual] if chosen else usual))


class _Renderer:
    """Keeps one working process, for the task that was rendered last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._worker: _RenderProcess | None = None
        self._subject: object = None

    def render(self, task_name: str, request: dict[str, Any] | None) -> list[tuple[Array, Array]]:
        """Without a request, it only starts the process."""
        subject = (task_ref(task_name), Path.cwd(), _backends())
        with self._lock:
            if not (self._worker and self._worker.alive and subject == self._subject):
                self.close()
                self._worker, self._subject = _working_process(task_name), subject
            return self._worker.render(request) if request else []

    def close(self) -> None:
        if self._worker and self._worker.alive:
            self._worker.close()


def _working_process(task_name: str) -> _RenderProcess:
    failures = []
    for backend in _backends():
        process = _RenderProcess(task_name, backend)
        try:
            process.render({"seed": 0, "actions": [], "steps": [0], "px": VIDEO_PX, "original": False})
        except _NoOpenGL as failure:
            log.debug("MUJOCO_GL=%s: %s", backend, failure)
            failures.append(failure)
        else:
            return process
    raise failures[-1]


_renderer = _Renderer()
atexit.register(_renderer.close)
