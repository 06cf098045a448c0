"""The built-in tasks. A module named `*_env` builds a suite's environments, and exports carry it."""
