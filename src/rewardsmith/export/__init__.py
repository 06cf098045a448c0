"""Writes a reward, its task and its policy as one Python file that works without rewardsmith. Start at `write`."""
