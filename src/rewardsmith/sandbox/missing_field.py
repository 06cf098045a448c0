"""Explains to a reward's author why a field that the reward reads does not exist, and how to get the value."""

import re
from collections.abc import Collection
from difflib import get_close_matches

_EARLIER = r"(?:last|prev|previous|old|past|prior)"
_EARLIER_VALUE = re.compile(rf"_?(?:{_EARLIER}_)+(\w+)|_?(\w+)_{_EARLIER}")


def missing_field_advice(name: str, fields: Collection[str], after_step: bool) -> str:
    """Sentences that follow "There is no field NAME.", ending with the list of fields.

    `after_step` is for the forms that get only the next state, such as Eureka's `compute_reward`.
    """
    earlier = _EARLIER_VALUE.fullmatch(name)
    subject = (earlier[1] or earlier[2]) if earlier else ""
    as_field = f"report it as a field of the task: `{name!r}: Field(get=lambda env: env.{name})`."
    advice = ""
    if subject in ("action", "actions", "act"):
        advice = "A reward is not given the previous action. "
        if after_step:
            advice += f"Have the environment keep the action before its latest one, and {as_field} "
        else:
            advice += f"Have the environment keep its latest action, and {as_field} `state.{name}` is then that. "
    elif subject:
        before = f"`state.{subject}`" if subject in fields else "what you compute from `state`"
        advice = f"In `def reward(state, action, next_state)`, the value before the step is {before}. "
    elif close := get_close_matches(name, fields, n=1):
        advice = f"Did you mean {close[0]!r}? "
    return f"{advice}The fields are {', '.join(fields)}."
