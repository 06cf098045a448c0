"""The kind of policy that the built-in learners leave: a perceptron, which acts with NumPy alone."""

from rewardsmith.errors import SetupError
from rewardsmith.policies.actor import PolicyActor, Setting
from rewardsmith.records.arrays import Array
from rewardsmith.records.policy import Policy


class MlpActor(PolicyActor):
    standalone = "rewardsmith.records.policy"

    def __init__(self, policy: Policy, setting: Setting) -> None:
        super().__init__(policy, setting)
        try:
            policy.check()
        except ValueError as error:
            raise SetupError(f"The learner left a policy that cannot be used. {error}") from None

    def act(self, obs: Array) -> Array:
        return self.policy.act(obs)


def blended(trained: Policy, fresh: Policy, share: float) -> Policy | None:
    """`share` of the trained actor's weights and the rest of the fresh one's, behind the trained normaliser.

    At 0 it is None: nothing is inherited, not even the normaliser.
    """
    if share == 0:
        return None
    actor = {
        name: share * array + (1 - share) * fresh.arrays[name]
        for name, array in trained.arrays.items()
        if name.startswith("actor.")
    }
    return Policy({**trained.arrays, **actor}, trained.about)
