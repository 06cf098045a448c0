"""A start between a trained policy and a fresh one."""

from rewardsmith.records.policy import Policy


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
