"""Plug-ins import these from here too."""

from rewardsmith.train.learners.ppo import PPO

__all__ = ["PPO"]
