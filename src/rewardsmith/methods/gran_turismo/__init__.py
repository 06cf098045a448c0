"""Reward design for Gran Turismo (arXiv 2511.02094).

Adds the screen `alignment`, which trains only the rewards that agree best with a judge's preferences.
"""
