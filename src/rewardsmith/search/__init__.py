"""One search, from its settings to its report.

Read `loop` first. It calls `setup` once, the `stages` in each round, and then `finish`. They all run their trainings
and model calls through `execution`.
"""
