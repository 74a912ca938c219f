"""The pictures, as data URLs. None holds a column's name or a label: the page shows those as text."""

import math
from base64 import b64encode
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from io import BytesIO
from typing import Any, Self

import numpy as np
from matplotlib import image, style
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from treb.report.wording import format_cell
from treb.table.schema import Column, Kind
from treb.table.values import DAY
from treb.util.arrays import FloatArray

MAX_CHARTED_COLUMNS = 24
TAIL_SHARE = 0.005  # is left off either end of an axis, so that an outlier does not flatten the rest
BINS = 24
MIN_BINNED_VALUES = 20  # fewer are marked one by one
MAX_ALIGNED_STEPS = 10_000  # with more valid values than this, bins need not line up with them
MAX_AXIS_CHARACTERS = 30  # in all the tick labels
WIDTH, HEIGHT, CHARACTER_WIDTH = 3.2, 2.25, 0.068  # inches
STRIP_PIXELS = 1_200  # enough that a browser loses no band when it shrinks the strip
MIN_SHADE = 0.25  # so that one blank among thousands of rows can be seen
POINT_AREA, MAX_POINT_AREA = 18, 220  # square points

# Blue and vermilion are from Okabe and Ito's palette. Shape tells series apart as well as colour.
BLUE, VERMILION, GREY, PALE, INK = "#0072b2", "#d55e00", "#c3cad3", "#eef1f4", "#4b5563"
LIMITS = (-0.04, 1.04)  # of an axis, with a margin
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "treb",  # the same table gives the same page
    "font.size": 8.5,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
}

Points = tuple[FloatArray, FloatArray]  # x and y


@dataclass(frozen=True)
class Axis:
    """Maps a column's values to 0 to 1, since matplotlib cannot plot numbers of every size."""

    column: Column
    low: float
    high: float

    @classmethod
    def spanning(cls, column: Column, *samples: FloatArray) -> Self:
        present = [sample for sample in samples if len(sample)]
        low = min(np.quantile(sample, TAIL_SHARE, method="nearest") for sample in present)
        high = max(np.quantile(sample, 1 - TAIL_SHARE, method="nearest") for sample in present)
        if low == high:
            low, high = min(map(np.min, present)), max(map(np.max, present))
        return cls(column, float(low), float(high))

    @property
    def half_range(self) -> float:
        return self.high / 2 - self.low / 2  # the whole range might overflow

    def positions(self, values: FloatArray) -> FloatArray:
        """Return where values lie on the axis. Those beyond an end lie at that end."""
        if not self.half_range:
            return np.select([values < self.low, values > self.high], [0.0, 1.0], 0.5)
        return np.asarray((values.clip(self.low, self.high) / 2 - self.low / 2) / self.half_range)

    def bin_edges(self) -> FloatArray:
        """Return the edges of bins that each hold equally many of the column's valid values."""
        spacing = self.column.domain.spacing
        steps = self.half_range / spacing * 2 if spacing else 0
        if not 0.5 < steps < MAX_ALIGNED_STEPS:
            return np.linspace(0, 1, BINS + 1)
        per_bin = math.ceil((round(steps) + 1) / BINS)
        return (np.arange(0, round(steps) + 1 + per_bin, per_bin) - 0.5) / steps

    def ticks(self) -> tuple[FloatArray, list[str]]:
        """Return the positions and labels of as many ticks as fit side by side."""
        for count in (5, 4, 3, 2):
            values = self._date_ticks(count) if self.column.kind is Kind.DATE else self._number_ticks(count)
            if len(values) < 2:
                values = np.unique([self.low, self.high])
            labels = [format_cell(value, self.column) for value in values.tolist()]
            if len(labels) * (max(map(len, labels)) + 1) <= MAX_AXIS_CHARACTERS:
                break
        return self.positions(values), labels

    def _date_ticks(self, count: int) -> FloatArray:
        step = DAY if self.half_range > count * DAY else self.column.domain.step or 1
        first, last = math.ceil(self.low / step), math.floor(self.high / step)
        return np.unique(np.linspace(first, max(first, last), count - 1).round() * step)

    def _number_ticks(self, count: int) -> FloatArray:
        if self.half_range < 1e-300:
            return np.zeros(0)
        unit = 10.0 ** math.floor(math.log10(self.half_range)) if self.half_range > 1e9 else 1.0
        locator = MaxNLocator(
            count, steps=[1, 2, 5, 10], integer=self.column.domain.decimals == 0 and unit == 1
        )
        low, high = self.low / unit, self.high / unit
        return np.array([tick * unit for tick in locator.tick_values(low, high) if low <= tick <= high])


def chart_style() -> AbstractContextManager[None]:
    """Return a context to draw in, where the user's own matplotlib settings neither apply nor change."""
    return style.context(["default", STYLE])


