"""Adds up a search's simulator steps, model calls and tokens. Cached work counts as if it had been done again."""

from collections.abc import Sequence

from rewardsmith.records.audit import Audit
from rewardsmith.records.base import digest
from rewardsmith.records.caps import Stopped
from rewardsmith.records.summary import Confirmation, Cost, RoundSummary
from rewardsmith.search.finish.randomise import RandomisationResult
from rewardsmith.store.cache import Store
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.describe import description
from rewardsmith.tasks.sim.coverage import coverage_set


def round_summaries(files: Workspace) -> list[RoundSummary]:
    """Each finished round's best candidate and cost."""
    counted: set[str] = set()
    return [
        RoundSummary(round=round, best=files.selection(round).best, cost=_round_cost(files, round, counted))
        for round in files.finished_rounds()
    ]


def _round_cost(files: Workspace, round: int, counted: set[str]) -> Cost:
    """Adds the digests of the round's model requests to `counted`. One that is already there is not counted again."""
    proposals, verdicts = files.proposals(round), files.verdicts(round)
    groups = [proposals.calls, verdicts.calls, files.evaluations(round).calls]
    groups += [each.calls for each in proposals.candidates] + [each.calls for each in verdicts.candidates]
    calls = {digest(call.request): call for group in groups for call in group}
    fresh = [call for key, call in calls.items() if key not in counted]
    counted.update(calls)
    results = files.trainings(round).results.values()
    measured = files.measurements(round)
    return Cost(
        env_steps=sum(result.env_steps + result.extra_steps for result in results),
        model_calls=len(fresh),
        tokens=sum(call.tokens for call in fresh),
        evaluation_steps=measured.idle_steps
        + sum(rollouts.env_steps for rollouts in measured.rollouts.values())
        + sum(result.evaluation_steps for result in results),
    )


def setup_steps(task: str, store: Store) -> int:
    """The simulator steps that describe a task, and that collect the states on which rewards are verified."""
    return description(task, store).env_steps + coverage_set(task, store).env_steps


def total_cost(
    rounds: Sequence[RoundSummary],
    setup: int,
    stop: Stopped | None,
    confirmation: Confirmation,
    physics: RandomisationResult,
    audit: Audit | None,
) -> Cost:
    """The cost of the rounds, and of all that came before and after them. `setup` is in simulator steps."""
    totals = {name: sum(getattr(row.cost, name) for row in rounds) for name in Cost.model_fields}
    if stop:  # The unfinished round has no records, so its cost comes from what the caps counted.
        totals |= stop.spent.model_dump(include={"model_calls", "tokens", "env_steps"})
    totals["evaluation_steps"] += setup
    totals["confirmation_steps"] = sum(
        run.result.env_steps
        + run.result.extra_steps
        + run.result.evaluation_steps
        + (run.rollouts.env_steps if run.rollouts else 0)
        for runs in confirmation.rewards.values()
        for run in runs
    )
    totals["confirmation_steps"] += physics.env_steps + (audit.env_steps if audit else 0)
    totals["model_calls"] += len(physics.calls)
    totals["tokens"] += sum(call.tokens for call in physics.calls)
    return Cost(**totals)
