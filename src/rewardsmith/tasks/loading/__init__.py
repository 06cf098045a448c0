"""Loads tasks, and fingerprints their code and all that they read, for cache keys. Start at `catalog`."""
