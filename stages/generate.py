"""Proposes a round's rewards."""

from rewardsmith.cli import stage

stage("generate")
