"""Hard caps: work starts only if the most that it can cost still fits.

Cached work counts like fresh work. So a restart arrives at the same sums, and stops at the same place.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from rewardsmith.config.settings import CapSettings, JudgeSettings, ModelSettings
from rewardsmith.errors import RewardsmithError
from rewardsmith.models.model import Model
from rewardsmith.records.base import digest
from rewardsmith.records.calls import ModelCall, Request
from rewardsmith.records.caps import Charge, Spending, Spent, Stopped

MESSAGE_TOKENS = 100
"""Allowed for a chat template's own words around each message."""
IMAGE_TOKENS = 3000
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
        keys = [digest(isinstance(settings, JudgeSettings), request) for request in requests]
        most = [_upper_bound(request, settings) for request in requests]
        if self._passed(Charge(judge=False) for _ in set(keys) - self._calls.keys()) == "model_calls":
            raise CapReached("model_calls")
        calls: list[ModelCall] = []
        while (start := len(calls)) < len(requests):
            wave: dict[str, Charge] = {}
            end = start
            for key, charge in zip(keys[start:], most[start:], strict=True):
                if key not in self._calls:
                    wave[key] = charge
                    if cap := self._passed(wave.values()):
                        if end == start:
                            raise CapReached(cap)
                        break
                end += 1
            calls += model.ask(requests[start:end])
            for key, bound, call in zip(keys[start:], most[start:], calls[start:], strict=False):
                self._calls[key] = self.added.calls[key] = _charge(call, bound)
        return calls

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
            model_calls=len(charges),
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


def _upper_bound(request: Request, settings: ModelSettings) -> Charge:
    """No tokeniser makes more than one token of a byte."""
    judge = isinstance(settings, JudgeSettings)
    if settings.by_file:
        return Charge(judge=judge)
    prompt = sum(
        len(message.text.encode(errors="replace")) + MESSAGE_TOKENS + IMAGE_TOKENS * len(message.images)
        for message in request.messages
    )
    return Charge(judge=judge, prompt_tokens=prompt, reply_tokens=settings.max_tokens or 0)


def _charge(call: ModelCall, bound: Charge) -> Charge:
    # Some servers send zeros for "not counted".
    return Charge(
        judge=bound.judge,
        prompt_tokens=call.prompt_tokens or bound.prompt_tokens,
        reply_tokens=call.completion_tokens or bound.reply_tokens,
    )
