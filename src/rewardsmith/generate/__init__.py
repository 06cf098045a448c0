"""Proposers, which write candidate rewards: a grammar that needs no model, and a language model."""
