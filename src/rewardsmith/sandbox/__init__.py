"""Runs reward programs in a confined child process."""
