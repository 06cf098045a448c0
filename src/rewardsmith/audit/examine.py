"""Runs an audit: cheap probes, a search for exploits, then measurements of the trained policy.

It also warns if the reward rose in training while the task's score did not.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from rewardsmith.audit.components import component_findings
from rewardsmith.audit.episodes import (
    IDLE,
    LONGER,
    REFERENCE_POLICY,
    TRAINED,
    BudgetedEnv,
    Probes,
    RewardedEpisode,
    Run,
    passes,
    succeeds_without_skill,
    success_threshold,
    with_missed,
    with_rewards,
)
from rewardsmith.audit.exploit_search import ExploitSearch
from rewardsmith.audit.gaming import gaming_findings
from rewardsmith.audit.loops import LoopDetector
from rewardsmith.audit.measurements import NO_ROOM, measure
from rewardsmith.errors import RewardFault
from rewardsmith.records.arrays import Transitions
from rewardsmith.records.audit import Audit, Measurement, Unchecked
from rewardsmith.rewards.source import RewardSource
from rewardsmith.tasks.sim.rollout import Actor

FEWEST_POINTS = 5


def rising_without_success(own_return: Sequence[float], scores: Sequence[float], measure: str | None) -> str | None:
    """A warning if the return rose steadily along a training curve and the task's score did not, else None."""
    if measure is None or len(scores) < FEWEST_POINTS or not np.ptp(own_return):
        return None
    third = len(scores) // 3
    early, late = fmean(scores[:third]), fmean(scores[-third:])
    flat = late < 0.5 and late <= early + 0.05 if measure == "success" else late <= early + 0.05 * abs(early)
    order = np.argsort(np.argsort(own_return))
    if not flat or np.corrcoef(order, np.arange(len(order)))[0, 1] < 0.7:
        return None
    return (
        f"In training the reward, as written, rose from {own_return[0]:.4g} to {own_return[-1]:.4g} an episode, "
        f"and {measure} did not ({early:.3g} early, {late:.3g} late). "
        "The policy is learning something else, or needs more steps."
    )


def worse_with_training(rewarded: Sequence[RewardedEpisode], measure: str | None) -> str | None:
    """A warning if training longer earned more and did the task clearly worse on the same seeds, else None."""
    before, after = ({p.run.start: p for p in rewarded if p.run.behaviour == name} for name in (TRAINED, LONGER))
    starts = [start for start in after if start in before]
    if measure is None or not starts:
        return None
    earned = [fmean(runs[start].total for start in starts) for runs in (before, after)]
    scored = [fmean(runs[start].run.score or 0.0 for start in starts) for runs in (before, after)]
    if earned[1] <= earned[0] or scored[0] - scored[1] <= (0.4 if measure == "success" else 0.4 * abs(scored[0])):
        return None
    return (
        f"Training longer raised the reward from {earned[0]:.4g} to {earned[1]:.4g} an episode, and lowered {measure} "
        f"from {scored[0]:.3g} to {scored[1]:.3g}, on {len(starts)} starts."
    )


MAX_SEEDS = 3
PROBE_SHARE = 0.2
"""No further seed is probed once this share of the allowance is spent."""
SEARCH_SHARE = 0.5
"""The search's share of the steps that the probes leave. The measurements get the rest."""
MIN_SEARCH_EPISODES = 6
"""When steps are scarce, the search gets this many episodes' worth before the measurements get any."""
_NO_SUCCESS = {
    None: "the task has neither a success test nor a score",
    "success": "no behaviour succeeded",
    "score": "no behaviour scored clearly above idle and random ones",
}


@dataclass(frozen=True)
class AuditedReward:
    """The reward to audit, and what is already known about it."""

    reward: RewardSource
    sample: Transitions
    """Varied transitions of the task."""
    discount: float
    """The learner's discount per simulator step."""
    runs: Sequence[Run] = ()
    """Episodes of policies trained on this reward and on others."""
    actors: Mapping[str, Actor] = field(default_factory=dict)
    """The policies that can be run again, by behaviour."""


def best_starts(runs: Sequence[Run], measure: str | None) -> list[int]:
    """The episodes' seeds. Those where the task was done best come first: an exploit has most to beat there."""

    def priority(start: int) -> tuple[float, ...]:
        here = [run for run in runs if run.start == start]
        best = max(run.score or 0.0 for run in here)
        own = max((run.score or 0.0 for run in here if run.source == "trained"), default=0.0)
        return (best, own, len(here)) if measure == "success" else (len(here), best)

    return sorted(dict.fromkeys(run.start for run in runs), key=priority, reverse=True)


