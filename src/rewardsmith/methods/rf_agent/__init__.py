"""RF-Agent (deng-ai-lab/RF-Agent).

Adds the strategy `tree`, a Monte Carlo tree search over rewards, and `generate.redescribe`.
"""
