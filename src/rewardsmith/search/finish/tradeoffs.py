"""Notes for a search that missed requirements: which ones, which of them conflict, and the best trade-off found.

The evidence is every policy that the search trained. It can show that none met two requirements together, and never
that none can.
"""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.requirements import RequirementResult, requirement_results, with_unit
from rewardsmith.records.summary import Confirmed
from rewardsmith.records.task import RequirementInfo

PASSING_FROM = 0.8
"""A winner with a lower confirmed score gets these notes."""
MISSED_BELOW = 0.9
"""The winner misses a requirement that it meets in a smaller share of its episodes."""

Results = Mapping[str, RequirementResult]


def tradeoff_notes(
    winner: Confirmed, policies: Mapping[str, Benchmark], requirements: Sequence[RequirementInfo]
) -> Iterator[str]:
    """`policies` holds the episodes of each trained policy, under the name by which a note calls it."""
    missed = [each for each in requirements if winner.requirements[each.name].met < MISSED_BELOW]
    if winner.mean >= PASSING_FROM or not missed:
        return
    figures = "; ".join(_against_limit(each, winner.requirements) for each in missed)
    yield f"Not all requirements were met. The winner misses {figures}."

    # A policy that mostly falls is no evidence: its few steps can meet any limit.
    lasting = {name: each for name, each in policies.items() if fmean(each.terminated or [0]) < 0.5}
    results = {name: requirement_results([each], requirements) for name, each in lasting.items()}
    if not results:
        return
    meeting = {each.name: [name for name in results if results[name][each.name].met >= 0.5] for each in requirements}
    for place, each in enumerate(missed):
        if not meeting[each.name]:
            yield _never_met(each, results, requirements)
            continue
        rivals = [
            other
            for other in requirements
            if meeting[other.name] and set(meeting[each.name]).isdisjoint(meeting[other.name])
        ]
        if rivals := [other for other in rivals if other not in missed[:place]]:  # Each pair is told once.
            names, first = " or ".join(f"`{other.name}`" for other in rivals), rivals[0]
            yield (
                f"A likely conflict: none of {len(results)} trained policies met `{each.name}` together with {names}. "
                f"{_at_best(each, first, meeting, results)} {_at_best(first, each, meeting, results)}"
            )

    best = min(lasting, key=lambda name: lasting[name].violation(requirements))
    if still_missed := [each for each in requirements if best not in meeting[each.name]]:
        kept = ", ".join(f"`{each.name}`" for each in requirements if each not in still_missed)
        figures = "; ".join(_against_limit(each, results[best]) for each in still_missed)
        yield f"The best trade-off found is that of {best}. It meets {kept or 'no requirement'}, and misses {figures}."


def _against_limit(requirement: RequirementInfo, results: Results) -> str:
    result = results[requirement.name]
    return (
        f"`{requirement.name}` ({requirement.limit}) in {1 - result.met:.0%} of the episodes, "
        f"with a mean of {with_unit(result.value, requirement)}"
    )


def _nearest(requirement: RequirementInfo, among: Sequence[str], results: Mapping[str, Results]) -> str:
    """The mean value nearest to the limit among these policies, and whose it is."""
    name = min(among, key=lambda name: requirement.ratio(results[name][requirement.name].value))
    result = results[name][requirement.name]
    nearest = f"{with_unit(result.value, requirement)}, by {name}"
    if requirement.ratio(result.value) <= 1:
        nearest += f", but that is a mean, and only {result.met:.0%} of its episodes kept to the limit"
    return nearest


def _at_best(
    met: RequirementInfo, missed: RequirementInfo, meeting: Mapping[str, Sequence[str]], results: Mapping[str, Results]
) -> str:
    return f"With `{met.name}` met, the best `{missed.name}` was {_nearest(missed, meeting[met.name], results)}."


def _never_met(missed: RequirementInfo, results: Mapping[str, Results], requirements: Sequence[RequirementInfo]) -> str:
    note = f"No trained policy met `{missed.name}`: the best was {_nearest(missed, list(results), results)}."
    goals = " and ".join(f"`{each.name}`" for each in requirements if not each.idle_meets)
    if missed.idle_meets:
        note += f" A policy that does nothing meets it, so it may conflict with {goals or 'the goal'}."
    return note
