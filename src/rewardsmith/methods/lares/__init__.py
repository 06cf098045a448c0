"""LaRes (yeshenpy/LaRes).

Adds the scheduler `shared_replay`, in which a round's SAC agents share one replay buffer, and the strategy `elites`.
"""
