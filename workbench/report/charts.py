"""Charts in one style, drawn without touching matplotlib's global state."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib import figure, ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG

from workbench.report.page import Block, Figure, number

COLOURS = ("#1f62b0", "#d9730d", "#2e8b57", "#b0306a", "#6b54b5", "#8a6d3b", "#16979e", "#666666")
DASHES = ("-", "--", ":", "-.")
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "workbench",
    "text.parse_math": False,
    "text.usetex": False,
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),
    "lines.linewidth": 1.4,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.fontsize": 8,
}
_LEGEND_WIDTH = 62  # characters
_LONGEST_LABEL = 26  # so that two fit side by side
_LEGEND_ROW = 0.055  # of the figure's height


@contextmanager
def chart(blocks: list[Block], caption: str, x_label: str, y_label: str) -> Iterator[Axes]:
    """Give axes to draw on, then add them to `blocks` as a figure. Labelled artists get a legend above the axes."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", UserWarning)  # a glyph that only the browser has, or an empty log axis
        canvas = FigureCanvasSVG(figure.Figure(figsize=(5, 3.3)))
        axes = canvas.figure.add_axes((0.14, 0.14, 0.83, 0.82))
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.locator_params(nbins=5)
        yield axes
        _add_legend(axes)
        _label_scale(axes)
        text = io.StringIO()
        canvas.print_svg(text, metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
    blocks.append(Figure(text.getvalue(), caption))


def _add_legend(axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    if labels:
        labels = [label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…" for label in labels]
        columns = max(1, min(len(labels), _LEGEND_WIDTH // (max(map(len, labels)) + 6)))
        box = axes.get_position()
        axes.set_position((box.x0, box.y0, box.width, box.height - _LEGEND_ROW * np.ceil(len(labels) / columns)))
        axes.legend(
            handles,
            labels,
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=columns,
            borderaxespad=0.2,
            columnspacing=1.2,
        )


def _label_scale(axes: Axes) -> None:
    """Move a common factor or offset of the ticks into the label, from the corner where the legend would cover it."""
    formatter = axes.yaxis.get_major_formatter()
    formatter.set_locs(list(axes.get_yticks()))
    if scale := formatter.get_offset():
        axes.yaxis.offsetText.set_visible(False)
        axes.set_ylabel(f"{axes.get_ylabel()} ({'' if scale[0] in '+−-' else '× '}{scale})")


def powers_of_ten() -> ticker.Formatter:
    """Labels an axis that holds logarithms."""
    return ticker.FuncFormatter(lambda exponent, _: number(10.0**exponent))


def decades(values: Sequence[float] | np.ndarray) -> np.ndarray:
    """log10, with rounding level in place of zero and a gap in place of what is not finite."""
    array = np.asarray(values, float)
    return np.log10(np.where(np.isfinite(array), np.maximum(array, 1e-17), np.nan))


def by_iteration(axes: Axes, series: Mapping[str, Sequence[float]], logarithmic: bool = False, first: int = 1) -> None:
    """One marked line for each series, from iteration `first`."""
    for k, (label, values) in enumerate(series.items()):
        heights = decades(values) if logarithmic else np.array(values)
        axes.plot(
            first + np.arange(len(values)), heights, marker="o", linestyle=DASHES[k // len(COLOURS) % 4], label=label
        )
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
    if logarithmic:
        low, high = axes.get_ylim()
        axes.set_ylim(np.floor(low), np.ceil(high))
        axes.yaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))
        axes.yaxis.set_major_formatter(powers_of_ten())


def bars(axes: Axes, values: Mapping[str, float], colours: Sequence[str], cap: float = np.inf) -> None:
    """Horizontal bars from the top down, each with its value. One that is cut off at `cap` is hatched and says so."""
    lengths = np.minimum(list(values.values()), cap)
    drawn = axes.barh(list(values), lengths, color=colours)
    labels = []
    for bar, value in zip(drawn, values.values()):
        labels.append(f"▸ {number(value, 2)}, cut off" if value > cap else number(value, 2))
        if value > cap:
            bar.set(hatch="///", edgecolor="white")
    axes.bar_label(drawn, labels, padding=3, fontsize=8)
    axes.set_xlim(0, (1.45 if max(values.values()) > cap else 1.2) * lengths.max())
    axes.xaxis.set_major_formatter(lambda value, _: number(value, 2))
    axes.set_position((0.32, 0.14, 0.63, 0.82))
    axes.invert_yaxis()


def heat_map(axes: Axes, grid: np.ndarray, values: np.ndarray, logarithmic: bool = False) -> None:
    """Filled contours of values on a grid, with a colour bar. Signed values are coloured about zero."""
    if logarithmic:
        values = decades(values)
        top = np.ceil(np.nanmax(values, initial=-17))
        levels, colours = np.arange(top - 5, top + 0.1, 0.5), "YlOrRd"
        values = np.maximum(values, levels[0])
    else:
        size = np.nanmax(abs(values), initial=1e-300)
        levels, colours = np.array(ticker.MaxNLocator(12, symmetric=True).tick_values(-size, size)), "RdBu_r"
    filled = axes.contourf(*grid, values, levels=levels, cmap=colours)
    axes.set_position((0.14, 0.14, 0.68, 0.82))
    labels = powers_of_ten() if logarithmic else ticker.FuncFormatter(lambda value, _: number(value, 2))
    ticks = ticker.MaxNLocator(5, integer=logarithmic)
    axes.figure.colorbar(filled, axes.figure.add_axes((0.84, 0.14, 0.025, 0.82)), format=labels, ticks=ticks)
