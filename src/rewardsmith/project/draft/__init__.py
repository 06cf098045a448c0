"""Drafts a task file from an environment and a goal."""
