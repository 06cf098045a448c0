"""Trains a policy on each reward that passed."""

from rewardsmith.cli import stage

stage("train")
