"""LIMEN (Lossfunk/LIMEN).

Adds `generate.observation`, with which a candidate also defines what the policy observes, and the strategy
`map_elites`.
"""
