"""Scores a round's policies, and gives each a fitness."""

from rewardsmith.cli import stage

stage("evaluate")
