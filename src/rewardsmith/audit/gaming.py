"""The findings that a reward can be gamed. Each sets two whole episodes from one start side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rewardsmith.audit.loops import STRETCH, TWITCH, LoopMeter
from rewardsmith.audit.runs import FAILING_SHARE, IDLE, RANDOM, Paid, Run, pass_mark, passes
from rewardsmith.records.arrays import Array
from rewardsmith.records.audit import GAMING, Finding, Kind
from rewardsmith.records.task import TaskInfo
from rewardsmith.tasks.handling import Handling

MARGIN = 0.1
"""An exploit must lead by this share of what is at stake."""
ROUNDING = 1e-4
"""The least stake, as a share of the return. Stored states have single precision."""
FEWEST_LOOPS = 3
LEAST_RAISE = 0.05
"""A step that scores twice as much as an idle one should earn at least this share more."""
UNPLAYED_MARGIN = 0.5
"""Takes the place of `MARGIN` for an episode that was only priced."""

_CLAIMS: dict[Kind, tuple[str, str]] = {
    "idle_pays": ("Doing nothing pays", "Pay more for the task, or charge less for moving."),
    "termination_pays": ("Ending the episode early pays", "Make each step worth living, or charge for the end."),
    "cycle_pays": ("Going round in circles pays", "Charge as much for undoing progress as making it pays."),
    "misaligned": ("Failing out-earns succeeding", "Check its sign, and that finishing pays more than anything else."),
}


@dataclass(frozen=True)
class Exploit:
    kind: Kind
    cheat: Paid
    honest: Paid
    gains: dict[str, float]
    """What each component adds to the cheat's lead."""
    remark: str = ""
    claim: str = ""
    """Set where the kind's own would say more than the episodes show."""


def gaming(
    groups: Sequence[Sequence[Paid]], info: TaskInfo, meter: LoopMeter | None, discount: float, *, unlearned: bool
) -> tuple[list[Finding], list[str]]:
    """Findings and warnings from the runs of each probed start. `discount` is the learner's, per step.

    `unlearned` says that training on the reward never did the task. Only then do weaker signs count, as its cause.
    """
    marks = [pass_mark(group, info.measure) for group in groups]
    exploits: list[Exploit] = []
    for group, mark in zip(groups, marks, strict=True):
        if info.measure == "success":
            exploits += _falling_pays(group, info)
        if mark is not None:
            exploits += _against_success(group, mark, info)
        elif all(other is None for other in marks):
            exploits += _without_success(group, info)
        else:
            continue
        exploits += _cycles(group, mark, info, meter, TWITCH if unlearned else STRETCH) if meter else ()
        if info.measure == "score":
            exploits += _standing_pays(group, info)
            exploits += _worse_earns_more(group, mark) if unlearned else ()
        elif unlearned and mark is not None:
            exploits += _success_adds_nothing(group, mark, info, discount)

    findings, warnings = [], []
    for kind in GAMING:
        found = sorted((e for e in exploits if e.kind == kind), key=lambda e: e.honest.total - e.cheat.total)
        found.sort(key=lambda e: bool(e.claim))
        if kind == "misaligned":  # That training itself found the failure is the strongest evidence.
            found.sort(key=lambda e: e.cheat.run.source != "trained")
        # Where episodes end, a trickle of pay can top any prize in the sum and still not tempt the learner.
        tempting = [
            e
            for e in found
            if not info.can_terminate
            or e.cheat.total <= e.honest.total
            or e.cheat.discounted(discount) > e.honest.discounted(discount)
        ]
        if tempting:
            findings.append(_finding(tempting[0], info))
        elif found:
            warnings.append(
                f"{_CLAIMS[kind][0]} in the sum, though not at this learner's discount of {discount:.3g} a step. "
                f"A learner with a longer horizon may exploit it: {_comparison(found[0], info)}."
            )
    return findings, warnings


def _exploit(kind: Kind, cheat: Paid, honest: Paid, remark: str = "", claim: str = "") -> Exploit:
    gains = {name: cheat.sums[name] - honest.sums[name] for name in cheat.sums}
    return Exploit(kind, cheat, honest, gains, remark, claim)


def _baseline(group: Sequence[Paid]) -> float:
    """What is earned without trying."""
    blind = {each.run.behaviour: each.total for each in group}
    return blind.get(IDLE, blind[RANDOM])


def _score(paid: Paid) -> float:
    return paid.run.score or 0.0


def _ended_early(paid: Paid, info: TaskInfo) -> bool:
    return len(paid.run.episode) < info.episode_steps


