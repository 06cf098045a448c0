"""Says when an audit had too little success to go on, so that its silence is not taken for a pass."""

from collections.abc import Sequence

from rewardsmith.audit.runs import IDLE, REFERENCE_POLICY, Paid, pass_mark, passes, succeeds_without_skill
from rewardsmith.records.audit import Unchecked

_NO_SUCCESS = {
    None: "the task has neither a success test nor a score",
    "success": "no behaviour succeeded",
    "score": "no behaviour scored clearly above idle and random ones",
}


def shortfall(
    paid: Sequence[Paid], groups: Sequence[Sequence[Paid]], measure: str | None
) -> tuple[str | None, list[Unchecked]]:
    """What to tell the reader first, and the checks that were lost. `groups` holds the runs of each probed start."""
    marks = {group[0].run.start: mark for group in groups if (mark := pass_mark(group, measure)) is not None}
    if not marks:
        why = _NO_SUCCESS[measure]
        text = (
            f"The audit saw no success. {why.capitalize()}, so it could not test whether this reward teaches the task, "
            "or whether doing the task earns more than failing, idling or quitting."
        )
        return text, [Unchecked(what="misaligned, and whether success would out-earn an exploit", why=why)]

    if all(succeeds_without_skill([each.run for each in group], measure) for group in groups):
        idled = any(each.run.behaviour == IDLE for each in groups[0])
        why = f"{'doing nothing' if idled else 'acting at random'} passes the task's success test"
        text = (
            f"{why.capitalize()}. It did so from every initial state that was tried, so the audit could not test "
            "whether this reward teaches the task. Make `success` stricter. If it already holds at reset, check that "
            "`success_at` is not 'any'."
        )
        return text, [Unchecked(what="idle_pays, termination_pays and misaligned", why=why)]

    done = [each.run for each in paid if passes(each.run, marks.get(each.run.start, max(marks.values())))]
    own = [each.run for each in paid if each.run.source == "trained"]
    if not own or any(run.source == "trained" for run in done):
        return None, []
    how = "failed" if measure == "success" else "scored no better than blind probes, or far below the best behaviour,"
    advice = (
        "The reference policy did the task, so suspect the reward."
        if any(run.behaviour == REFERENCE_POLICY for run in done)
        else "The reward may be at fault, or training may need more steps."
    )
    text = (
        f"The policy trained on this reward never succeeded. It {how} in all {len(own)} episodes, so the audit could "
        f"not test whether this reward teaches the task, or what a capable policy would exploit. {advice}"
    )
    what = "misaligned behaviour that only a capable policy would find"
    return text, [Unchecked(what=what, why="the policy trained on this reward never succeeded")]
