"""CARD's trajectory preference evaluation (`verify.screen=success_order`).

A reward is not trained if it pays stored failures more than stored successes.
"""

from collections.abc import Mapping, Sequence

from rewardsmith.records.arrays import Episode
from rewardsmith.records.plans import VerifyPlan
from rewardsmith.records.state import SearchState
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.verify.screens import Screened, measure_each, order, recent_episodes


def screen(codes: Mapping[str, str], round_size: int, plan: VerifyPlan, state: SearchState, store: Store) -> Screened:
    """Holds back each reward that misses `verify.threshold` on the latest candidates' episodes."""
    episodes: list[Episode] = []
    successes: list[bool] = []
    for id, stored in recent_episodes(state, store).items():
        flags = state.members[id].evaluation.successes or ()
        episodes += stored[: len(flags)]
        successes += flags[: len(stored)]
    threshold = plan.verify.threshold
    reasons, faults = measure_each(codes, plan, lambda program: success_order(program, episodes, successes, threshold))
    return {**faults, **{id: reason for id, reason in reasons.items() if reason}}


def success_order(
    program: Program, episodes: Sequence[Episode], successes: Sequence[bool], threshold: float
) -> str | None:
    """None if a share `threshold` of the successes out-earn the best failure, else feedback for the proposer.

    CARD's trajectory preference evaluation, on mean reward per step. Episodes of one class only pass.
    """
    if len(set(successes)) < 2:
        return None
    earned: dict[bool, list[tuple[float, dict[str, float]]]] = {True: [], False: []}
    for episode, success in zip(episodes, successes, strict=True):
        means = {name: float(part.mean()) for name, part in program.components(episode.transitions()).items()}
        earned[bool(success)].append((sum(means.values()), means))
    best_failure = max(earned[False], key=lambda pair: pair[0])
    worst_success = min(earned[True], key=lambda pair: pair[0])
    above = sum(order(total, best_failure[0]) > 0 for total, _ in earned[True])
    accuracy = above / len(earned[True])
    if accuracy >= threshold:
        return None
    return (
        f"This reward was not trained. On stored episodes, {above} of {len(earned[True])} successes "
        f"(accuracy {accuracy:.2f}) earn more per step than the best failure; {threshold:.2f} is needed.\n"
        f"The worst success earns {_breakdown(*worst_success)}.\n"
        f"The best failure earns {_breakdown(*best_failure)}."
    )


def _breakdown(total: float, means: dict[str, float]) -> str:
    return f"{total:.4g} per step ({', '.join(f'{name}: {mean:.4g}' for name, mean in means.items())})"
