"""Adapters for trainers that keep a loop of their own."""
