"""Rates trained policies: the task's score, each candidate's fitness, the judge, findings, and the feedback text."""
