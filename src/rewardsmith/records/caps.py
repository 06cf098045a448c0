"""Records of what a search has spent in model calls, tokens and simulator steps, and of where a cap stopped it."""

from rewardsmith.records.base import Record, Stored
from rewardsmith.records.calls import ModelCall


class Usage(Record):
    """What one try was billed, thinking included. None where the server did not say."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None

    @staticmethod
    def of(call: ModelCall) -> "Usage":
        return Usage(prompt_tokens=call.prompt_tokens, completion_tokens=call.completion_tokens)


class Charge(Record):
    """One model call. A count that the server left out is replaced by its upper bound."""

    judge: bool
    prompt_tokens: int = 0
    reply_tokens: int = 0
    excess: tuple[int, int] = (0, 0)
    """By how much the prompt's and the reply's tokens passed their upper bounds."""
    lost: bool = False
    """It stands for tries that brought no reply. They cost tokens, but are no further call."""


class Spending(Stored):
    """What one stage added, by the digest of each request and training, so that none counts twice."""

    calls: dict[str, Charge] = {}
    env_steps: dict[str, int] = {}


class Spent(Record):
    """A whole search's spending, under the names of the caps."""

    model_calls: int = 0
    tokens: int = 0
    usd: float = 0.0
    env_steps: int = 0


class Stopped(Stored):
    """Stands for the output of the stage that a cap stopped, and of those after it."""

    stopped_by: str
    """The cap's name."""
    round: int
    spent: Spent
    """With the unfinished round."""
    message: str
