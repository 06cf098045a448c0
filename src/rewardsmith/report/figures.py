"""Draws Matplotlib figures in the pages' style, and turns them into inline SVG. Equal figures give equal bytes."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from markupsafe import Markup, escape

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INK, MUTED, RULE = "#1c2430", "#5d6877", "#dde2e8"
BLUE, ORANGE, GREY, GREEN, RED = "#1766c2", "#c9700a", "#7d8794", "#12876a", "#b3261e"
PALETTE = (BLUE, ORANGE, GREEN, "#b0478f", "#56a9dd", "#8c6d31", "#6a51a3", GREY)

_STYLE: dict[Any, Any] = {
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.prop_cycle": f"cycler(color={list(PALETTE)})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 10,
    "grid.color": RULE,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "rewardsmith",
    "text.color": INK,
    "text.parse_math": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
}


@contextmanager
def _style() -> Iterator[None]:
    import matplotlib.style

    # "default" shuts out the user's matplotlibrc.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text
        yield


@contextmanager
def canvas(width_in: float = 5.0, height_in: float = 3.1) -> Iterator[tuple["Figure", "Axes"]]:
    """A figure with one axes, to draw on inside the block. Five inches stay legible on a phone.

    Labels are never read as mathematics, so give a logarithmic axis a plain formatter.
    """
    from matplotlib.figure import Figure

    with _style():
        figure = Figure(figsize=(width_in, height_in), layout="constrained")
        yield figure, figure.add_subplot()


def svg(figure: "Figure", description: str = "") -> Markup:
    """Any figure as an `<svg>` element for a template. `description` is what a screen reader says."""
    from matplotlib.text import Text

    file = io.StringIO()
    with _style():
        for text in figure.findobj(Text):
            text.set_parse_math(False)
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(file, format="svg", metadata=metadata, transparent=True)
    element = file.getvalue().partition("<svg ")[2].replace(' target="_blank">', ">")
    return Markup(f'<svg class="plot" aria-label="{escape(description)}" {element}')


def with_tips(picture: Markup, tips: Mapping[str, str]) -> Markup:
    """Adds hover text, which Matplotlib cannot. A mark's url is `#KEY` if it is also a link, else `tip:KEY`."""

    def tipped(match: re.Match[str]) -> str:
        return f"{match[0] if match['kind'] == '#' else '<a>'}<title>{escape(tips[match['key']])}</title>"

    return Markup(re.sub(r'<a xlink:href="(?P<kind>#|tip:)(?P<key>\w+)">', tipped, picture))
