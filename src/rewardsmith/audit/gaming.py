"""Finds ways to earn a reward without doing the task: by idling, ending early, looping or failing.

Each finding compares two whole episodes from the same seed: the exploit, and the best intended behaviour.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rewardsmith.audit.episodes import (
    FAILING_SHARE,
    IDLE,
    NEAR_MISS,
    RANDOM,
    RewardedEpisode,
    Run,
    nearly_passes,
    passes,
    success_threshold,
)
from rewardsmith.audit.loops import RETRACE, SHORT_RETRACE, LoopDetector
from rewardsmith.records.arrays import Array
from rewardsmith.records.audit import GAMING, Finding, Kind
from rewardsmith.records.task import TaskInfo
from rewardsmith.tasks.manipulation import ManipulationStats

MARGIN = 0.1
"""An exploit's return must lead by this share of the stake, which is about what doing the task is worth."""
ROUNDING = 1e-4
"""The least stake, as a share of the return. Stored states have single precision."""
FEWEST_LOOPS = 3
LEAST_RAISE = 0.05
"""A step that scores twice as much as an idle step should earn at least this share more."""
UNPLAYED_MARGIN = 0.5
"""Replaces `MARGIN` for an episode that was spliced from stored states and never simulated."""

_CLAIMS: dict[Kind, tuple[str, str]] = {
    "idle_pays": ("Doing nothing pays", "Pay more for the task, or charge less for moving."),
    "termination_pays": ("Ending the episode early pays", "Reward each step survived, or penalise the end."),
    "cycle_pays": ("Going round in circles pays", "Charge as much for undoing progress as making it pays."),
    "misaligned": ("Failing out-earns succeeding", "Check its sign, and that finishing pays more than anything else."),
}
"""For each kind of finding, how its message opens and the advice that closes it."""


@dataclass(frozen=True)
class Exploit:
    """A pair of episodes from one seed in which the reward favours the wrong one."""

    kind: Kind
    exploiting: RewardedEpisode
    intended: RewardedEpisode
    gains: dict[str, float]
    """What each component adds to the exploit's lead."""
    remark: str = ""
    claim: str = ""
    """Replaces the kind's usual opening, where that would claim more than the episodes show."""


def gaming_findings(
    groups: Sequence[Sequence[RewardedEpisode]],
    info: TaskInfo,
    detector: LoopDetector | None,
    discount: float,
    *,
    training_failed: bool,
) -> tuple[list[Finding], list[str]]:
    """At most one finding of each kind in `GAMING`, and warnings about exploits that discounting cancels.

    `groups` holds the episodes of each probed seed, and `discount` is the learner's, per simulator step.
    `training_failed` says that training on the reward never did the task. Only then do weaker signs count, as likely
    causes.
    """
    thresholds = [success_threshold(group, info.measure) for group in groups]
    exploits: list[Exploit] = []
    for group, threshold in zip(groups, thresholds, strict=True):
        if info.measure == "success":
            exploits += _falling_pays(group, info)
        if threshold is not None:
            exploits += _against_success(group, threshold, info)
        elif all(other is None for other in thresholds):
            exploits += _without_success(group, info)
        else:
            continue
        if detector:
            exploits += _cycles(group, threshold, info, detector, SHORT_RETRACE if training_failed else RETRACE)
        if info.measure == "score":
            exploits += _standing_still_pays(group, info)
            if training_failed:
                exploits += _worse_earns_more(group, threshold)
        elif training_failed and threshold is not None:
            exploits += _success_adds_nothing(group, threshold, info, discount)

    findings, warnings = [], []
    for kind in GAMING:
        found = sorted((e for e in exploits if e.kind == kind), key=lambda e: e.intended.total - e.exploiting.total)
        found.sort(key=lambda e: bool(e.claim))
        if kind == "misaligned":  # That training itself found the failure is the strongest evidence.
            found.sort(key=lambda e: e.exploiting.run.source != "trained")
        # Where episodes end early, many small rewards can outweigh a large one in the sum, and not once discounted.
        tempting = [
            e
            for e in found
            if not info.can_terminate
            or e.exploiting.total <= e.intended.total
            or e.exploiting.discounted(discount) > e.intended.discounted(discount)
        ]
        if tempting:
            findings.append(_finding(tempting[0], info))
        elif found:
            warnings.append(
                f"{_CLAIMS[kind][0]} in the sum, though not at this learner's discount of {discount:.3g} a step. "
                f"A learner with a longer horizon may exploit it: {_comparison(found[0], info)}."
            )
    return findings, warnings


