"""Steps a task. Start with `vec_env`, the interface, and `rollout`, which runs episodes through it.

`start` builds a task's vector environment from one of the adapters, such as `simulator.SimulatorList`.
"""
