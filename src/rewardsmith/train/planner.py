"""Plug-ins import these from here too."""

from rewardsmith.train.schedulers.scheduler import Planner, Single, Workbench

__all__ = ["Planner", "Single", "Workbench"]
