"""Plug-ins import these from here too."""

from rewardsmith.train.learners.profiles import Profile, profile_for

__all__ = ["Profile", "profile_for"]
