"""Mirrors a search's records into MLflow, and starts MLflow's UI. A search never reads from it."""
