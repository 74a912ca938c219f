"""The pictures, as data addresses. None holds a name or a label: the page sets those, as text."""

import math
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from typing import Any, Self

import numpy as np
from matplotlib import image, style
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from treb.report import wording
from treb.table.schema import Column, Kind
from treb.table.values import DAY
from treb.util.arrays import FloatArray

Points = tuple[FloatArray, FloatArray]

TAIL = 0.005  # at either end, so that an outlier does not flatten the rest
BINS = 24
MOST_STEPS = 10_000  # with more legal values than this, bins need not line up with them
AXIS_CHARACTERS = 30

# Blue and vermilion are from Okabe and Ito's palette. Shape tells series apart as well as colour.
BLUE, VERMILION, GREY, PALE, INK = "#0072b2", "#d55e00", "#c3cad3", "#eef1f4", "#4b5563"
WIDTH, HEIGHT, CHARACTER = 3.2, 2.25, 0.068  # inches
PIXELS = 1_200  # of a strip: browsers lose no stretch when they shrink it
FAINTEST = 0.25  # of a stretch with one blank among thousands of rows
FEWEST_BINNED = 20
POINT_AREA, LARGEST_AREA = 18, 220  # square points
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "treb",  # the same table gives the same page
    "font.size": 8.5,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    **{
        f"{axis}tick.{part}": colour
        for axis in "xy"
        for part, colour in (("color", GREY), ("labelcolor", INK))
    },
}


@dataclass(frozen=True)
class Ruler:
    column: Column
    low: float
    high: float

    @classmethod
    def over(cls, column: Column, *samples: FloatArray) -> Self:
        present = [sample for sample in samples if len(sample)]
        low = min(np.quantile(sample, TAIL, method="nearest") for sample in present)
        high = max(np.quantile(sample, 1 - TAIL, method="nearest") for sample in present)
        if low == high:
            low, high = min(map(np.min, present)), max(map(np.max, present))
        return cls(column, float(low), float(high))

    @property
    def half_span(self) -> float:
        """A whole span may overflow."""
        return self.high / 2 - self.low / 2

    def place(self, values: FloatArray) -> FloatArray:
        """Values beyond the ends lie at the ends."""
        if not self.half_span:
            return np.select([values < self.low, values > self.high], [0.0, 1.0], 0.5)
        return np.asarray((values.clip(self.low, self.high) / 2 - self.low / 2) / self.half_span)

    def edges(self) -> FloatArray:
        """Of a histogram's bins, each of which spans equally many legal values."""
        spacing = self.column.domain.spacing
        steps = self.half_span / spacing * 2 if spacing else 0
        if not 0.5 < steps < MOST_STEPS:
            return np.linspace(0, 1, BINS + 1)
        per_bin = math.ceil((round(steps) + 1) / BINS)
        return (np.arange(0, round(steps) + 1 + per_bin, per_bin) - 0.5) / steps

    def ticks(self) -> tuple[FloatArray, list[str]]:
        """As many as fit side by side."""
        for count in (5, 4, 3, 2):
            values = self._tick_values(count)
            labels = [wording.cell(value, self.column) for value in values.tolist()]
            if len(labels) * (max(map(len, labels)) + 1) <= AXIS_CHARACTERS:
                break
        return self.place(values), labels

    def _tick_values(self, count: int) -> FloatArray:
        domain, ends = self.column.domain, np.unique([self.low, self.high])
        if self.column.kind is Kind.DATE:
            step = DAY if self.half_span > count * DAY else domain.step or 1
            first, last = math.ceil(self.low / step), math.floor(self.high / step)
            evenly = (
                np.linspace(first, last, count - 1).round() * step if count > 2 and first < last else ends
            )
            return np.unique(evenly)
        if self.half_span < 1e-300:
            return ends
        unit = 10.0 ** math.floor(math.log10(self.half_span)) if self.half_span > 1e9 else 1.0
        locator = MaxNLocator(count, steps=[1, 2, 5, 10], integer=domain.decimals == 0 and unit == 1)
        low, high = self.low / unit, self.high / unit
        inside = [tick * unit for tick in locator.tick_values(low, high) if low <= tick <= high]
        return np.array(inside) if len(inside) > 1 else ends


@contextmanager
def house_style() -> Iterator[None]:
    """Draw within this, so that the user's own matplotlib settings neither apply nor change."""
    with style.context(["default", STYLE]):
        yield


