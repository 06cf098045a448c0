"""The child process that renders frames.

It reads one JSON request per line until its input ends, and answers each frame with a JSON line and raw RGB.
"""

import gc
import json
import os
import sys
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from rewardsmith.records.arrays import Array
from rewardsmith.tasks.building import set_up_camera

if TYPE_CHECKING:
    from rewardsmith.tasks.sim.simulator import Simulator


def serve(task_name: str) -> None:
    # An environment's own printing must not land among the pixels.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def answer(head: dict[str, Any], pixels: bytes = b"") -> None:
        answers.write(json.dumps(head).encode() + b"\n" + pixels)
        answers.flush()

    sim, original = None, None
    try:
        for request in map(json.loads, sys.stdin):
            if sim is None or request["original"] != original:
                if sim is not None:
                    # Two live OpenGL contexts corrupt each other's frames.
                    sim.close()
                    sim = None
                    gc.collect()
                sim, original = _simulator(task_name, request["original"]), request["original"]
            for row in _replay(sim, request):
                picture = _resized(sim.render(), request["px"])
                answer({"shape": picture.shape, "row": row.tolist()}, picture.tobytes())
    except Exception as error:
        trace = "".join(traceback.format_exception(error)) + str(getattr(error, "frames", ""))
        answer(
            {
                "error": " ".join(f"{type(error).__name__}: {error}".split())[:200],
                "opengl": any(word in trace for word in ("mujoco", "OpenGL", "glfw")),
            }
        )


def _simulator(task_name: str, original: bool) -> "Simulator":
    # Imported here, so that a backend that fails on import is reported like any other.
    from rewardsmith.tasks.loading.catalog import load_task
    from rewardsmith.tasks.sim.start import make_simulator

    sim = make_simulator(load_task(task_name), render=True, original=original)
    set_up_camera(sim.env)
    return sim


def _replay(sim: "Simulator", request: dict[str, Any]) -> Iterator[Array]:
    """Halts the simulator at each wanted state, and gives its row."""
    row, at = sim.reset(request["seed"]), 0
    for step in request["steps"]:
        for action in request["actions"][at:step]:
            row = sim.step(np.array(action, dtype=np.float64))[0]
        at = step
        yield row


def _resized(frame: Array, px: int) -> Array:
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8:
        raise ValueError(f"render() gave {frame.dtype} of shape {frame.shape}, not an RGB picture of uint8")
    image = Image.fromarray(frame[..., :3])
    width, height = (max(2, round(side * px / max(image.size))) for side in image.size)
    return np.asarray(image.resize((width, height), Image.Resampling.LANCZOS))


if __name__ == "__main__":
    serve(sys.argv[1])
