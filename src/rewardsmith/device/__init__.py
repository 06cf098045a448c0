"""Training with rsl_rl on the simulator's device. Start with `learner`.

`graph`, `tensor_env` and `trainer` run in the simulator's process, which may be another interpreter.
"""
