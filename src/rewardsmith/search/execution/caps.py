"""Hard caps: work starts only if the most that it can cost still fits, and counts at what the provider bills.

Cached work counts like fresh work. So a restart arrives at the same sums, and stops at the same place.
"""

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from rewardsmith.config.model_settings import CapSettings, JudgeSettings, ModelSettings
from rewardsmith.errors import RewardsmithError
from rewardsmith.models.model import Model
from rewardsmith.records.base import digest
from rewardsmith.records.calls import ModelCall, Request
from rewardsmith.records.caps import Charge, Spending, Spent, Stopped, Usage

MESSAGE_TOKENS = 100
"""Allowed for a chat template's own words around each message."""
IMAGE_TOKENS = 3000
EXCESS_MARGIN = 2
"""Some providers bill past these bounds, as for thinking. So many times the largest excess is then set aside too."""
_LIMITS = set(Spent.model_fields)


class CapReached(RewardsmithError):
    """The next piece of work might pass a cap."""

    def __init__(self, cap: str) -> None:
        super().__init__(cap)
        self.cap = cap


def binds(caps: CapSettings) -> bool:
    return any(getattr(caps, name) is not None for name in _LIMITS)


def no_tighter(new: CapSettings, old: CapSettings) -> bool:
    """Whether all that fitted under `old` fits under `new`."""
    if new.usd is not None and new.model_dump(exclude=_LIMITS) != old.model_dump(exclude=_LIMITS):
        return False
    pairs = [(getattr(new, name), getattr(old, name)) for name in _LIMITS]
    return all(now is None or (before is not None and now >= before) for now, before in pairs)


class Meter:
    """Counts one stage's calls and steps on top of the `earlier` stages'. Raises CapReached before the work."""

    def __init__(self, caps: CapSettings | None = None, earlier: Iterable[Spending] = ()) -> None:
        self._caps = caps or CapSettings()
        self._calls: dict[str, Charge] = {}
        self._steps: dict[str, int] = {}
        for spending in earlier:
            self._calls |= spending.calls
            self._steps |= spending.env_steps
        self.added = Spending()
        self._aside: dict[str, Charge] = {}
        """The most that each request on its way can cost."""
        self._lock = threading.Lock()
        self._by_token = self._caps.tokens is not None or self._caps.usd is not None

    def watch(self, model: Model, settings: ModelSettings) -> Model:
        return _Watched(self, model, settings)

    def before_training(self, wanted: Mapping[str, int]) -> None:
        """`wanted` is the step at which each training will end, by a key that is the same when it is resumed."""
        more = sum(max(0, steps - self._steps.get(key, 0)) for key, steps in wanted.items())
        if more and self._caps.env_steps is not None and sum(self._steps.values()) + more > self._caps.env_steps:
            raise CapReached("env_steps")

    def trained(self, key: str, steps: int) -> None:
        self._steps[key] = self.added.env_steps[key] = max(steps, self._steps.get(key, 0))

    def before_round(self) -> None:
        """Keeps a round from buying rewards when no room is left for even the shortest training so far."""
        self.before_training({"": min(filter(None, self._steps.values()), default=0)})

    def ask(self, model: Model, settings: ModelSettings, requests: Sequence[Request]) -> list[ModelCall]:
        """Sends the requests in waves. Replies mostly cost less than was set aside, which makes room for more."""
        keys = [_key(request, settings) for request in requests]
        if self._passed(Charge(judge=False) for _ in set(keys) - self._calls.keys()) == "model_calls":
            raise CapReached("model_calls")
        calls: list[ModelCall] = []
        while len(calls) < len(requests):
            wave = self._wave(settings, requests[len(calls) :])
            with suppress(CapReached):  # A retry did not fit. It may, once its siblings count at what they cost.
                calls += (answers := model.ask(wave))
                for request, call in zip(wave, answers, strict=True):
                    self._note(_key(request, settings), _charge(Usage.of(call), request, settings, call.reply))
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
                self._note(f"lost {key}", total)
            if call:
                self._note(key, _charge(Usage.of(call), request, settings, call.reply))
            elif self._by_token and key not in self._calls:
                self._aside[key] = self._most(request, settings)
                if cap := self._passed(self._aside.values()):
                    raise CapReached(cap)

    def _note(self, key: str, charge: Charge) -> None:
        self._calls[key] = self.added.calls[key] = charge
        self._aside.pop(key, None)

    def _wave(self, settings: ModelSettings, requests: Sequence[Request]) -> Sequence[Request]:
        """As many of the first as fit together. A model's first call goes alone, to show how it is billed."""
        unknown = self._by_token and not settings.by_file and not any(not c.lost for c in self._charges_of(settings))
        self._aside = {}
        for taken, request in enumerate(requests := requests[:1] if unknown else requests):
            if (key := _key(request, settings)) not in self._calls:
                more = self._aside | {key: self._most(request, settings)}
                if cap := self._passed(more.values()):
                    if not taken:
                        raise CapReached(cap)
                    return requests[:taken]
                self._aside = more
        return requests

    def _charges_of(self, settings: ModelSettings) -> list[Charge]:
        return [charge for charge in self._calls.values() if charge.judge == isinstance(settings, JudgeSettings)]

    def _most(self, request: Request, settings: ModelSettings) -> Charge:
        excess = _largest_excess(self._charges_of(settings) if self._by_token else [])
        bounds = zip(_bounds(request, settings), excess, strict=True)
        prompt, reply = (bound + EXCESS_MARGIN * past for bound, past in bounds)
        return Charge(judge=isinstance(settings, JudgeSettings), prompt_tokens=prompt, reply_tokens=reply)

    def stopped(self, cap: str, round: int) -> Stopped:
        spent = self._spent()
        money = f", ${spent.usd:,.2f}" if self._caps.usd is not None else ""
        return Stopped(
            stopped_by=f"caps.{cap}",
            round=round,
            spent=spent,
            message=f"The search stopped in round {round}, which could have passed caps.{cap} "
            f"({getattr(self._caps, cap):,}). It has used {spent.model_calls:,} model calls, {spent.tokens:,} "
            f"tokens{money} and {spent.env_steps:,} training steps. Raise the cap, and the same command carries on.",
        )

    def _passed(self, more: Iterable[Charge]) -> str | None:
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


@dataclass(frozen=True)
class _Watched:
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
