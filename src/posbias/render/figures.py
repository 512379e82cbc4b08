"""Figures drawn with matplotlib, without touching pyplot's global state."""

import io
import textwrap
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm, Normalize
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from posbias.errors import InputError, brief
from posbias.render.page import Figure, Heat, Lines, Series
from posbias.render.tables import printable
from posbias.render.thinning import kept_points

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
_COLOURS = ["#111111", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#999999"]
_STYLE: Any = {
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": True,
    "svg.hashsalt": "posbias",
    "pdf.fonttype": 42,
}
_MOST_DECADES = 6


def draw(figure: Figure) -> Canvas:
    columns = min(figure.columns, len(figure.panels))
    rows = -(-len(figure.panels) // columns)
    width, height = (5.6, 3.3) if columns == 1 else (3.4, 2.5)
    with matplotlib.rc_context(_STYLE):
        canvas = Canvas(figsize=(width * columns, height * rows + 0.5), layout="constrained")
        legend: dict[str, Any] = {}
        for place, panel in enumerate(figure.panels, 1):
            _panel(canvas.add_subplot(rows, columns, place), panel, legend, width)
        if len(legend) > 1:
            across = int(width * columns * 12) // (max(map(len, legend)) + 7)
            names = [_literal(textwrap.fill(name, 60)) for name in legend]
            canvas.legend(legend.values(), names, loc="outside lower center", ncols=max(across, 1), frameon=False)
    return canvas


def draw_into(figure: Figure, given: Any) -> Canvas:
    """The figure's first panels, one in each of the `given` axes. Curves that are there keep their colours."""
    targets = np.ravel(np.array(given, dtype=object)).tolist()
    if not targets or not all(isinstance(axes, Axes) for axes in targets):
        raise InputError(f"ax must be matplotlib Axes, or a list of them, not {brief(given)}.")
    legend: dict[str, Any] = {}
    for axes, panel in zip(targets, figure.panels, strict=False):
        _panel(axes, panel, legend, 5.6, first_colour=len(axes.get_legend_handles_labels()[0]))
        if len(axes.get_legend_handles_labels()[0]) > 1:
            axes.legend(frameon=False)
    canvas: Canvas = targets[0].figure.figure  # also from within a subfigure
    return canvas


def _panel(axes: Axes, panel: Lines | Heat, legend: dict[str, Any], width: float, first_colour: int = 0) -> None:
    if isinstance(panel, Heat):
        _heat(axes, panel)
    else:
        _lines(axes, panel, legend, first_colour)
    if panel.title:
        axes.set_title(_literal(textwrap.fill(panel.title, int(width * 11))))
    axes.set(xlabel=_literal(panel.x_label), ylabel=_literal(panel.y_label))


def as_bytes(figure: Figure, form: str) -> bytes:
    """The figure as a `png`, `svg` or `pdf` file, the same for the same figure."""
    file = io.BytesIO()
    undated: Any = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(form)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw(figure).savefig(file, format=form, dpi=200, metadata=undated)
    return file.getvalue()


def _literal(text: str) -> str:
    return printable(text).replace("$", r"\$")


def _floats(values: ArrayLike) -> NDArray[np.float64]:
    return np.asarray(values, dtype=np.float64)


def _lines(axes: Axes, panel: Lines, legend: dict[str, Any], first_colour: int) -> None:
    for place, series in enumerate(panel.series):
        if series.label in legend:
            colour = legend[series.label].get_color()
        elif panel.ordered:
            colour = matplotlib.colormaps["viridis"](0.9 * place / max(len(panel.series) - 1, 1))
        else:
            colour = _COLOURS[
                (first_colour + (len(legend) if series.colour is None else series.colour)) % len(_COLOURS)
            ]
        legend[series.label] = _series(axes, series, colour, on_top=place == 0 and not panel.ordered)
    if panel.level is not None:
        axes.axhline(panel.level, color="0.55", linewidth=0.8, linestyle=":", zorder=1)
    for mark in panel.marks:
        axes.axvline(mark, color="0.7", linewidth=0.7, zorder=0)
    if panel.shaded:
        axes.axvspan(*panel.shaded, color="0.92", linewidth=0, zorder=0)
    if panel.log_x:
        axes.set_xscale("log")
    elif panel.x_ticks:
        axes.set_xticks(range(1, len(panel.x_ticks) + 1), [_literal(tick) for tick in panel.x_ticks])
        axes.set_xlim(0.6, len(panel.x_ticks) + 0.4)
    elif all(series.x is None for series in panel.series):
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    values = np.concatenate([_floats(series.y) for series in panel.series])
    if panel.log_y and (values > 0).any():
        axes.set_yscale("log", nonpositive="clip")
        # One collapsed profile must not squeeze the others into a line.
        floor = max(values[values > 0].min(), np.nanmax(values) * 10.0**-_MOST_DECADES)
        axes.set_ylim(floor / 1.5, np.nanmax(values) * 1.5)
    if panel.x_range:
        axes.set_xlim(panel.x_range)
    if panel.y_range:
        axes.set_ylim(panel.y_range)


def _series(axes: Axes, series: Series, colour: Any, *, on_top: bool) -> Any:
    y = _floats(series.y)
    x = np.arange(1, len(y) + 1) if series.x is None else _floats(series.x)
    keep = kept_points(y)
    if series.low is not None and series.high is not None:
        low, high = _floats(series.low)[keep], _floats(series.high)[keep]
        if series.style == "points":
            axes.vlines(x[keep], low, high, color=colour, linewidth=1)
        else:
            axes.fill_between(x[keep], low, high, color=colour, alpha=0.2, linewidth=0)
    style = {"line": "-", "dashed": "--", "points": "o-"}[series.style]
    looks: dict[str, Any] = {"color": colour, "linewidth": 1.2, "markersize": 3.5, "zorder": 2 + on_top}
    return axes.plot(x[keep], y[keep], style, label=_literal(series.label), **looks)[0]


def _heat(axes: Axes, panel: Heat) -> None:
    values = _floats(panel.values)
    norm = Normalize(*(panel.value_range or (None, None)))
    if panel.log and (values > 0).any():
        top = np.nanmax(values)
        norm = LogNorm(max(values[values > 0].min(), top * 1e-5), top, clip=True)
        values = np.maximum(values, norm.vmin)  # type: ignore[arg-type]
    colours = None
    if panel.is_signed:
        norm, colours = CenteredNorm(), matplotlib.colormaps["RdBu_r"].with_extremes(bad="0.8")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    left, right = panel.x_range or (0.5, values.shape[1] + 0.5)
    extent = (left, right, panel.first_row - 0.5, panel.first_row + len(values) - 0.5)
    image = axes.imshow(values, colours, norm, aspect="auto", origin="lower", interpolation="nearest", extent=extent)
    if panel.y_ticks:
        axes.set_yticks(range(1, len(values) + 1), [_literal(tick) for tick in panel.y_ticks])
    else:
        axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for spine in axes.spines.values():  # they would hide a peak in the outermost column
        spine.set_visible(False)
    axes.figure.colorbar(image, ax=axes, label=_literal(panel.value_label))