def strip(shares: FloatArray) -> str:
    """A band for each stretch of rows, darker where more of it is blank."""
    shades = np.where(shares > 0, FAINTEST + (1 - FAINTEST) * shares, 0)
    colours = LinearSegmentedColormap.from_list("blanks", [PALE, "#4a9bcb", "#06304d"])
    image.imsave(
        picture := BytesIO(),
        colours(shades.repeat(PIXELS // len(shades))[None]),
        format="png",
        metadata={"Software": "treb"},
    )
    return _address("image/png", picture)


def distributions(
    ruler: Ruler, given: FloatArray, filled: FloatArray, copies: Sequence[FloatArray] = ()
) -> str:
    """Each as shares of its own cells. A few fills are marked one by one, and `copies` are faint lines."""
    edges, (figure, axes) = ruler.edges(), _frame("100%")
    if len(given):
        axes.stairs(_shares(ruler, given, edges), edges, color=GREY, fill=True)
    for copy in copies:
        axes.stairs(_shares(ruler, copy, edges), edges, color=BLUE, linewidth=0.5, alpha=0.25)
    if len(filled) >= FEWEST_BINNED:
        axes.stairs(_shares(ruler, filled, edges), edges, color=BLUE, linewidth=1.6)
    else:
        places, on_axis = ruler.place(filled), axes.get_xaxis_transform()
        axes.plot(places, np.full(len(places), 0.03), "v", color=BLUE, markersize=7, transform=on_axis)
    axes.set_xticks(*ruler.ticks())
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(xlabel="value", ylabel="share of cells")
    return _svg(figure)


def truth_against_fill(ruler: Ruler, truth: FloatArray, fill: FloatArray) -> str:
    """A point's area counts the cells that share it."""
    figure, axes = _ruled_frame(ruler)
    axes.plot([0, 1], [0, 1], color=INK, linewidth=0.8, linestyle=(0, (4, 3)))
    points, repeats = np.unique([ruler.place(truth), ruler.place(fill)], axis=1, return_counts=True)
    area = repeats * min(POINT_AREA, LARGEST_AREA / repeats.max())
    for size in np.unique(area):  # markers of one size share their outline, which keeps the file small
        look = {"markersize": size**0.5, "markeredgewidth": 0, "alpha": 0.55, "clip_on": False}
        axes.plot(*points[:, area == size], "o", color=BLUE, **look)
    axes.set_xticks(*ruler.ticks())
    axes.set(xlabel="truth", ylabel="fill", xlim=(-0.04, 1.04))
    return _svg(figure)


def given_and_drawn(across: Ruler, up: Ruler, given: Points, drawn: Points) -> str:
    figure, axes = _ruled_frame(up)
    look: dict[str, Any] = {"markeredgewidth": 0, "clip_on": False}
    axes.plot(
        across.place(given[0]), up.place(given[1]), "o", color="#9aa5b1", markersize=3.6, alpha=0.6, **look
    )
    axes.plot(across.place(drawn[0]), up.place(drawn[1]), "^", color=BLUE, markersize=4, alpha=0.8, **look)
    axes.set_xticks(*across.ticks())
    axes.set(xlabel="predictor", ylabel="value", xlim=(-0.04, 1.04))
    return _svg(figure)


def intervals(ruler: Ruler, truth: FloatArray, lower: FloatArray, upper: FloatArray) -> str:
    figure, axes = _ruled_frame(ruler)
    across, inside = np.arange(len(truth)), (lower <= truth) & (truth <= upper)
    axes.vlines(across, ruler.place(lower), ruler.place(upper), color="#a9cfe6", linewidth=2.2)
    places = ruler.place(truth)
    axes.plot(across[inside], places[inside], "o", color=BLUE, markersize=2.8, markeredgewidth=0)
    axes.plot(across[~inside], places[~inside], "x", color=VERMILION, markersize=4.5, markeredgewidth=1.3)
    axes.set(xticks=[], xlabel="cells, from the lowest fill to the highest", ylabel="value")
    return _svg(figure)


def _shares(ruler: Ruler, values: FloatArray, edges: FloatArray) -> FloatArray:
    return np.asarray(np.histogram(ruler.place(values), edges)[0] / len(values))


def _frame(widest_tick: str) -> tuple[Figure, Axes]:
    """Margins are set by hand, since automatic layout would double the time."""
    figure, left = Figure(figsize=(WIDTH, HEIGHT)), (0.32 + CHARACTER * len(widest_tick)) / WIDTH
    right = max(0.03, CHARACTER * len(widest_tick) / WIDTH / 2)
    return figure, figure.add_axes((left, 0.18, 1 - right - left, 0.79))


def _ruled_frame(ruler: Ruler) -> tuple[Figure, Axes]:
    places, labels = ruler.ticks()
    figure, axes = _frame(max(labels, key=len))
    axes.set_yticks(places, labels)
    axes.set_ylim(-0.04, 1.04)
    return figure, axes


def _svg(figure: Figure) -> str:
    unsigned = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    figure.savefig(picture := BytesIO(), format="svg", metadata=unsigned)
    return _address("image/svg+xml", picture)


def _address(media_type: str, picture: BytesIO) -> str:
    return f"data:{media_type};base64,{b64encode(picture.getvalue()).decode()}"
