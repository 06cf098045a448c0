"""Writes a reward's factors and their frozen gates as one program, which needs nothing but NumPy."""

import textwrap
from collections.abc import Mapping, Sequence

from rewardsmith.train.combiner.gates import HIDDEN

_TEMPLATE = '''{code}


{factors} = reward


def reward(state, action, next_state):
    """The factors above, each multiplied by a gate that was learned from the task's outcomes."""
    import numpy as np

    # Each factor's mean, deviation and bias, its {hidden} weights into the hidden layer, and its {hidden} out of it.
    learned = {{
{rows}    }}
    parts = {factors}(state, action, next_state)
    total, parts = parts if isinstance(parts, tuple) else (None, parts)
    parts = dict(parts or {{"reward": total}}) if hasattr(parts, "keys") else {{"reward": parts}}
    if total is not None:
        # What the total holds beyond its named parts belongs to the last factor.
        last = list(learned)[-1]
        parts[last] = total - sum(1.0 * part for name, part in parts.items() if name != last)
    values = np.stack([parts[name] + np.zeros(len(action)) for name in learned], axis=1)
    table = np.array(list(learned.values()))
    hidden = np.tanh((values - table[:, 0]) / table[:, 1] @ table[:, 3:{split}])
    powers = np.exp(table[:, 2] + hidden @ table[:, {split}:].T)
    gates = powers / powers.mean(axis=1, keepdims=True)
    return dict(zip(learned, (gates * values).T))
'''


def gated_code(code: str, rows: Mapping[str, Sequence[float]]) -> str:
    """`rows` are those of `Gates`, in the order of the reward's components."""
    factors = "plain_factors"
    while factors in code:
        factors += "_"
    lines = ""
    for name, row in rows.items():
        numbers = "\n".join(textwrap.wrap(", ".join(f"{x:.8g}" for x in row), 100, break_on_hyphens=False))
        lines += f"        {name!r}: [\n{textwrap.indent(numbers, 12 * ' ')},\n        ],\n"
    return _TEMPLATE.format(code=code.rstrip(), factors=factors, rows=lines, hidden=HIDDEN, split=3 + HIDDEN)
