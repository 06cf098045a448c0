"""Schedulers decide how a round's candidates share the steps of training: all in full, or in a race."""
