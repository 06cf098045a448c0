"""Checks a round's rewards in the sandbox."""

from rewardsmith.cli import stage

stage("verify")
