"""Optimal Reward Search (Singh et al., 2009).

Adds the proposer `grid`, which lists tabular rewards, the learner `q-learning`, and the scheduler `lockstep`, which
trains many Q-tables at once.
"""
