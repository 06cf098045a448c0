"""Runs a search's trainings, scorings and model calls: cached, in workers, and within its caps. Start at `jobs`."""
