"""Runs a task's environment in another Python interpreter, for simulators whose dependencies clash with ours."""
