"""Looks for ways to earn a reward without doing its task. Start at `examine`."""