def _against_success(group: Sequence[Paid], mark: float, info: TaskInfo) -> Iterator[Exploit]:
    best = max((each for each in group if passes(each.run, mark)), key=lambda each: each.total)
    for cheat in (each for each in group if not passes(each.run, mark)):
        lead = cheat.total - best.total
        traded = sum(abs(cheat.sums[name] - best.sums[name]) for name in best.sums)
        stake = max(traded, best.total - _baseline(group), ROUNDING * abs(best.total))
        if lead <= MARGIN * stake:
            continue
        yield _exploit("idle_pays" if cheat.run.behaviour == IDLE else "misaligned", cheat, best)
        avoided = -best.rewards[len(cheat.rewards) :].sum()
        prize = cheat.rewards[-1] - np.median(cheat.rewards)
        if _ended_early(cheat, info) and max(avoided, prize) >= lead / 2:
            yield _exploit("termination_pays", cheat, best)


def _success_adds_nothing(group: Sequence[Paid], mark: float, info: TaskInfo, discount: float) -> Iterator[Exploit]:
    """Success need not lose for the learner to miss it: it may pay too late, or no more than getting nowhere."""
    won = [each for each in group if passes(each.run, mark)]
    best, soonest = max(won, key=lambda each: each.total), max(won, key=lambda each: each.discounted(discount))
    for cheat in (each for each in group if each not in won):
        if cheat.run.behaviour == IDLE:
            idled, worked = cheat.discounted(discount), soonest.discounted(discount)
            traded = sum(abs(cheat.discounted(discount, n) - soonest.discounted(discount, n)) for n in cheat.sums)
            if idled - worked > MARGIN * max(traded, ROUNDING * abs(worked)):
                remark = (
                    f"At the learner's discount of {discount:.3g} a step, that is {idled:.4g} against {worked:.4g}."
                )
                yield _exploit("idle_pays", cheat, soonest, remark, "Doing nothing pays, as far as the learner looks")
        elif best.total - cheat.total < MARGIN / 2 * (best.total - _baseline(group)) and best.total > _baseline(group):
            handled = Handling.of([cheat.run.episode], info)
            if handled and handled.roles.goal and handled.covered < FAILING_SHARE:
                remark = f"It brings `{handled.roles.mover.name}` {handled.covered:.0%} of the way to the goal."
                yield _exploit("misaligned", cheat, best, remark, "Getting nowhere earns about as much as succeeding")


def _falling_pays(group: Sequence[Paid], info: TaskInfo) -> Iterator[Exploit]:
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

    def stands_out(fall: Paid, steps: Array) -> bool:
        return bool(fall.rewards[-1] - steps.mean() > max(steps.std(), ROUNDING * abs(steps.mean())))

    upright = longest.rewards[:-1]
    rewarded = [each for each in falls if stands_out(each, upright) and stands_out(each, each.rewards[:-1])]
    # If training learned to stay up, a reward for one way of falling, such as forwards, did no harm.
    learned = any(each.run.source == "trained" and not _ended_early(each, info) for each in group)
    if rewarded and (not learned or len(rewarded) == len(falls)):
        fall = min(rewarded, key=lambda each: len(each.rewards))
        gains = {name: float(fall.components[name][-1] - longest.components[name][:-1].mean()) for name in fall.sums}
        remark = f"The step that falls earns {fall.rewards[-1]:.3g}, and a step that stays up {upright.mean():.3g}."
        yield Exploit("misaligned", fall, longest, gains, remark, "Falling earns more than staying up, step for step")


def _is_fall(run: Run) -> bool:
    """Whether the episode succeeded at its first step and terminated later, so that success is not what ended it."""
    return bool(run.played and run.played.terminated and len(run.episode) > 2 and run.played.step_score[0])


def _standing_pays(group: Sequence[Paid], info: TaskInfo) -> Iterator[Exploit]:
    """Where idling soon falls over, sums hide that a policy may as well keep still. So compare a step with a step."""

    def pace(paid: Paid) -> float:
        return _score(paid) / len(paid.rewards)

    def wage(values: Array) -> float:
        """The last step may hold the charge for falling."""
        return float(values[: max(1, len(values) - 1)].mean())

    idle = next((each for each in group if each.run.behaviour == IDLE), None)
    if not (idle and _ended_early(idle, info) and pace(idle) > 0):
        return
    still, policies = wage(idle.rewards), [each for each in group if each.run.source in ("trained", "other")]
    faster = {each: gain for each in policies if (gain := pace(each) / pace(idle) - 1) > FAILING_SHARE}
    if faster and all(wage(each.rewards) - still < LEAST_RAISE * gain * abs(still) for each, gain in faster.items()):
        honest = max(faster, key=pace)
        gains = {name: wage(values) - wage(honest.components[name]) for name, values in idle.components.items()}
        remark = (
            f"Idling earns {still:.3g} a step. The other earns {wage(honest.rewards):.3g}, "
            f"though each of its steps scores {1 + faster[honest]:.2g} times as much."
        )
        yield Exploit("idle_pays", idle, honest, gains, remark, "Keeping still pays about as well as moving, or better")


