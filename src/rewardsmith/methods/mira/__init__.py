"""MIRA (Systems 13(12):1124).

Adds `train.combine=learned`, in which a network learns to weigh a reward's components, and the strategy `on_fault`.
"""