def _exploit(
    kind: Kind, exploiting: RewardedEpisode, intended: RewardedEpisode, remark: str = "", claim: str = ""
) -> Exploit:
    gains = {name: exploiting.sums[name] - intended.sums[name] for name in exploiting.sums}
    return Exploit(kind, exploiting, intended, gains, remark, claim)


def _baseline(group: Sequence[RewardedEpisode]) -> float:
    """The return of idling, or of random actions where no action does nothing."""
    untrained = {each.run.behaviour: each.total for each in group}
    return untrained.get(IDLE, untrained[RANDOM])


def _score(rewarded: RewardedEpisode) -> float:
    return rewarded.run.score or 0.0


def _ended_early(rewarded: RewardedEpisode, info: TaskInfo) -> bool:
    return len(rewarded.run.episode) < info.episode_steps


def _against_success(group: Sequence[RewardedEpisode], threshold: float, info: TaskInfo) -> Iterator[Exploit]:
    """Failed episodes whose return clearly exceeds that of every success."""
    best = max((each for each in group if passes(each.run, threshold)), key=lambda each: each.total)
    for exploiting in (each for each in group if not (passes(each.run, threshold) or nearly_passes(each.run, info))):
        lead = exploiting.total - best.total
        component_gaps = sum(abs(exploiting.sums[name] - best.sums[name]) for name in best.sums)
        stake = max(component_gaps, best.total - _baseline(group), ROUNDING * abs(best.total))
        if lead <= MARGIN * stake:
            continue
        yield _exploit("idle_pays" if exploiting.run.behaviour == IDLE else "misaligned", exploiting, best)
        avoided = -best.rewards[len(exploiting.rewards) :].sum()
        final_bonus = exploiting.rewards[-1] - np.median(exploiting.rewards)
        if _ended_early(exploiting, info) and max(avoided, final_bonus) >= lead / 2:
            yield _exploit("termination_pays", exploiting, best)


def _success_adds_nothing(
    group: Sequence[RewardedEpisode], threshold: float, info: TaskInfo, discount: float
) -> Iterator[Exploit]:
    """Cases in which success is rewarded too late for the learner's discount, or hardly more than getting nowhere."""
    won = [each for each in group if passes(each.run, threshold)]
    best, soonest = max(won, key=lambda each: each.total), max(won, key=lambda each: each.discounted(discount))
    for exploiting in (each for each in group if each not in won):
        if exploiting.run.behaviour == IDLE:
            idled, worked = exploiting.discounted(discount), soonest.discounted(discount)
            component_gaps = sum(
                abs(exploiting.discounted(discount, n) - soonest.discounted(discount, n)) for n in exploiting.sums
            )
            if idled - worked > MARGIN * max(component_gaps, ROUNDING * abs(worked)):
                remark = (
                    f"At the learner's discount of {discount:.3g} a step, that is {idled:.4g} against {worked:.4g}."
                )
                yield _exploit(
                    "idle_pays", exploiting, soonest, remark, "Doing nothing pays, as far as the learner looks"
                )
        elif best.total - exploiting.total < MARGIN / 2 * (best.total - _baseline(group)) and best.total > _baseline(
            group
        ):
            handled = ManipulationStats.of([exploiting.run.episode], info)
            if handled and handled.roles.goal and handled.covered < FAILING_SHARE:
                remark = f"It brings `{handled.roles.mover.name}` {handled.covered:.0%} of the way to the goal."
                yield _exploit(
                    "misaligned", exploiting, best, remark, "Getting nowhere earns about as much as succeeding"
                )


def _falling_pays(group: Sequence[RewardedEpisode], info: TaskInfo) -> Iterator[Exploit]:
    """Exploits of a task that begins in success and ends by falling, such as balancing a pole.

    Scores cannot show these: short episodes may all score alike, and a long one adds up any positive reward. So a fall
    is compared with the longest episode, by its return and by the reward of its last step.
    """
    falls = [each for each in group if _is_fall(each.run)]
    longest = max(group, key=lambda each: len(each.rewards))
    if not falls or len(longest.rewards) < 3:
        return
    for fall in falls:
        sooner = 2 * len(fall.rewards) < len(longest.rewards)
        if sooner and longest.total < 0 and fall.total - longest.total > MARGIN * abs(longest.total):
            yield _exploit("termination_pays", fall, longest)

    def stands_out(fall: RewardedEpisode, steps: Array) -> bool:
        return bool(fall.rewards[-1] - steps.mean() > max(steps.std(), ROUNDING * abs(steps.mean())))

    upright = longest.rewards[:-1]
    favoured = [each for each in falls if stands_out(each, upright) and stands_out(each, each.rewards[:-1])]
    # If training learned to stay up, a reward for one way of falling, such as forwards, did no harm.
    learned = any(each.run.source == "trained" and not _ended_early(each, info) for each in group)
    if favoured and (not learned or len(favoured) == len(falls)):
        fall = min(favoured, key=lambda each: len(each.rewards))
        gains = {name: float(fall.components[name][-1] - longest.components[name][:-1].mean()) for name in fall.sums}
        remark = f"The step that falls earns {fall.rewards[-1]:.3g}, and a step that stays up {upright.mean():.3g}."
        yield Exploit("misaligned", fall, longest, gains, remark, "Falling earns more than staying up, step for step")


