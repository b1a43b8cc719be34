"""Figure files and their common style."""

import warnings
from pathlib import Path
from textwrap import fill
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from experiments.report.markup import one_line

LETTERS_PER_INCH = 17  # at 7 points
STYLE: Any = {
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.hspace": 0.06,
    "savefig.dpi": 130,
    "font.size": 9,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}


def wrap(name: str, width: int = 44) -> str:
    return fill(one_line(name), width, max_lines=4, placeholder="…")


@rc_context(STYLE)
def save(figure: Figure, folder: Path, stem: str, caveat: str = "") -> None:
    """As PNG for the page, and as PDF for a paper, where it stands without the page's warnings."""
    if caveat:
        text = fill(one_line(caveat), int(LETTERS_PER_INCH * figure.get_figwidth()))
        figure.set_figheight(figure.get_figheight() + 0.14 * len(text.splitlines()))
        figure.suptitle(text, size=7)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(folder / f"{stem}.png")
        figure.set_layout_engine("none")  # it is laid out now, which was half of the work
        figure.savefig(folder / f"{stem}.pdf", metadata={"CreationDate": None})
