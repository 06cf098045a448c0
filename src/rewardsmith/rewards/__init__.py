"""Computes rewards. `source.open_reward` opens any: code in the sandbox, `reference` or `sparse`."""