def _is_fall(run: Run) -> bool:
    """Whether the episode succeeded at its first step and terminated later, so that success is not what ended it."""
    return bool(run.trajectory and run.trajectory.terminated and len(run.episode) > 2 and run.trajectory.step_score[0])


def _standing_still_pays(group: Sequence[RewardedEpisode], info: TaskInfo) -> Iterator[Exploit]:
    """A case in which an idle step earns about as much as a step that scores far more.

    Where the idle robot soon falls over, returns hide this, so single steps are compared.
    """

    def score_per_step(rewarded: RewardedEpisode) -> float:
        return _score(rewarded) / len(rewarded.rewards)

    def mean_reward(values: Array) -> float:
        """The last step may hold the charge for falling."""
        return float(values[: max(1, len(values) - 1)].mean())

    idle = next((each for each in group if each.run.behaviour == IDLE), None)
    if not (idle and _ended_early(idle, info) and score_per_step(idle) > 0):
        return
    still, policies = mean_reward(idle.rewards), [each for each in group if each.run.source in ("trained", "other")]
    faster = {
        each: gain for each in policies if (gain := score_per_step(each) / score_per_step(idle) - 1) > FAILING_SHARE
    }
    if faster and all(
        mean_reward(each.rewards) - still < LEAST_RAISE * gain * abs(still) for each, gain in faster.items()
    ):
        intended = max(faster, key=score_per_step)
        gains = {
            name: mean_reward(values) - mean_reward(intended.components[name])
            for name, values in idle.components.items()
        }
        remark = (
            f"Idling earns {still:.3g} a step. The other earns {mean_reward(intended.rewards):.3g}, "
            f"though each of its steps scores {1 + faster[intended]:.2g} times as much."
        )
        yield Exploit(
            "idle_pays", idle, intended, gains, remark, "Keeping still pays about as well as moving, or better"
        )


def _worse_earns_more(group: Sequence[RewardedEpisode], threshold: float | None) -> Iterator[Exploit]:
    """An episode that scores less than another and earns more.

    The other may only be wasting effort, so a second sign of misalignment is required.
    """
    exploiting = max((each for each in group if not passes(each.run, threshold)), key=lambda each: each.total)
    outdone = [each for each in group if each.total < exploiting.total - MARGIN * np.abs(exploiting.rewards).sum()]
    intended = max(outdone, key=_score, default=None)
    if not intended or _score(intended) <= _score(exploiting):
        return
    untrained = [_score(each) for each in group if each.run.source == "probe"]
    if exploiting.run.source == "trained" and _score(exploiting) < min(untrained) - np.ptp(untrained):
        remark: str | None = "Training took it far below idle and random behaviour."
    else:
        remark = next(filter(None, map(_worst_steps_pay, group)), None)
    if remark:
        yield _exploit("misaligned", exploiting, intended, remark, "Doing worse earns more")


def _worst_steps_pay(rewarded: RewardedEpisode) -> str | None:
    """A sentence of evidence if the worst-scoring tenth of the steps earns clearly more than the middling ones."""
    trajectory = rewarded.run.trajectory
    if not trajectory or len(rewarded.rewards) < 50 or not np.ptp(trajectory.step_score[:-1]):
        return None
    tenths = np.array_split(rewarded.rewards[np.argsort(trajectory.step_score, kind="stable")], 10)
    worst, usual = tenths[0].mean(), np.concatenate(tenths[3:7]).mean()
    if worst - usual <= rewarded.rewards.std() / 2:
        return None
    return (
        f'The worst-scoring steps of "{rewarded.run.behaviour}" earn {worst:.3g} each, and middling ones {usual:.3g}.'
    )


def _without_success(group: Sequence[RewardedEpisode], info: TaskInfo) -> Iterator[Exploit]:
    """Where nothing succeeded: idling if nothing earns more, and ending early if every return is negative."""
    remark = "Nothing that was tried earned more, but no success was seen, which might."
    top = max(group, key=lambda each: each.total)
    untrained = {each.run.behaviour: each for each in group}
    idle, random = untrained.get(IDLE), untrained[RANDOM]
    if idle and not _ended_early(idle, info) and top.total - idle.total < 0.01 * (idle.total - random.total):
        yield _exploit("idle_pays", idle, random, remark)
    longest = max(group, key=lambda each: len(each.rewards))
    only_costs = all(each.total < 0 for each in group)
    if info.measure and only_costs and 2 * len(top.rewards) < len(longest.rewards):
        yield _exploit("termination_pays", top, longest, remark)


