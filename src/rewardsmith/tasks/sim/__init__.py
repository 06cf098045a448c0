"""Steps a task. Start with `vec_env`, the interface, and `rollout`, which runs episodes through it.

`start` builds a task's vector environment from an adapter: `simulator.SimulatorList` or `batched.BatchedEnv`.
"""
