"""The learners: PPO and SAC in NumPy, their shared parts and options, and adapters for other trainers."""
