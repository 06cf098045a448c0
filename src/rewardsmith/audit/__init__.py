"""Looks for ways in which a reward can be gamed."""