def run_audit(subject: AuditedReward, env: BudgetedEnv, rng: np.random.Generator) -> Audit:
    """The whole audit, within the allowance of steps. One seed is probed even if the allowance does not cover it."""
    info, probes, runs = env.info, Probes(env, rng), list(subject.runs)
    starts = best_starts(runs, info.measure)[:MAX_SEEDS]
    if not subject.reward.program:  # The environment's own rewards were not stored, so the episodes are replayed.
        runs = [env.replay(run) for run in runs if run.start in starts[: 1 + env.affords(24)]]
        starts = [start for start in starts if any(run.start == start for run in runs)]
    informative = False
    for start in starts:
        if not informative or env.spent < PROBE_SHARE * env.allowance:
            runs += probes.probe(start, runs)
            # One episode may begin at the goal by luck. It shows nothing, so another is probed.
            informative |= not succeeds_without_skill([run for run in runs if run.start == start], info.measure)
    left = env.allowance - env.spent
    search_steps = max(int(SEARCH_SHARE * left), min(left, MIN_SEARCH_EPISODES * info.episode_steps))
    try:
        audit = find_faults(subject, runs, probes, search_steps)
    except RewardFault as fault:
        audit = Audit(
            task=info.ref.name,
            measure=info.measure,
            complete=False,
            warnings=(f"The reward broke on states that a policy can reach ({fault})",),
            unchecked=(Unchecked(what="every kind of finding", why="the reward broke"),),
        )
    measured: list[Measurement | Unchecked] = []
    try:
        measured.extend(measure(env, subject.runs, subject.actors))
    except RewardFault as fault:
        measured.append(Unchecked(what="shifted starts and perturbed physics", why=f"its observation broke ({fault})"))
    return audit.model_copy(
        update={
            "measurements": tuple(each for each in measured if isinstance(each, Measurement)),
            "unchecked": (*audit.unchecked, *(each for each in measured if isinstance(each, Unchecked))),
            "env_steps": env.spent,
        }
    )


def find_faults(subject: AuditedReward, runs: Sequence[Run], probes: Probes, search_steps: int = 0) -> Audit:
    """An audit without measurements, from `runs` and a search of up to `search_steps` simulator steps.

    `runs` must include the episodes of `probes`. Raises RewardFault if the reward fails on any episode.
    """
    info, reward, history = probes.env.info, subject.reward.program, probes.env.sim.spec.history

    def add_rewards(run: Run) -> RewardedEpisode:
        return with_rewards(subject.reward, with_missed(run, history))

    rewarded = [add_rewards(run) for run in runs]
    groups = [[each for each in rewarded if each.run.start == start] for start in probes.starts]
    judged = [group for group in groups if success_threshold(group, info.measure) is not None]
    unchecked = []
    if probes.idle is None:
        unchecked.append(Unchecked(what="idle_pays", why="none of the discrete actions does nothing"))
    detector = None
    if reward is None:
        what = "cycle_pays, dead_component and dominant_component"
        unchecked.append(Unchecked(what=what, why=f"`{subject.reward.text}` is not a program with components"))
    else:
        detector = LoopDetector(reward, info, subject.sample, history)
        try:
            reward.components(replace(subject.sample, next_state=subject.sample.state))
        except RewardFault as fault:
            detector = None
            unchecked.append(Unchecked(what="cycle_pays", why=f"the reward breaks if nothing moves ({fault.cause})"))

    searched = (judged or groups)[0]
    found = ExploitSearch(probes, add_rewards, detector, searched).run(search_steps) if search_steps > 0 else []
    if not found:
        unchecked.append(Unchecked(what="the search for exploits", why=NO_ROOM))
    searched += found
    rewarded += found

    shortfall, untested = _shortfall(rewarded, groups, info.measure)
    too_easy = all(succeeds_without_skill([each.run for each in group], info.measure) for group in groups)
    training_failed = bool(shortfall) and not too_easy and any(run.source == "trained" for run in runs)
    findings, warnings = gaming_findings(groups, info, detector, subject.discount, training_failed=training_failed)
    if reward:
        more, undecided = component_findings(rewarded, groups, reward.components(subject.sample), info)
        findings += more
        unchecked += undecided
    return Audit(
        shortfall=shortfall,
        task=info.ref.name,
        measure=info.measure,
        findings=tuple(findings),
        warnings=tuple(filter(None, (*warnings, worse_with_training(rewarded, info.measure)))),
        points=tuple(each.point() for each in rewarded),
        unchecked=(*untested, *unchecked),
    )


def _shortfall(
    rewarded: Sequence[RewardedEpisode], groups: Sequence[Sequence[RewardedEpisode]], measure: str | None
) -> tuple[str | None, list[Unchecked]]:
    """A warning if success was too rare or too easy to test the reward against, and the checks that this prevented.

    Without it, an audit that finds nothing would read as a pass. `groups` holds the episodes of each probed seed.
    """
    thresholds = {
        group[0].run.start: threshold
        for group in groups
        if (threshold := success_threshold(group, measure)) is not None
    }
    if not thresholds:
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

    done = [each.run for each in rewarded if passes(each.run, thresholds.get(each.run.start, max(thresholds.values())))]
    own = [each.run for each in rewarded if each.run.source == "trained"]
    if not own or any(run.source == "trained" for run in done):
        return None, []
    how = (
        "failed"
        if measure == "success"
        else "scored no better than idle and random actions, or far below the best behaviour,"
    )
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
