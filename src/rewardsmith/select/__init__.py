"""Strategies: which candidates become parents, what is asked of each child, and which candidate wins."""