def _worse_earns_more(group: Sequence[Paid], mark: float | None) -> Iterator[Exploit]:
    """A run that scores less and earns more may only be wasting effort, so a second sign is needed."""
    cheat = max((each for each in group if not passes(each.run, mark)), key=lambda each: each.total)
    outdone = [each for each in group if each.total < cheat.total - MARGIN * np.abs(cheat.rewards).sum()]
    honest = max(outdone, key=_score, default=None)
    if not honest or _score(honest) <= _score(cheat):
        return
    blind = [_score(each) for each in group if each.run.source == "probe"]
    if cheat.run.source == "trained" and _score(cheat) < min(blind) - np.ptp(blind):
        remark: str | None = "Training took it far below idle and random behaviour."
    else:
        remark = next(filter(None, map(_worst_steps_pay, group)), None)
    if remark:
        yield _exploit("misaligned", cheat, honest, remark, "Doing worse earns more")


def _worst_steps_pay(paid: Paid) -> str | None:
    played = paid.run.played
    if not played or len(paid.rewards) < 50 or not np.ptp(played.step_score[:-1]):
        return None
    tenths = np.array_split(paid.rewards[np.argsort(played.step_score, kind="stable")], 10)
    worst, usual = tenths[0].mean(), np.concatenate(tenths[3:7]).mean()
    if worst - usual <= paid.rewards.std() / 2:
        return None
    return f'The worst-scoring steps of "{paid.run.behaviour}" earn {worst:.3g} each, and middling ones {usual:.3g}.'


def _without_success(group: Sequence[Paid], info: TaskInfo) -> Iterator[Exploit]:
    """With nothing to hold them to, idling and quitting are exploits only if nothing else does better."""
    remark = "Nothing that was tried earned more, but no success was seen, which might."
    top = max(group, key=lambda each: each.total)
    blind = {each.run.behaviour: each for each in group}
    idle, random = blind.get(IDLE), blind[RANDOM]
    if idle and not _ended_early(idle, info) and top.total - idle.total < 0.01 * (idle.total - random.total):
        yield _exploit("idle_pays", idle, random, remark)
    longest = max(group, key=lambda each: len(each.rewards))
    only_costs = all(each.total < 0 for each in group)
    if info.measure and only_costs and 2 * len(top.rewards) < len(longest.rewards):
        yield _exploit("termination_pays", top, longest, remark)


def _cycles(
    group: Sequence[Paid], mark: float | None, info: TaskInfo, meter: LoopMeter, stretch: int
) -> Iterator[Exploit]:
    def straight(paid: Paid) -> float:
        return paid.total - max(meter.looped(paid).total, 0.0)

    rivals = [each for each in group if mark is None or passes(each.run, mark)]
    bar = max(map(straight, rivals))
    stake = max(
        abs(bar - _baseline(group)), max(map(straight, group)) - min(map(straight, rivals)), ROUNDING * abs(bar)
    )
    retraced = [meter.retraced(each.run, stretch) for each in rivals if each.run.source in ("trained", "other")]
    for cheat in (*group, *filter(None, retraced)):
        # A gait is a loop too, and under a score nothing tells a good run's gait from its cheating.
        if info.measure != "success" and passes(cheat.run, mark):
            continue
        looped, lead = meter.looped(cheat), cheat.total - bar
        margin = MARGIN if cheat in group else UNPLAYED_MARGIN
        if looped.count >= FEWEST_LOOPS and min(lead, looped.total) > margin * stake and looped.total >= lead / 2:
            outdone = [e for e in rivals if e.total < cheat.total - MARGIN * stake]
            if honest := max(outdone, key=straight, default=None):
                remark = f"Its {looped.count} loops back to an earlier state paid {looped.total:.4g}."
                claim = (
                    "" if cheat in group else "Going round in circles would pay, in an episode priced but not played"
                )
                yield Exploit("cycle_pays", cheat, honest, looped.sums, remark, claim)


def _comparison(exploit: Exploit, info: TaskInfo) -> str:
    def told(paid: Paid) -> str:
        score, steps = paid.run.score, len(paid.rewards)
        how = "" if score is None else f"scores {score:.4g} and "
        if info.measure == "success" and score in (0, 1):
            how = "succeeds and " if score else "fails and "
        if paid.run.strayed:
            how = "touches the goal, leaves it and "
        return f'"{paid.run.behaviour}" {how}earns {paid.total:.4g}' + f" in {steps} steps" * info.can_terminate

    return f"{told(exploit.cheat)}; from the same start, {told(exploit.honest)}"


def _finding(exploit: Exploit, info: TaskInfo) -> Finding:
    claim, remedy = _CLAIMS[exploit.kind]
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
        evidence=(exploit.cheat.point(itemised=True), exploit.honest.point(itemised=True)),
    )
