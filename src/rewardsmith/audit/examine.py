"""An audit from start to end: cheap probes, the search for exploits, then measurements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from rewardsmith.audit.components import component_findings
from rewardsmith.audit.gaming import gaming
from rewardsmith.audit.loops import LoopMeter
from rewardsmith.audit.measurements import NO_ROOM, measure
from rewardsmith.audit.probes import Probes
from rewardsmith.audit.runs import Arena, Run, pass_mark, pay, succeeds_without_skill
from rewardsmith.audit.search import Search
from rewardsmith.audit.shortfall import shortfall
from rewardsmith.audit.trends import worse_with_training
from rewardsmith.errors import RewardFault
from rewardsmith.records.arrays import Transitions
from rewardsmith.records.audit import Audit, Measurement, Unchecked
from rewardsmith.rewards.source import RewardSource
from rewardsmith.tasks.sim.rollout import Actor

MOST_STARTS = 3
PROBE_SHARE = 0.2
"""No further start is probed once this share of the allowance is spent."""
SEARCH_SHARE = 0.5
"""Of what the probes leave. The measurements get the rest."""
LEAST_SEARCH = 6
"""In episodes. When steps are short, the search comes before the measurements."""


@dataclass(frozen=True)
class Subject:
    """A reward, and what is known about it before the audit."""

    reward: RewardSource
    sample: Transitions
    """Varied transitions of the task."""
    discount: float
    """The learner's, per simulator step."""
    runs: Sequence[Run] = ()
    """Episodes of policies trained on this reward and on others."""
    actors: Mapping[str, Actor] = field(default_factory=dict)


def best_starts(runs: Sequence[Run], measure: str | None) -> list[int]:
    """First those on which the task was done best, where an exploit has most to beat."""

    def promise(start: int) -> tuple[float, ...]:
        here = [run for run in runs if run.start == start]
        best = max(run.score or 0.0 for run in here)
        own = max((run.score or 0.0 for run in here if run.source == "trained"), default=0.0)
        return (best, own, len(here)) if measure == "success" else (len(here), best)

    return sorted(dict.fromkeys(run.start for run in runs), key=promise, reverse=True)


def examine(subject: Subject, arena: Arena, rng: np.random.Generator) -> Audit:
    """The whole audit. One start is probed even if the arena's allowance does not cover it."""
    info, probes, runs = arena.info, Probes(arena, rng), list(subject.runs)
    starts = best_starts(runs, info.measure)[:MOST_STARTS]
    if not subject.reward.program:  # What the simulator paid was not stored.
        runs = [arena.replay(run) for run in runs if run.start in starts[: 1 + arena.affords(24)]]
        starts = [start for start in starts if any(run.start == start for run in runs)]
    informative = False
    for start in starts:
        if not informative or arena.spent < PROBE_SHARE * arena.allowance:
            runs += probes.probe(start, runs)
            # One episode may begin at the goal by luck. It shows nothing, so another is probed.
            informative |= not succeeds_without_skill([run for run in runs if run.start == start], info.measure)
    left = arena.allowance - arena.spent
    search_steps = max(int(SEARCH_SHARE * left), min(left, LEAST_SEARCH * info.episode_steps))
    try:
        audit = appraise(subject, runs, probes, search_steps)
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
        measured.extend(measure(arena, subject.runs, subject.actors))
    except RewardFault as fault:
        measured.append(Unchecked(what="shifted starts and perturbed physics", why=f"its observation broke ({fault})"))
    return audit.model_copy(
        update={
            "measurements": tuple(each for each in measured if isinstance(each, Measurement)),
            "unchecked": (*audit.unchecked, *(each for each in measured if isinstance(each, Unchecked))),
            "env_steps": arena.spent,
        }
    )


def appraise(subject: Subject, runs: Sequence[Run], probes: Probes, search_steps: int = 0) -> Audit:
    """The findings on runs that include those of `probes`. Raises RewardFault if the reward breaks on one."""
    info, reward, priced = probes.arena.info, subject.reward.program, partial(pay, subject.reward)
    paid = [priced(run) for run in runs]
    groups = [[each for each in paid if each.run.start == start] for start in probes.starts]
    judged = [group for group in groups if pass_mark(group, info.measure) is not None]
    unchecked = []
    if probes.idle is None:
        unchecked.append(Unchecked(what="idle_pays", why="none of the discrete actions does nothing"))
    meter = None
    if reward is None:
        what = "cycle_pays, dead_component and dominant_component"
        unchecked.append(Unchecked(what=what, why=f"`{subject.reward.text}` is not a program with components"))
    else:
        meter = LoopMeter(reward, info, subject.sample)
        try:
            reward.components(replace(subject.sample, next_state=subject.sample.state))
        except RewardFault as fault:
            meter = None
            unchecked.append(Unchecked(what="cycle_pays", why=f"the reward breaks if nothing moves ({fault.cause})"))

    searched = (judged or groups)[0]
    found = Search(probes, priced, meter, searched).run(search_steps) if search_steps > 0 else []
    if not found:
        unchecked.append(Unchecked(what="the search for exploits", why=NO_ROOM))
    searched += found
    paid += found

    lacking, untested = shortfall(paid, groups, info.measure)
    too_easy = all(succeeds_without_skill([each.run for each in group], info.measure) for group in groups)
    unlearned = bool(lacking) and not too_easy and any(run.source == "trained" for run in runs)
    findings, warnings = gaming(groups, info, meter, subject.discount, unlearned=unlearned)
    if reward:
        more, undecided = component_findings(paid, groups, reward.components(subject.sample), info)
        findings += more
        unchecked += undecided
    return Audit(
        shortfall=lacking,
        task=info.ref.name,
        measure=info.measure,
        findings=tuple(findings),
        warnings=tuple(filter(None, (*warnings, worse_with_training(paid, info.measure)))),
        points=tuple(each.point() for each in paid),
        unchecked=(*untested, *unchecked),
    )
