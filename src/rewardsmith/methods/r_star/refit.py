"""R*'s parameter alignment (`verify.refit`): fits a reward's numbers to preferences over segments of stored episodes.

The preferences come from critics: short programs, written by the model, that vote on which of two segments did more.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rewardsmith.errors import RewardFault
from rewardsmith.generate.proposer import conversation, prompt_renderer, render_prompt
from rewardsmith.methods.r_star.literals import rewrite, tunable
from rewardsmith.models.model import Model
from rewardsmith.records.arrays import Array, Episode, Transitions
from rewardsmith.records.base import derive_seed
from rewardsmith.records.calls import ModelCall, Request
from rewardsmith.records.plans import VerifyPlan
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import Limits
from rewardsmith.sandbox.program import Program
from rewardsmith.verify.check import verify_reply

CRITICS = 5
"""How many critic programs the model is asked for."""
SEGMENT_STEPS = 10
MIN_SEGMENT_STEPS = 5
ENOUGH_PAIRS = 20
MAX_PAIRS = 100
MAX_NUMBERS = 40
_DRAWS = 200
_EVALUATIONS = 300
_RIDGE = 0.01
_PROBE = 0.05

log = logging.getLogger(__name__)
render_own_prompt = prompt_renderer("rewardsmith.methods.r_star")


@dataclass(frozen=True)
class Pair:
    """Two segments of equal length."""

    better: Transitions
    worse: Transitions


def refit_rewards(
    codes: Mapping[str, str], episodes: Sequence[Episode], sample: Transitions, plan: VerifyPlan, model: Model
) -> tuple[dict[str, str], list[ModelCall]]:
    """Each reward's refitted code by id, and the model calls that were made. The critics are verified on `sample`."""
    limits = Limits.of(plan.verify)
    calls = model.ask(critic_requests(plan.task, plan.seed))
    verdicts = [verify_reply(call.reply, plan.task, sample, limits) for call in calls]
    critics = [verdict.code for verdict in verdicts if verdict.ok]
    if not critics:
        log.warning("  no critic passed verification, so no reward is refitted")
        return {}, calls
    rng = np.random.default_rng(derive_seed(plan.seed, "refit", plan.round))
    pairs = label_segments(critics, episodes, plan.task, limits, rng)
    return {id: refit(code, pairs, plan.task, limits, rng) for id, code in codes.items()}, calls


def critic_requests(task: TaskInfo, seed: int) -> list[Request]:
    """Requests for critic programs. They are the same in every round, so only the first round pays for them."""
    rules = render_prompt("rules", task=task, observation=False)
    description = render_prompt("task", task=task, context="fields", examples=[], learning=None)
    messages = conversation(rules, f"{description}\n\n{render_own_prompt('critic')}")
    return [Request(purpose="critic", messages=messages, seed=derive_seed(seed, "critic", i)) for i in range(CRITICS)]


