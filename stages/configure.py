"""Checks params.yaml, and writes each stage's share of the settings."""

from rewardsmith.cli import stage

stage("configure")
