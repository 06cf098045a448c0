"""Tunes Python's garbage collector, in the processes that are ours alone."""

import atexit
import gc


def collect_less() -> None:
    """torch and MLflow make a million objects that never die, and sweeping them costs a second at each end."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
