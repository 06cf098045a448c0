"""Enforces the `caps.*` settings. Work starts only if its highest possible cost fits, and then counts at its real cost.

Cached work counts like fresh work, so a restarted search arrives at the same totals and stops at the same place.
"""

import math
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from rewardsmith import plugins
from rewardsmith.config.model_settings import CapSettings, JudgeSettings, ModelSettings
from rewardsmith.errors import RewardsmithError
from rewardsmith.models.model import Model
from rewardsmith.records.base import digest
from rewardsmith.records.calls import Charge, ModelCall, Request, Spending, Spent, Stopped, Usage
from rewardsmith.records.plans import GeneratePlan, TrainPlan
from rewardsmith.records.training import REFERENCE, TrainJob
from rewardsmith.store.layout import STAGES
from rewardsmith.store.workspace import Workspace

MESSAGE_TOKENS = 100
"""Allowed for a chat template's own words around each message."""
IMAGE_TOKENS = 3000
EXCESS_MARGIN = 2
"""Some providers bill past these bounds, as for thinking. So many times the largest excess is then reserved too."""
_LIMITS = set(Spent.model_fields)


class CapReached(RewardsmithError):
    """The next piece of work might pass a cap."""

    def __init__(self, cap: str) -> None:
        super().__init__(cap)
        self.cap = cap


def any_cap_set(caps: CapSettings) -> bool:
    """Whether any cap is set."""
    return any(getattr(caps, name) is not None for name in _LIMITS)


def no_tighter(new: CapSettings, old: CapSettings) -> bool:
    """Whether all that fitted under `old` fits under `new`."""
    if new.usd is not None and new.model_dump(exclude=_LIMITS) != old.model_dump(exclude=_LIMITS):
        return False
    pairs = [(getattr(new, name), getattr(old, name)) for name in _LIMITS]
    return all(now is None or (before is not None and now >= before) for now, before in pairs)


def fewest_round_steps(files: Workspace, round: int) -> int:
    """The simulator steps without which the round cannot finish training, if all its candidates are sound."""
    # Imported here, so that a stage without a step cap does not load the learners.
    from rewardsmith.train.job import steps_needed
    from rewardsmith.train.schedulers.scheduler import CostEstimate

    generate, train = files.plan("generate", round), files.plan("train", round)
    assert isinstance(generate, GeneratePlan) and isinstance(train, TrainPlan)
    choices, count = train.train, generate.count
    estimate = getattr(plugins.load("planners", choices.planner), "estimate", None)
    effort = estimate(choices, count, round > 1 or bool(train.start_policy)) if estimate else CostEstimate(count)
    trainings = effort.trainings * choices.seeds if effort.fewest is None else effort.fewest
    steps = max(1, int(choices.steps * choices.probe_share + 0.5))
    job = TrainJob.of(choices, train.task, REFERENCE, 0, steps=steps)
    return int(trainings * steps_needed(job, generate.task))


