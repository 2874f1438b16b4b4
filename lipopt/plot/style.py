"""What the pictures share."""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.optional import require
from lipopt.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Result = TypeVar("_Result")

# From Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, RED, GREEN = "#0072B2", "#D55E00", "#009E73"
GREY = "0.6"
TRUTH: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1.2}


def axes(ax: "Axes | None") -> "Axes":
    """`ax`, or the axes of a new figure."""
    if ax is not None:
        return ax
    new: Axes = require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    return new


def expect(value: _Result, kind: type, source: str) -> _Result:
    """`value`, if it is of the `kind` that the function called `source` returns."""
    if not isinstance(value, kind):
        raise InputError(f"This picture needs the result of {source}, not {type(value).__name__}.")
    return value


def band(ax: "Axes", x: ArrayLike, lower: ArrayLike, upper: ArrayLike, label: str | None, **style: Any) -> Any:
    """Two bounds with the space between them shaded. Returns their colour, the next of the axes' cycle."""
    low, high = np.ma.masked_invalid(lower), np.ma.masked_invalid(upper)
    (line,) = ax.plot(x, low, label=label, **style)
    ax.plot(x, high, color=line.get_color(), **style)
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    return line.get_color()


def mark_truth(ax: "Axes", truth: float | None) -> None:
    if truth is not None:
        ax.axhline(truth, label="true return", **TRUTH)


def finish(ax: "Axes", xlabel: str, ylabel: str) -> "Axes":
    """Label the axes, and list each labelled artist once, however many calls have drawn on them."""
    ax.set(xlabel=xlabel, ylabel=ylabel)
    handles, labels = ax.get_legend_handles_labels()
    if labels:
        unique = dict(zip(labels, handles, strict=True))
        ax.legend(unique.values(), unique.keys(), fontsize="small")
    return ax


def plain_log_scale(ax: "Axes") -> None:
    """A logarithmic x axis with ordinary numbers on it."""
    ticker = require("matplotlib.ticker", "plot")
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
    ax.xaxis.set_minor_formatter(ticker.NullFormatter())
