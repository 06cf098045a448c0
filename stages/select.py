"""Picks the parents of the next round, and the best reward so far."""

from rewardsmith.cli import stage

stage("select")
