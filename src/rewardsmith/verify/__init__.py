"""Turns a reply into a checked reward program, or refuses it with a cause."""
