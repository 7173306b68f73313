"""Draws a chart with matplotlib, which is imported only here and only when there is something to draw."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

_STYLES: dict[str, dict[str, Any]] = {
    "line": {"marker": "o", "markersize": 4},
    "steps": {"drawstyle": "steps-pre"},
    "points": {"marker": "o", "linestyle": ""},
    "faint": {"marker": ".", "linestyle": "", "alpha": 0.5},
    "marked": {"marker": "*", "linestyle": "", "markersize": 14},
    "reference": {"marker": "_", "linestyle": "--"},
}
_SETTINGS = {
    "text.parse_math": False,  # Names may hold a $.
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}


class Series(NamedTuple):
    """Points with a legend entry, and optionally a (low, high) interval around each y."""

    label: str
    x: Sequence[float]
    y: Sequence[float]
    style: str = "line"
    intervals: Sequence[Sequence[float]] = ()


class Chart(NamedTuple):
    """What to draw, as plain data.

    Attributes:
      ticks: names for x = 0, 1, ..., where x is not a quantity.
      shares: the axes, of "x" and "y", whose values are fractions to show in percent.
    """

    title: str
    x_label: str
    y_label: str
    series: list[Series]
    caption: str = ""
    ticks: Sequence[str] = ()
    shares: str = "y"


def as_png(chart: Chart) -> bytes:
    import matplotlib.style
    from matplotlib.figure import Figure

    # The default style first, since a user's own settings may send every label through LaTeX.
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        labels = [textwrap.fill(series.label, 64) for series in chart.series]
        legend_lines = sum(label.count("\n") + 1 for label in labels)
        figure = Figure((6.4, 3.6 + 0.25 * legend_lines), dpi=150, layout="constrained")
        axes = figure.subplots()
        lines = [_plot(axes, series, number) for number, series in enumerate(chart.series)]
        _label(axes, chart)
        figure.legend(lines, labels, loc="outside lower center", frameon=False, fontsize=10)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()


def _plot(axes: Any, series: Series, number: int) -> Any:
    # Colours repeat after ten series, so each further ten get their own marker.
    marker = {"marker": "s^DvP"[(number // 10 - 1) % 5], "markevery": 1 + len(series.x) // 20} if number >= 10 else {}
    (line,) = axes.plot(series.x, series.y, **(_STYLES[series.style] | marker))
    if series.intervals:
        axes.vlines(series.x, *zip(*series.intervals, strict=True), color=line.get_color(), alpha=0.35)
    return line


def _label(axes: Any, chart: Chart) -> None:
    from matplotlib import ticker

    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    for name in chart.shares:
        getattr(axes, f"{name}axis").set_major_formatter(ticker.PercentFormatter(1))
    if chart.ticks:
        slanted = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if len("".join(chart.ticks)) > 40 else {}
        axes.set_xticks(range(len(chart.ticks)), chart.ticks, **slanted)
    elif all(isinstance(x, int) for series in chart.series for x in series.x):
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
