"""R* (ICML 2025).

Adds `verify.refit`, which fits a reward's numbers to the votes of critic programs. Its crossover is in
`generate/splice.py`, because the grammar uses that too.
"""