class Meter:
    """Counts one stage's calls and steps on top of the `earlier` stages'. Raises CapReached before the work."""

    def __init__(self, caps: CapSettings | None = None, earlier: Iterable[Spending] = (), round_steps: int = 0) -> None:
        """`round_steps` is the `fewest_round_steps` of the round that is about to be generated."""
        self._caps, self._round_steps = caps or CapSettings(), round_steps
        self._steps_refused = 0
        self._calls: dict[str, Charge] = {}
        self._steps: dict[str, int] = {}
        for spending in earlier:
            self._calls |= spending.calls
            self._steps |= spending.env_steps
        self.added = Spending()
        self._reserved: dict[str, Charge] = {}
        """The highest possible cost of each request in flight."""
        self._lock = threading.Lock()
        self._by_token = self._caps.tokens is not None or self._caps.usd is not None

    def watch(self, model: Model, settings: ModelSettings) -> Model:
        """`model`, with its calls counted and capped."""
        return _MeteredModel(self, model, settings)

    def before_training(self, wanted: Mapping[str, int]) -> dict[str, float]:
        """The step that each piece of work may reach: what it wants, and an equal share of what the cap leaves.

        `wanted` holds each one's simulator steps from its very start, by a key that stays the same when it resumes.
        """
        if self._caps.env_steps is None:
            return dict.fromkeys(wanted, math.inf)
        counted = {key: self._steps.get(key, 0) for key in wanted}
        more = sum(max(0, steps - counted[key]) for key, steps in wanted.items())
        spare = self._caps.env_steps - sum(self._steps.values()) - more
        if more and spare < 0:
            self._steps_refused = more
            raise CapReached("env_steps")
        return {key: max(steps, counted[key]) + max(0, spare) // len(wanted) for key, steps in wanted.items()}

    def trained(self, key: str, steps: int) -> None:
        self._steps[key] = self.added.env_steps[key] = max(steps, self._steps.get(key, 0))

    def before_round(self) -> None:
        """Keeps a round from paying for rewards that it has no steps left to train."""
        self.before_training({"": self._round_steps})

    def ask(self, model: Model, settings: ModelSettings, requests: Sequence[Request]) -> list[ModelCall]:
        """Sends the requests in batches. Replies mostly cost less than was reserved, which makes room for more."""
        keys = [_key(request, settings) for request in requests]
        if self._cap_exceeded_by(Charge(judge=False) for _ in set(keys) - self._calls.keys()) == "model_calls":
            raise CapReached("model_calls")
        calls: list[ModelCall] = []
        while len(calls) < len(requests):
            batch = self._next_batch(settings, requests[len(calls) :])
            with suppress(CapReached):  # A retry did not fit. It may, once its siblings count at what they cost.
                calls += (answers := model.ask(batch))
                for request, call in zip(batch, answers, strict=True):
                    self._count(_key(request, settings), _charge(Usage.of(call), request, settings, call.reply))
        return calls

    def billed(self, settings: ModelSettings, request: Request, lost: Sequence[Usage], call: ModelCall | None) -> None:
        """The `Billed` of a served model, whose threads call it."""
        key, charges = _key(request, settings), [_charge(usage, request, settings) for usage in lost]
        with self._lock:
            if self._by_token and (charges or f"lost {key}" in self._calls):
                total = Charge(
                    judge=isinstance(settings, JudgeSettings),
                    prompt_tokens=sum(charge.prompt_tokens for charge in charges),
                    reply_tokens=sum(charge.reply_tokens for charge in charges),
                    excess=_largest_excess(charges),
                    lost=True,
                )
                self._count(f"lost {key}", total)
            if call:
                self._count(key, _charge(Usage.of(call), request, settings, call.reply))
            elif self._by_token and key not in self._calls:
                self._reserved[key] = self._highest_charge(request, settings)
                if cap := self._cap_exceeded_by(self._reserved.values()):
                    raise CapReached(cap)

    def _count(self, key: str, charge: Charge) -> None:
        self._calls[key] = self.added.calls[key] = charge
        self._reserved.pop(key, None)

    def _next_batch(self, settings: ModelSettings, requests: Sequence[Request]) -> Sequence[Request]:
        """As many of the first as fit together. A model's first call goes alone, to show how it is billed."""
        unknown = self._by_token and not settings.by_file and not any(not c.lost for c in self._charges_of(settings))
        self._reserved = {}
        for taken, request in enumerate(requests := requests[:1] if unknown else requests):
            if (key := _key(request, settings)) not in self._calls:
                more = self._reserved | {key: self._highest_charge(request, settings)}
                if cap := self._cap_exceeded_by(more.values()):
                    if not taken:
                        raise CapReached(cap)
                    return requests[:taken]
                self._reserved = more
        return requests

    def _charges_of(self, settings: ModelSettings) -> list[Charge]:
        return [charge for charge in self._calls.values() if charge.judge == isinstance(settings, JudgeSettings)]

    def _highest_charge(self, request: Request, settings: ModelSettings) -> Charge:
        excess = _largest_excess(self._charges_of(settings) if self._by_token else [])
        bounds = zip(_bounds(request, settings), excess, strict=True)
        prompt, reply = (bound + EXCESS_MARGIN * past for bound, past in bounds)
        return Charge(judge=isinstance(settings, JudgeSettings), prompt_tokens=prompt, reply_tokens=reply)

    def stopped(self, cap: str, round: int) -> Stopped:
        """The record of a stop at `cap`, with all that has been spent."""
        spent = self._spent()
        money = f", ${spent.usd:,.2f}" if self._caps.usd is not None else ""
        needed = f" Going on takes at least {self._steps_refused:,} more." if self._steps_refused else ""
        return Stopped(
            stopped_by=f"caps.{cap}",
            round=round,
            spent=spent,
            message=f"The search stopped in round {round}, which could have passed caps.{cap} "
            f"({getattr(self._caps, cap):,}). It has used {spent.model_calls:,} model calls, {spent.tokens:,} "
            f"tokens{money} and {spent.env_steps:,} training steps.{needed} "
            "Raise the cap, and the same command carries on.",
        )

    def _cap_exceeded_by(self, more: Iterable[Charge]) -> str | None:
        """The first cap on model calls that these would pass."""
        limits = {name: getattr(self._caps, name) for name in ("model_calls", "tokens", "usd")}
        if all(limit is None for limit in limits.values()):
            return None
        spent = self._spent(more)
        return next((name for name, cap in limits.items() if cap is not None and getattr(spent, name) > cap), None)

    def _spent(self, more: Iterable[Charge] = ()) -> Spent:
        caps, charges = self._caps, [*self._calls.values(), *more]
        prices = {
            False: (caps.model_prompt_price or 0, caps.model_reply_price or 0),
            True: (caps.judge_prompt_price or 0, caps.judge_reply_price or 0),
        }
        usd = sum(c.prompt_tokens * prices[c.judge][0] + c.reply_tokens * prices[c.judge][1] for c in charges) / 1e6
        return Spent(
            model_calls=sum(not charge.lost for charge in charges),
            tokens=sum(charge.prompt_tokens + charge.reply_tokens for charge in charges),
            usd=usd,
            env_steps=sum(self._steps.values()),
        )


def closing_meter(files: Workspace) -> Meter:
    """The meter for the report stage, which caps model calls but not environment steps."""
    stop = files.stop()
    rounds = range(1, stop.round + 1) if stop else files.finished_rounds()
    spending = (files.spending(stage, round) for round in rounds for stage in STAGES)
    return Meter(files.caps().model_copy(update={"env_steps": None}), spending)


@dataclass(frozen=True)
class _MeteredModel:
    meter: Meter
    model: Model
    settings: ModelSettings

    def ask(self, requests: Sequence[Request]) -> list[ModelCall]:
        return self.meter.ask(self.model, self.settings, requests)


def _key(request: Request, settings: ModelSettings) -> str:
    return digest(isinstance(settings, JudgeSettings), request)


def _bounds(request: Request, settings: ModelSettings) -> tuple[int, int]:
    """The most tokens in the prompt and in the reply. No tokeniser makes more than one token of a byte."""
    prompt = sum(
        len(message.text.encode(errors="replace")) + MESSAGE_TOKENS + IMAGE_TOKENS * len(message.images)
        for message in request.messages
    )
    return (0, 0) if settings.by_file else (prompt, settings.max_tokens or 0)


def _charge(usage: Usage, request: Request, settings: ModelSettings, reply: str = "") -> Charge:
    """Some servers send zeros for "not counted". A command counts nothing, and may ignore `max_tokens`."""
    most_in, most_out = _bounds(request, settings)
    tokens_in = usage.prompt_tokens or most_in
    tokens_out = usage.completion_tokens or (most_out and max(most_out, len(reply) // 3))
    return Charge(
        judge=isinstance(settings, JudgeSettings),
        prompt_tokens=tokens_in,
        reply_tokens=tokens_out,
        excess=(max(0, tokens_in - most_in), max(0, tokens_out - most_out)),
    )


def _largest_excess(charges: Sequence[Charge]) -> tuple[int, int]:
    return max((c.excess[0] for c in charges), default=0), max((c.excess[1] for c in charges), default=0)
