"""What to tell the user about a winner that falls short."""

import shlex
from collections.abc import Iterator, Sequence

from rewardsmith.records.evaluation import Finding
from rewardsmith.records.plans import ReportPlan
from rewardsmith.records.summary import Winner

WORKS, STAYS = 0.5, 0.8
"""Confirmed success rates: by the task's rule, and at the last step."""


def advice(winner: Winner, findings: Sequence[Finding], plan: ReportPlan) -> Iterator[str]:
    """How far the best policy got, what most likely blocks it, and what to try next."""
    settings, found = plan.settings, {finding.kind: finding.message for finding in findings}
    confirmed, leaves = winner.confirmed, found.pop("does_not_stay", None)
    # The finding is about one policy of the search. Those of the confirmation may show that it was a one-off.
    if leaves and not (confirmed and (confirmed.final_step or 0) >= STAYS):
        fix = " To select on staying, set evaluate.success_at=last." * (plan.task.ref.success_at == "any")
        yield f"The winner's policy does not stay at the goal. {leaves}{fix}"
    if not (found and confirmed) or not (
        confirmed.mean < WORKS if plan.task.measure == "success" else "no_better_than_idle" in found
    ):
        return
    yield f"Nothing works yet. How far the best policy, {winner.id}, got: {' '.join(found.values())}"
    if "still_improving" in found:
        yield f"Most likely it needs longer. Run the search again with -S train.steps={2 * settings.train.steps}."
        return
    other = (
        "give the model a hint with -S search.guidance.1=TEXT"
        if settings.reads_prompts
        else "let a model write the rewards with -S model.name=MODEL"
    )
    yield (
        f"Most likely the reward is at fault ({next(iter(found))}). Mend a copy of {winner.reward_file} "
        f"and try it with `rewardsmith train COPY.py --task {shlex.quote(plan.task.ref.name)}`, or {other}."
    )
