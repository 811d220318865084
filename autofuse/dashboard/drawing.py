"""Charts as SVG, drawn on the server, so that a page needs no plotting script to load first.

Matplotlib draws the axes and lines. Dots and the legend carry text from the database, so they go to the template.
"""

from __future__ import annotations

import io
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from markupsafe import Markup
from matplotlib import rc_context, ticker
from matplotlib.axis import Axis as Ruler
from matplotlib.figure import Figure

_POINTS_PER_INCH = 72  # at which Matplotlib's SVG has one unit for each point
_HEIGHT = 360
_LEFT, _RIGHT, _TOP, _BOTTOM = 88, 30, 12, 56
# Matplotlib takes only fixed colours, so these stand in for the style sheet's variables.
_COLOURS = {name: f"#a1b2c{n}" for n, name in enumerate(("rule", "muted", "accent", "second", "third", "good", "bad"))}
_drawing = threading.Lock()  # Matplotlib's settings and fonts are shared by all threads


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    label: Callable[[float], str]
    scale: Literal["linear", "count", "decimal", "binary"] = "linear"  # the last two are logarithmic


@dataclass(frozen=True)
class Line:
    name: str
    points: Sequence[tuple[float, float]]
    colour: str
    dash: str = "solid"  # or "dashed" or "dotted", which Matplotlib and CSS both know
    is_stepped: bool = False


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    colour: str
    text: str
    link: str
    is_hollow: bool = False


@dataclass(frozen=True)
class Chart:
    """The dots are in the picture's own coordinates."""

    picture: Markup
    width: int
    height: int
    lines: Sequence[Line]
    dots: Sequence[Dot]


def draw(width: int, x: Axis, y: Axis, lines: Sequence[Line], dots: Sequence[Dot]) -> Chart:
    with _drawing, rc_context({"svg.fonttype": "none", "font.size": 12}):
        figure = Figure((width / _POINTS_PER_INCH, _HEIGHT / _POINTS_PER_INCH), _POINTS_PER_INCH, frameon=False)
        figure.subplots_adjust(_LEFT / width, _BOTTOM / _HEIGHT, 1 - _RIGHT / width, 1 - _TOP / _HEIGHT)
        axes = figure.add_subplot(frameon=False, xscale=_scale(x), yscale=_scale(y))
        for line in lines:
            axes.plot(
                *zip(*line.points, strict=True),
                color=_COLOURS[line.colour],
                linestyle=line.dash,
                linewidth=2.5 if line.dash == "solid" else 1.4,
                drawstyle="steps-post" if line.is_stepped else "default",
            )
        axes.set(xlim=(x.low, x.high), ylim=(y.low, y.high))
        _mark(axes.xaxis, x)
        _mark(axes.yaxis, y)
        file = io.StringIO()
        figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        places = axes.transData.transform([(dot.x, dot.y) for dot in dots])
    picture = "<svg" + file.getvalue().partition("<svg")[2]
    for name, stand_in in _COLOURS.items():
        picture = picture.replace(stand_in, f"var(--{name})")
    placed = [replace(dot, x=round(a, 1), y=round(_HEIGHT - b, 1)) for dot, (a, b) in zip(dots, places, strict=True)]
    return Chart(Markup(picture), width, _HEIGHT, lines, placed)


def _scale(axis: Axis) -> str:
    return "log" if axis.scale in ("decimal", "binary") else "linear"


def _mark(ruler: Ruler, axis: Axis) -> None:
    if axis.scale == "binary":
        low, high = math.ceil(math.log2(axis.low)), math.floor(math.log2(axis.high))
        ruler.set_major_locator(ticker.FixedLocator([2.0**power for power in range(low, high + 1)], nbins=6))
    elif axis.scale == "decimal":
        ruler.set_major_locator(ticker.LogLocator(subs=(1, 2, 5), numticks=99))
    else:
        ruler.set_major_locator(ticker.MaxNLocator(7, steps=(1, 2, 5, 10), integer=axis.scale == "count"))
    ruler.set_minor_locator(ticker.NullLocator())
    ruler.set_major_formatter(lambda value, _: axis.label(value))
    ruler.set_tick_params(length=0, pad=8, labelcolor=_COLOURS["muted"], grid_color=_COLOURS["rule"], gridOn=True)
    ruler.set_label_text(axis.title, color=_COLOURS["muted"])
    ruler.labelpad = 10