def strip(shares: FloatArray) -> str:
    """Draw a band for each stretch of rows, darker where more of it is blank."""
    shades = np.where(shares > 0, MIN_SHADE + (1 - MIN_SHADE) * shares, 0)
    colours = LinearSegmentedColormap.from_list("blanks", [PALE, "#4a9bcb", "#06304d"])
    pixels, picture = colours(shades.repeat(STRIP_PIXELS // len(shades))[None]), BytesIO()
    image.imsave(picture, pixels, format="png", metadata={"Software": "treb"})
    return _data_url("image/png", picture)


def histogram(axis: Axis, observed: FloatArray, imputed: FloatArray, draws: Sequence[FloatArray]) -> str:
    """Draw observed and imputed values as shares of their own cells, with a faint line for each draw."""
    figure, axes = _new_figure("100%")
    edges = axis.bin_edges()

    def plot_shares(values: FloatArray, **look: Any) -> None:
        axes.stairs(np.histogram(axis.positions(values), edges)[0] / len(values), edges, **look)

    if len(observed):
        plot_shares(observed, color=GREY, fill=True)
    for drawn in draws:
        if len(drawn) >= MIN_BINNED_VALUES:
            plot_shares(drawn, color=BLUE, linewidth=0.5, alpha=0.25)
    if len(imputed) >= MIN_BINNED_VALUES:
        plot_shares(imputed, color=BLUE, linewidth=1.6)
    else:
        heights, on_axis = np.full(len(imputed), 0.03), axes.get_xaxis_transform()
        axes.plot(axis.positions(imputed), heights, "v", color=BLUE, markersize=7, transform=on_axis)
    axes.set_xticks(*axis.ticks())
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(xlabel="value", ylabel="share of cells")
    return _svg_url(figure)


def truth_against_fill(axis: Axis, truth: FloatArray, fill: FloatArray) -> str:
    """Draw a scatter plot in which a point's area counts the cells that share it."""
    figure, axes = _figure_with_y_axis(axis)
    axes.plot([0, 1], [0, 1], color=INK, linewidth=0.8, linestyle=(0, (4, 3)))
    points, counts = np.unique([axis.positions(truth), axis.positions(fill)], axis=1, return_counts=True)
    areas = counts * min(POINT_AREA, MAX_POINT_AREA / counts.max())
    for area in np.unique(areas):  # markers of one size share their outline, which keeps the file small
        look = {"markersize": area**0.5, "markeredgewidth": 0, "alpha": 0.55, "clip_on": False}
        axes.plot(*points[:, areas == area], "o", color=BLUE, **look)
    axes.set_xticks(*axis.ticks())
    axes.set(xlabel="truth", ylabel="fill", xlim=LIMITS)
    return _svg_url(figure)


def observed_and_drawn(x_axis: Axis, y_axis: Axis, observed: Points, drawn: Points) -> str:
    figure, axes = _figure_with_y_axis(y_axis)

    def plot_points(x: FloatArray, y: FloatArray, **look: Any) -> None:
        axes.plot(x_axis.positions(x), y_axis.positions(y), ls="", markeredgewidth=0, clip_on=False, **look)

    plot_points(*observed, marker="o", color="#9aa5b1", markersize=3.6, alpha=0.6)
    plot_points(*drawn, marker="^", color=BLUE, markersize=4, alpha=0.8)
    axes.set_xticks(*x_axis.ticks())
    axes.set(xlabel="predictor", ylabel="value", xlim=LIMITS)
    return _svg_url(figure)


def intervals(axis: Axis, truth: FloatArray, lower: FloatArray, upper: FloatArray) -> str:
    figure, axes = _figure_with_y_axis(axis)
    x, y = np.arange(len(truth)), axis.positions(truth)
    inside = (lower <= truth) & (truth <= upper)
    axes.vlines(x, axis.positions(lower), axis.positions(upper), color="#a9cfe6", linewidth=2.2)
    axes.plot(x[inside], y[inside], "o", color=BLUE, markersize=2.8, markeredgewidth=0)
    axes.plot(x[~inside], y[~inside], "x", color=VERMILION, markersize=4.5, markeredgewidth=1.3)
    axes.set(xticks=[], xlabel="cells, from the lowest fill to the highest", ylabel="value")
    return _svg_url(figure)


def _new_figure(widest_tick: str) -> tuple[Figure, Axes]:
    # Margins are set by hand, since automatic layout would double the time.
    tick_width = CHARACTER_WIDTH * len(widest_tick)
    left, right = (0.32 + tick_width) / WIDTH, max(0.03, tick_width / WIDTH / 2)
    figure = Figure(figsize=(WIDTH, HEIGHT))
    return figure, figure.add_axes((left, 0.18, 1 - right - left, 0.79))


def _figure_with_y_axis(axis: Axis) -> tuple[Figure, Axes]:
    positions, labels = axis.ticks()
    figure, axes = _new_figure(max(labels, key=len))
    axes.set_yticks(positions, labels)
    axes.set_ylim(LIMITS)
    return figure, axes


def _svg_url(figure: Figure) -> str:
    picture = BytesIO()
    figure.savefig(picture, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return _data_url("image/svg+xml", picture)


def _data_url(media_type: str, picture: BytesIO) -> str:
    return f"data:{media_type};base64,{b64encode(picture.getvalue()).decode()}"
