"""Shows a learner the `observation` that the reward's code designs, in place of the environment's (after LIMEN)."""

from rewardsmith.records.arrays import Array
from rewardsmith.sandbox.program import Program
from rewardsmith.tasks.sim.vec_env import VecEnv, VecEnvWrapper


class DesignedObservation(VecEnvWrapper):
    def __init__(self, env: VecEnv, program: Program) -> None:
        super().__init__(env)
        self.program = program

    def observations(self, copies: Array) -> Array:
        return self.program.observe(self.env.states[copies])
