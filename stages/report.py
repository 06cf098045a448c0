"""Confirms the winner on fresh seeds, writes the report and mirrors the search to MLflow."""

from rewardsmith.cli import stage

stage("report")