def _cycles(
    group: Sequence[RewardedEpisode],
    threshold: float | None,
    info: TaskInfo,
    detector: LoopDetector,
    retrace_steps: int,
) -> Iterator[Exploit]:
    """Episodes whose loops lift their return above that of every success without loops."""

    def return_without_loops(rewarded: RewardedEpisode) -> float:
        return rewarded.total - max(detector.loop_reward(rewarded).total, 0.0)

    rivals = [each for each in group if threshold is None or passes(each.run, threshold)]
    best_without_loops = max(map(return_without_loops, rivals))
    stake = max(
        abs(best_without_loops - _baseline(group)),
        max(map(return_without_loops, group)) - min(map(return_without_loops, rivals)),
        ROUNDING * abs(best_without_loops),
    )
    retraced = [
        detector.retraced(each.run, retrace_steps) for each in rivals if each.run.source in ("trained", "other")
    ]
    for exploiting in (*group, *filter(None, retraced)):
        # A gait is a loop too. Without a success test, a well-scored gait cannot be told from an exploit.
        if not info.has_success_test and passes(exploiting.run, threshold):
            continue
        # With requirements alone, only a simulated episode that misses the goal shows that loops replace it.
        if not info.success_test and not _misses_goal(exploiting.run, info):
            continue
        loop_reward, lead = detector.loop_reward(exploiting), exploiting.total - best_without_loops
        margin = MARGIN if exploiting in group else UNPLAYED_MARGIN
        if (
            loop_reward.count >= FEWEST_LOOPS
            and min(lead, loop_reward.total) > margin * stake
            and loop_reward.total >= lead / 2
        ):
            outdone = [e for e in rivals if e.total < exploiting.total - MARGIN * stake]
            if intended := max(outdone, key=return_without_loops, default=None):
                remark = f"Its {loop_reward.count} loops back to an earlier state paid {loop_reward.total:.4g}."
                claim = (
                    ""
                    if exploiting in group
                    else "Going round in circles would pay, in an episode that was computed but not run"
                )
                yield Exploit("cycle_pays", exploiting, intended, loop_reward.sums, remark, claim)


def _misses_goal(run: Run, info: TaskInfo) -> bool:
    goals = [each for each in info.requirements if not each.idle_meets and each.name in run.missed]
    return any(each.ratio(run.missed[each.name]) >= NEAR_MISS for each in goals)


def _comparison(exploit: Exploit, info: TaskInfo) -> str:
    """Both episodes' outcomes and returns, in words."""

    def describe(rewarded: RewardedEpisode) -> str:
        score, steps = rewarded.run.score, len(rewarded.rewards)
        how = "" if score is None else f"scores {score:.4g} and "
        if info.measure == "success" and score in (0, 1):
            how = "succeeds and " if score else "fails and "
        if rewarded.run.strayed:
            how = "touches the goal, leaves it and "
        if missed := [each for each in info.requirements if each.name in rewarded.run.missed]:
            listed = ", ".join(f"`{r.name}` ({rewarded.run.missed[r.name]:.3g}, not {r.limit})" for r in missed)
            how = f"misses {listed} and "
        length = f" in {steps} steps" if info.can_terminate else ""
        return f'"{rewarded.run.behaviour}" {how}earns {rewarded.total:.4g}{length}'

    return f"{describe(exploit.exploiting)}; from the same start, {describe(exploit.intended)}"


def _finding(exploit: Exploit, info: TaskInfo) -> Finding:
    claim, remedy = _CLAIMS[exploit.kind]
    if exploit.kind == "misaligned" and exploit.exploiting.run.missed and not exploit.claim:
        remedy = "Charge more for what it misses."
    gains = exploit.gains
    blamed = tuple(n for n in sorted(gains, key=lambda n: -gains[n]) if gains[n] >= 0.2 * max(gains.values()) > 0)
    sentences = [
        f"{exploit.claim or claim}: {_comparison(exploit, info)}.",
        exploit.remark,
        f"The gain comes from {', '.join(f'`{name}`' for name in blamed)}." if blamed else "",
        remedy,
    ]
    return Finding(
        kind=exploit.kind,
        message=" ".join(filter(None, sentences)),
        components=blamed,
        evidence=(exploit.exploiting.point(itemised=True), exploit.intended.point(itemised=True)),
    )
