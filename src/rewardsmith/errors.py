"""Errors that are shown to the user as one message, without a traceback."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches


class RewardsmithError(Exception):
    """The message names the cause and the fix."""

    exit_code = 2


class InputError(RewardsmithError):
    """A setting, name or file that the user gave is wrong."""


class Unsupported(InputError):
    """A choice that the task cannot support."""

    def __str__(self) -> str:
        return "{}, and the task {}. {}".format(*self.args)  # The need, what the task has instead, and the fix.


class SetupError(RewardsmithError):
    """The task, machine or model server is at fault. Never stored as a bad reward."""


class WaitingForReplies(RewardsmithError):
    """Prompts lie in the exchange folder. The same command resumes once they are answered."""

    exit_code = 3


class NoWinner(RewardsmithError):
    """The search finished, and no candidate reached a trained policy."""

    exit_code = 1


class RewardFault(RewardsmithError):
    """A reward program misbehaved. The search records it as that candidate's status."""

    exit_code = 1

    def __init__(self, cause: str, message: str, line: int | None = None) -> None:
        super().__init__(cause, message, line)
        self.cause, self.message, self.line = cause, message, line

    def __str__(self) -> str:
        return f"{self.cause}{f' at line {self.line}' if self.line else ''}: {self.message}"


def refuse_windows() -> None:
    if sys.platform == "win32":
        raise SetupError(
            "rewardsmith does not run on Windows itself, since the sandbox for rewards needs Unix. "
            "Install it in WSL 2 (`wsl --install`)."
        )


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that points from a misspelt name to the closest valid one.

    >>> nearest("eurika", ["eureka", "card"])
    "Did you mean 'eureka'?"
    """
    spelt = {each.lower(): each for each in valid}
    match = get_close_matches(name.lower(), spelt, n=1, cutoff=0.0)
    return f"Did you mean {spelt[match[0]]!r}?" if match else ""
