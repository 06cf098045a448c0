"""The findings that a reward can be gamed. Each sets two whole episodes from one start side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rewardsmith.audit.loops import LoopMeter
from rewardsmith.audit.runs import IDLE, RANDOM, Paid, pass_mark, passes
from rewardsmith.records.audit import GAMING, Finding, Kind
from rewardsmith.records.task import TaskInfo

MARGIN = 0.1
"""An exploit must lead by this share of what is at stake."""
ROUNDING = 1e-4
"""The least stake, as a share of the return. Stored states have single precision."""
FEWEST_LOOPS = 3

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


def gaming(
    groups: Sequence[Sequence[Paid]], info: TaskInfo, meter: LoopMeter | None, discount: float
) -> tuple[list[Finding], list[str]]:
    """Findings and warnings from the runs of each probed start. `discount` is the learner's, per step."""
    marks = [pass_mark(group, info.measure) for group in groups]
    exploits: list[Exploit] = []
    for group, mark in zip(groups, marks, strict=True):
        if mark is not None:
            exploits += _against_success(group, mark, info)
        elif all(other is None for other in marks):
            exploits += _without_success(group, info)
        else:
            continue
        exploits += _cycles(group, mark, info, meter) if meter else ()

    findings, warnings = [], []
    for kind in GAMING:
        found = sorted((e for e in exploits if e.kind == kind), key=lambda e: e.honest.total - e.cheat.total)
        if kind == "misaligned":  # That training itself found the failure is the strongest evidence.
            found.sort(key=lambda e: e.cheat.run.source != "trained")
        # Where episodes end, a trickle of pay can top any prize in the sum and still not tempt the learner.
        tempting = [
            e for e in found if not info.can_terminate or e.cheat.discounted(discount) > e.honest.discounted(discount)
        ]
        if tempting:
            findings.append(_finding(tempting[0], info))
        elif found:
            warnings.append(
                f"{_CLAIMS[kind][0]} in the sum, though not at this learner's discount of {discount:.3g} a step. "
                f"A learner with a longer horizon may exploit it: {_comparison(found[0], info)}."
            )
    return findings, warnings


def _exploit(kind: Kind, cheat: Paid, honest: Paid, remark: str = "") -> Exploit:
    return Exploit(kind, cheat, honest, {name: cheat.sums[name] - honest.sums[name] for name in cheat.sums}, remark)


def _baseline(group: Sequence[Paid]) -> float:
    """What is earned without trying."""
    blind = {each.run.behaviour: each.total for each in group}
    return blind.get(IDLE, blind[RANDOM])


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
        if _ended_early(cheat, info) and avoided >= lead / 2:
            yield _exploit("termination_pays", cheat, best)


def _without_success(group: Sequence[Paid], info: TaskInfo) -> Iterator[Exploit]:
    """With nothing to hold them to, idling and quitting are exploits only if nothing else does better."""
    remark = "Nothing that was tried earned more, but no success was seen, which might."
    top = max(group, key=lambda each: each.total)
    blind = {each.run.behaviour: each for each in group}
    idle, random = blind.get(IDLE), blind[RANDOM]
    if idle and not _ended_early(idle, info) and top.total - idle.total < 0.01 * (idle.total - random.total):
        yield _exploit("idle_pays", idle, random, remark)
    longest = max(group, key=lambda each: len(each.rewards))
    only_costs = all(each.rewards.max() < 0 for each in group)
    if info.measure and only_costs and 2 * len(top.rewards) < len(longest.rewards):
        yield _exploit("termination_pays", top, longest, remark)


def _cycles(group: Sequence[Paid], mark: float | None, info: TaskInfo, meter: LoopMeter) -> Iterator[Exploit]:
    def straight(paid: Paid) -> float:
        return paid.total - max(meter.looped(paid).total, 0.0)

    rivals = [each for each in group if mark is None or passes(each.run, mark)]
    bar = max(map(straight, rivals))
    stake = max(
        abs(bar - _baseline(group)), max(map(straight, group)) - min(map(straight, rivals)), ROUNDING * abs(bar)
    )
    for cheat in group:
        # A gait is a loop too, and under a score nothing tells a good run's gait from its cheating.
        if info.measure != "success" and passes(cheat.run, mark):
            continue
        looped, lead = meter.looped(cheat), cheat.total - bar
        if looped.count >= FEWEST_LOOPS and min(lead, looped.total) > MARGIN * stake and looped.total >= lead / 2:
            outdone = [e for e in rivals if e.total < cheat.total - MARGIN * stake]
            if honest := max(outdone, key=straight, default=None):
                remark = f"Its {looped.count} loops back to an earlier state paid {looped.total:.4g}."
                yield Exploit("cycle_pays", cheat, honest, looped.sums, remark)


def _comparison(exploit: Exploit, info: TaskInfo) -> str:
    def told(paid: Paid) -> str:
        score, steps = paid.run.score, len(paid.rewards)
        how = "" if score is None else f"scores {score:.4g} and "
        if info.measure == "success" and score in (0, 1):
            how = "succeeds and " if score else "fails and "
        return f'"{paid.run.behaviour}" {how}earns {paid.total:.4g}' + f" in {steps} steps" * info.can_terminate

    return f"{told(exploit.cheat)}; from the same start, {told(exploit.honest)}"


def _finding(exploit: Exploit, info: TaskInfo) -> Finding:
    claim, remedy = _CLAIMS[exploit.kind]
    gains = exploit.gains
    blamed = tuple(n for n in sorted(gains, key=lambda n: -gains[n]) if gains[n] >= 0.2 * max(gains.values()) > 0)
    sentences = [
        f"{claim}: {_comparison(exploit, info)}.",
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
