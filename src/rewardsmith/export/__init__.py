"""Writes rewards and policies as files that work without this package."""
