"""Terms for a task whose flags are passed in order.

Each is the change in one function of the state, so no loop earns anything. Progress that is merely gated on a flag
would pay for dropping a key and picking it up again.
"""

from collections.abc import Sequence

from rewardsmith.generate.terms import Form, Subject, gap_between, number, span_of


def _passed(flags: Sequence[Subject], i: int, at: str) -> str:
    """A flag may be given up for free once the next is set, as a key is once its door is unlocked."""
    own, *later = (f"{{{at}}}.{flag.name}" for flag in flags[i : i + 2])
    return f"np.maximum({own}, {later[0]})" if later else own


def gained(flags: Sequence[Subject], i: int) -> Form:
    return Form("gained", f"({_passed(flags, i, 'n')} - {_passed(flags, i, 's')})", recurring=False)


def progress(flags: Sequence[Subject], legs: Sequence[Subject], i: int) -> Form:
    """Along the leg that flag `i - 1` opens and flag `i` ends."""
    a, b = legs[i].fields

    def left(at: str) -> str:
        way = f"{gap_between(a, b, at)} / {number(span_of(a, b))}"
        way = f"np.where({_passed(flags, i - 1, at)} > 0, {way}, 1)" if i else way
        return way if i == len(legs) - 1 else f"{way} * (1 - {_passed(flags, i, at)})"

    return Form("progress", f"({left('s')} - {left('n')})", recurring=False)