def label_segments(
    critics: Sequence[str],
    episodes: Sequence[Episode],
    task: TaskInfo,
    limits: Limits,
    rng: np.random.Generator,
) -> list[Pair]:
    """Up to 100 pairs of segments, ordered by the critics' votes. A critic that breaks abstains.

    The agreement needed falls from all critics to a bare majority, until there are 20 pairs.
    """
    drawn = _draw([episode for episode in episodes if len(episode) >= MIN_SEGMENT_STEPS], rng)
    if not drawn:
        return []
    margins, ballots = _margins(drawn), []
    for critic in critics:
        try:
            with Program(critic, task, limits) as program:
                ballots.append(np.sign(margins(program)))
        except RewardFault as fault:
            log.info("A critic abstains: %s", fault)
    votes = np.array(ballots).reshape(len(ballots), len(drawn))
    ayes, noes = (votes > 0).sum(axis=0), (votes < 0).sum(axis=0)
    agreed: list[Pair] = []
    for needed in range(len(ballots), len(ballots) // 2, -1):
        agreed = [
            pair if aye >= needed else Pair(pair.worse, pair.better)
            for pair, aye, no in zip(drawn, ayes, noes, strict=True)
            if max(aye, no) >= needed
        ]
        if len(agreed) >= ENOUGH_PAIRS:
            break
    return agreed[:MAX_PAIRS]


def refit(code: str, pairs: Sequence[Pair], task: TaskInfo, limits: Limits, rng: np.random.Generator) -> str:
    """`code` with numbers fitted to 70% of the pairs, if that orders more of the other 30% rightly.

    Otherwise, or if the program breaks on the pairs, `code` itself.
    """
    literals = sorted(tunable(code), key=lambda literal: not literal.is_weight)[:MAX_NUMBERS]
    if not literals or len(pairs) < 4:
        return code
    order, cut = rng.permutation(len(pairs)), round(0.7 * len(pairs))
    fitting, held_out = order[:cut], order[cut:]
    start, weights = np.array([x.value for x in literals]), np.array([x.is_weight for x in literals])
    margins = _margins(pairs)

    def text(point: Array) -> str:
        # Zero is the original. A weight moves in units of its own size; the rest by at most a factor of 4.
        factors = np.where(weights, 1 + point, np.exp(np.clip(point, -np.log(4), np.log(4))))
        return rewrite(code, literals, list(start * factors))

    try:
        with Program(code, task, limits) as program:

            def evaluate(point: Array) -> Array | None:
                try:
                    program.load(text(point))
                    return margins(program)
                except RewardFault as fault:
                    if fault.cause in ("timeout", "memory"):
                        raise
                    return None

            first = margins(program)
            best, accuracy = code, np.mean(first[held_out] > 0)
            for point, found in _descend(evaluate, first, len(literals), fitting):
                if (reached := np.mean(found[held_out] > 0)) > accuracy:
                    best, accuracy = text(point), reached
            return best
    except RewardFault:
        return code


def _descend(
    evaluate: Callable[[Array], Array | None], margins: Array, size: int, rows: Array
) -> Iterator[tuple[Array, Array]]:
    """Gauss-Newton steps on the Bradley-Terry loss of `rows`, each with the margins of all pairs."""
    # The loss must not depend on the reward's unit.
    unit = np.sqrt(np.mean(margins[rows] ** 2)) or 1.0

    def loss(point: Array, found: Array) -> float:
        return np.logaddexp(0, -found[rows] / unit).mean() + _RIDGE / 2 * point @ point

    point = np.zeros(size)
    for _ in range(min(12, _EVALUATIONS // (size + 2))):
        probes = [evaluate(point + _PROBE * axis) for axis in np.eye(size)]
        changes = [np.zeros(len(rows)) if found is None else (found - margins)[rows] for found in probes]
        slopes = np.array(changes) / (_PROBE * unit)
        wrong = np.exp(-np.logaddexp(0, margins[rows] / unit))
        gradient = _RIDGE * point - slopes @ wrong / len(rows)
        curvature = (slopes * wrong * (1 - wrong)) @ slopes.T / len(rows) + _RIDGE * np.eye(size)
        step = -np.linalg.lstsq(curvature, gradient)[0]
        for trial in (point + share * step for share in (1, 0.3, 0.1)):
            found = evaluate(trial)
            if found is not None and loss(trial, found) < loss(point, margins) - 1e-5:
                point, margins = trial, found
                break
        else:
            return
        yield point, margins


def _draw(episodes: list[Episode], rng: np.random.Generator) -> list[Pair]:
    """Distinct pairs of segments, in no order yet."""
    pairs = {}
    for _ in range(_DRAWS if episodes else 0):
        chosen = rng.integers(len(episodes), size=2)
        steps = min(SEGMENT_STEPS, *(len(episodes[index]) for index in chosen))
        places = [(int(index), int(rng.integers(len(episodes[index]) - steps + 1))) for index in chosen]
        pairs[frozenset(places)] = Pair(*(episodes[i].transitions()[at : at + steps] for i, at in places))
    return list(pairs.values())


def _margins(pairs: Sequence[Pair]) -> Callable[[Program], Array]:
    """A function giving, for each pair, the better segment's return under a program minus the worse one's."""
    segments = [segment for pair in pairs for segment in (pair.better, pair.worse)]
    batch, starts = Transitions.join(segments), np.cumsum([0, *map(len, segments[:-1])])

    def margins(program: Program) -> Array:
        returns = np.add.reduceat(program.total(batch), starts)
        return returns[0::2] - returns[1::2]

    return margins
