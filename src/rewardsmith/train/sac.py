"""Plug-ins import these from here too."""

from rewardsmith.train.learners.sac import SAC

__all__ = ["SAC"]
