"""Reward terms for a task whose flags are reached in order, such as key, door and goal.

Each term is a difference of potentials, so no loop earns anything. Progress that is merely gated on a flag would
reward dropping a key and picking it up again.
"""

from collections.abc import Sequence

from rewardsmith.generate.terms import Feature, TermForm, distance_code, number, span_of


def _passed(flags: Sequence[Feature], i: int, at: str) -> str:
    """Code for whether flag `i` counts as reached. It still does once the next is set, as a used key may be dropped."""
    own, *later = (f"{{{at}}}.{flag.name}" for flag in flags[i : i + 2])
    return f"np.maximum({own}, {later[0]})" if later else own


def gained(flags: Sequence[Feature], i: int) -> TermForm:
    """A bonus for reaching flag `i`."""
    return TermForm("gained", f"({_passed(flags, i, 'n')} - {_passed(flags, i, 's')})", recurring=False)


def progress(flags: Sequence[Feature], legs: Sequence[Feature], i: int) -> TermForm:
    """Progress along the distance `legs[i]`, which counts between flag `i - 1` and flag `i`."""
    a, b = legs[i].fields

    def remaining(at: str) -> str:
        way = f"{distance_code(a, b, at)} / {number(span_of(a, b))}"
        way = f"np.where({_passed(flags, i - 1, at)} > 0, {way}, 1)" if i else way
        return way if i == len(legs) - 1 else f"{way} * (1 - {_passed(flags, i, at)})"

    return TermForm("progress", f"({remaining('s')} - {remaining('n')})", recurring=False)
