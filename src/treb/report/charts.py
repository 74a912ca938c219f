"""The pictures of the report, and the one that `Result.plot` gives. None uses pyplot's global state."""

import math
import warnings
from base64 import b64encode
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BytesIO
from typing import Any, Self

import numpy as np
from matplotlib import dates, image, style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from treb.errors import TrebError
from treb.model.blanks import Blanks
from treb.model.fills import ColumnFills, Fills
from treb.report.subject import Field, Subject
from treb.report.wording import format_cell, printable
from treb.settings import DEFAULT_LEVEL
from treb.table.schema import Column, Kind
from treb.table.values import DAY, EPOCH, Family, label_text
from treb.uncertainty.assessment import Examples
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.wording import counted

MAX_CHARTED_COLUMNS = 24
TAIL_SHARE = 0.005  # is left off either end of an axis, so that an outlier does not flatten the rest
BINS = 24
MIN_BINNED_VALUES = 20  # fewer are marked one by one
MAX_LABELS, MAX_ORDERED_LABELS = 8, 24  # that are shown; a scale reads badly with labels left out
MAX_NAME_CHARACTERS = 34  # along an axis
MAX_PANELS = 4  # groups that are drawn over time
MAX_STRETCHES = 600  # a longer series is thinned to the extremes of this many stretches of rows
MAX_MARKED_ROWS = 200  # a longer series has no mark for each row, and gets a close-up of its longest gap
STRIP_PIXELS = 1_200  # enough that a browser loses no band when it shrinks the strip
MIN_SHADE = 0.25  # so that one blank among thousands of rows can be seen
MAX_POINTS, MAX_INTERVALS = 300, 50  # in a scatter plot

# Blue and vermilion are from Okabe and Ito's palette. Shape tells series apart as well as colour.
BLUE, LIGHT_BLUE, VERMILION = "#0072b2", "#a9cfe6", "#d55e00"
INK, DARK_GREY, GREY, PALE = "#4b5563", "#8d97a3", "#c3cad3", "#eef1f4"
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "treb",  # the same table gives the same page
    "text.parse_math": False,  # a name may have dollar signs
    "font.size": 8.5,
    "legend.frameon": False,
    "axes.formatter.limits": (-4, 6),
    "axes.axisbelow": False,  # so that ticks stay text where lines become pixels
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "xtick.color": INK,
    "ytick.color": INK,
}

Points = tuple[FloatArray, FloatArray]  # x and y


class NotebookFigure(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        picture = BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


@dataclass(frozen=True)
class Scale:
    """How a column's values lie along an axis."""

    name: str
    column: Column
    low: float
    high: float

    @classmethod
    def spanning(cls, name: str, column: Column, *samples: FloatArray, tail: float = TAIL_SHARE) -> Self:
        present = [sample[np.isfinite(sample)] for sample in samples if np.isfinite(sample).any()]
        ends = [
            np.quantile(sample, [tail, 1 - tail], method="nearest") for sample in present or [np.zeros(1)]
        ]
        if tail and np.min(ends) == np.max(ends):
            return cls.spanning(name, column, *samples, tail=0)
        return cls(printable(name, MAX_NAME_CHARACTERS), column, float(np.min(ends)), float(np.max(ends)))

    @property
    def unit(self) -> tuple[float, str]:
        """What the values are divided by, and its name. A date has no such name, since it is spelled out."""
        size, family = max(abs(self.low), abs(self.high)), self.column.family
        if self.column.kind is not Kind.DATE:  # matplotlib cannot plot numbers of every size
            return (size, f"times {size:.2g}") if size and not 1e-100 < size < 1e100 else (1, "")
        if family is Family.TIME:
            return DAY / 24, "hours"
        if family is Family.DURATION:
            return DAY, "days"
        return DAY, "" if size < 1000 * 365 * DAY else "days since 1970"

    @property
    def is_calendar(self) -> bool:
        return self.unit == (DAY, "") and self.column.kind is Kind.DATE

    def positions(self, values: FloatArray) -> FloatArray:
        """Return where values lie on the axis. Those beyond an end lie at that end."""
        origin = dates.date2num(EPOCH) if self.is_calendar else 0  # type: ignore[no-untyped-call]
        return np.asarray(values.clip(self.low, self.high) / self.unit[0] + origin)

    def bin_edges(self) -> FloatArray:
        """Return the edges of bins that each hold equally many of the column's valid values."""
        low, high = self.positions(np.array([self.low, self.high]))
        step = max(self.column.domain.spacing / self.unit[0], (high - low) / BINS / 1000)
        if not step <= high - low or low == high:
            return np.linspace(low - (low == high), high + (low == high), BINS + 1)
        width = step * math.ceil((round((high - low) / step) + 1) / BINS)
        return np.arange(low - step / 2, high + width, width)

    def label(self, axis: Axis, ticks: int = 4) -> None:
        """Give an axis the column's name, and ticks that suit its kind."""
        note = "UTC" if self.column.family is Family.ZONED else self.unit[1]
        axis.set_label_text(f"{self.name} ({note})" if note else self.name)
        if self.column.labels:
            codes = range(int(self.low), int(self.high) + 1)[:: len(self.column.labels) // BINS + 1]
            axis.set_ticks(codes, [format_cell(code, self.column) for code in codes])
        elif self.is_calendar:
            locator = dates.AutoDateLocator(None, ticks // 2, ticks + 3)  # type: ignore[no-untyped-call]
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        else:
            is_whole = self.column.domain.decimals == 0
            axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=is_whole))


@contextmanager
def chart_style() -> Iterator[None]:
    """Draw in a context where the user's own matplotlib settings neither apply nor change."""
    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield  # a page's text is drawn by the browser, which has fonts for every script


def plot_column(blanks: Blanks, fills: Fills, name: Hashable, level: float = DEFAULT_LEVEL) -> Figure:
    """Draw a column over time with its fills and their intervals, or else observed beside filled."""
    subject, name = Subject(blanks, fills), blanks.table.find(name, "column")
    field = subject.field_of.get(name)
    if not field or not field.column.informs:
        reason = blanks.schema.by_name[name].kind_and_reason
        raise TrebError(f"{subject.name_of(name)!r} is not modelled ({reason}), so it has no plot.")
    with chart_style():
        figure = over_time(subject, field, MAX_PANELS, names_groups=True)
        if figure is None:
            figure = NotebookFigure(figsize=(6, 3.5), layout="constrained")
            draw = _draw_label_shares if field.column.labels else _draw_histogram
            draw(figure.add_subplot(), field, subject.observed_values(field), [field.fills.value])
        handles, names = figure.axes[0].get_legend_handles_labels()
        names = [f"{100 * level:g}% interval" if name == "interval" else name for name in names]
        figure.legend(handles, names, loc="outside upper right", ncols=3)
    return figure


def over_time(subject: Subject, field: Field, panels: int, names_groups: bool = False) -> Figure | None:
    """Draw the series of the groups with the most fills. Return None if the column is no series."""
    blanks, column, fills = subject.blanks, field.column, field.fills
    links, keys, series = blanks.links, blanks.schema.keys, blanks.model.series
    if series and series.is_wide_panel and blanks.index_of.get(column.name) in series.columns:
        return _across_columns(subject, field, series.columns, panels)
    if not links or links.time is None or column.per_group or column.name in keys.time:
        return None
    timed = links.order[~np.isnan(links.time[links.order])]
    if not len(timed):
        return None
    lines = _lines(subject, field)
    y_scale = Scale.spanning(field.name, column, lines, tail=0)
    time_name = " and ".join(map(subject.name_of, keys.time))
    x_scale = Scale.spanning(time_name, blanks.schema.by_name[keys.time[0]], links.time, tail=0)
    time, lines, is_fill = x_scale.positions(links.time), y_scale.positions(lines), ~np.isnan(lines[1])

    groups, group_of = np.unique(links.group[timed], return_inverse=True)
    counts = np.bincount(group_of, is_fill[timed])
    chosen = (-counts).argsort(kind="stable")[: min(panels, np.count_nonzero(counts) or panels)]
    figure = _series_figure(len(chosen))
    if len(chosen) < len(groups):
        figure.supxlabel(f"The {len(chosen)} of {len(groups):,} groups with the most fills", size="medium")
    grid = figure.add_gridspec(len(chosen), 3)
    for panel, group in enumerate(chosen):
        rows = timed[group_of == group]
        title = counted(int(counts[group]), "fill")
        if len(groups) > 1:
            title = f"{_group_name(subject, rows[0]) if names_groups else 'A group'}: {title}"
        views = [(grid[panel, :], rows, title)]
        if len(rows) > MAX_MARKED_ROWS and counts[group]:
            around, length = _around_longest_gap(rows, fills)
            close_up = f"Its longest gap: {counted(length, 'row')}"
            views = [(grid[panel, :2], rows, title), (grid[panel, 2], around, close_up)]
        for place, shown, heading in views:
            axes = figure.add_subplot(place)
            _draw_series(axes, time[shown], lines[:, shown], is_joined=not column.labels)
            axes.set_title(heading, loc="left", fontsize="medium")
            x_scale.label(axes.xaxis, ticks=8 if shown is rows else 4)
            y_scale.label(axes.yaxis, ticks=5)
    return figure


def _across_columns(subject: Subject, field: Field, columns: Sequence[int], panels: int) -> Figure:
    """Draw some rows of a wide panel, each as a series, beginning with those that have a fill in `field`."""
    fields = [subject.field_of[subject.blanks.schema.source_of(index)] for index in columns]
    rows = (field.fills.rows if len(field.fills) else np.arange(subject.rows))[:panels]
    lines = np.dstack([_lines(subject, each)[:, rows] for each in fields])  # (4, rows, columns)
    scale, time = Scale.spanning("value", field.column, lines, tail=0), np.arange(len(fields), dtype=float)
    figure, step = _series_figure(len(rows)), math.ceil(len(fields) / MAX_LABELS)
    for panel, row in enumerate(rows):
        axes = figure.add_subplot(len(rows), 1, panel + 1)
        _draw_series(axes, time, scale.positions(lines[:, panel]), is_joined=True)
        axes.axvline(fields.index(field), color=GREY, linewidth=0.8, zorder=0)
        axes.set_title(f"Row {subject.row_number(row)}", loc="left", fontsize="medium")
        axes.set_xticks(time[::step], [printable(each.name, MAX_NAME_CHARACTERS) for each in fields[::step]])
        scale.label(axes.yaxis, ticks=5)
    return figure


def _lines(subject: Subject, field: Field) -> FloatArray:
    """Return (4, rows): the observed values, the fills, and the ends of their intervals."""
    lines, fills = np.full((4, subject.rows), np.nan), field.fills
    lines[0] = subject.blanks.values[:, subject.blanks.index_of[field.column.name]]
    lines[1:, fills.rows] = fills.value, fills.lower, fills.upper
    return lines


def _series_figure(panels: int) -> Figure:
    return NotebookFigure(figsize=(10, 1 + 1.7 * panels), layout="constrained")


def _group_name(subject: Subject, row: int) -> str:
    keys = {name: subject.blanks.cells[name] for name in subject.blanks.schema.keys.group}
    return ", ".join(
        f"{subject.name_of(name)} "
        + ("blank" if cells.index[row] < 0 else printable(label_text(cells.distinct[cells.index[row]])))
        for name, cells in keys.items()
    )


def _around_longest_gap(rows: IntArray, fills: ColumnFills) -> tuple[IntArray, int]:
    """Return the part of a series that lies around its longest run of fills, and the length of that run."""
    starts, ends = np.flatnonzero(np.diff(np.isin(rows, fills.rows), prepend=0, append=0)).reshape(-1, 2).T
    longest = (ends - starts).argmax()
    length = int(ends[longest] - starts[longest])
    margin = max(length, MAX_MARKED_ROWS // 5)
    return rows[max(0, starts[longest] - margin) : ends[longest] + margin], length


def _draw_series(axes: Axes, time: FloatArray, lines: FloatArray, is_joined: bool) -> None:
    observed, filled, is_long = lines[0], lines[1], len(time) > MAX_MARKED_ROWS
    for values, colour, name in ((observed, DARK_GREY, "observed"), (filled, BLUE, "filled")):
        x, y = _thinned(time, values)
        # In a long series, mark only the fills, and the observed values that no line would show.
        is_marked = ~_is_beside_value(y) if is_long and is_joined and values is observed else None
        look: dict[str, Any] = {"markersize": 2 if is_long else 3.5, "markevery": is_marked, "mew": 0}
        axes.plot(x, y, "o-" if is_joined else "o", color=colour, linewidth=0.8, label=name, **look)
    if is_joined:
        # The fills' line and band reach out to the observed values on either side of a gap.
        joined, lower, upper = np.where(np.isnan(filled) & _is_beside_value(filled), observed, lines[1:])
        axes.plot(*_thinned(time, joined), color=BLUE, linewidth=0.8)
        x, lows = _thinned(time, lower, np.fmin, np.fmin)
        highs = _thinned(time, upper, np.fmax, np.fmax)[1]
        axes.fill_between(x, lows, highs, color=LIGHT_BLUE, linewidth=0.8, label="interval")
    axes.set_xmargin(0.01)
    if is_long:  # pixels then make a smaller page than paths do
        axes.set_rasterization_zorder(2.5)


def _is_beside_value(values: FloatArray) -> BoolArray:
    return np.convolve(~np.isnan(values), [1, 0, 1])[1:-1] > 0


def _thinned(time: FloatArray, values: FloatArray, first: Any = np.fmin, last: Any = np.fmax) -> Points:
    """Keep two extremes of each stretch of rows. A stretch is NaN only if all of it is, so no gap is lost."""
    if len(time) <= 2 * MAX_STRETCHES:
        return time, values
    edges = np.linspace(0, len(time), MAX_STRETCHES + 1).astype(int)
    extremes = [extreme.reduceat(values, edges[:-1]) for extreme in (first, last)]
    return np.ravel([time[edges[:-1]], time[edges[1:] - 1]], "F"), np.ravel(extremes, "F")


def labels_to_show(column: Column, weights: FloatArray | IntArray) -> list[int]:
    """Return the codes of the labels with the most weight, in their own order if they have one."""
    codes = [code for code in (-weights).argsort(kind="stable").tolist() if weights[code]]
    return sorted(codes[:MAX_ORDERED_LABELS]) if column.kind is Kind.ORDERED else codes[:MAX_LABELS]


def label_shares(column: Column, *samples: FloatArray) -> list[tuple[str | None, FloatArray]]:
    """Return the commonest labels with their shares of each sample, and None for all the others."""
    counts = np.array([np.bincount(sample.astype(int), minlength=len(column.labels)) for sample in samples])
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    codes = labels_to_show(column, shares.max(axis=0))
    listed = [(format_cell(code, column), shares[:, code]) for code in codes]
    rest = np.delete(shares, codes, axis=1).sum(axis=1)
    return [*listed, *([(None, rest)] if rest.any() else [])]


def _draw_label_shares(axes: Axes, field: Field, observed: FloatArray, tables: Sequence[FloatArray]) -> None:
    listed = label_shares(field.column, observed, np.concatenate(tables))
    y, shares = -np.arange(len(listed)), np.reshape([pair for _, pair in listed], (-1, 2))
    axes.barh(y + 0.2, shares[:, 0], 0.4, color=GREY, label=f"{len(observed):,} observed")
    axes.barh(y - 0.2, shares[:, 1], 0.4, color=BLUE, label=f"{len(tables[0]):,} filled")
    axes.set_yticks(y, [label or "all others" for label, _ in listed])
    axes.set(xlabel="share of cells", ylabel=printable(field.name))
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def _draw_histogram(axes: Axes, field: Field, observed: FloatArray, tables: Sequence[FloatArray]) -> None:
    """Draw observed and imputed values as shares of their own cells, with a faint line for each table."""
    imputed, imputed_name = np.concatenate(tables), f"{len(tables[0]):,} filled"
    scale = Scale.spanning(field.name, field.column, observed, imputed)
    edges = scale.bin_edges()

    def plot_shares(values: FloatArray, **look: Any) -> None:
        axes.stairs(np.histogram(scale.positions(values), edges)[0] / max(1, len(values)), edges, **look)

    plot_shares(observed, color=GREY, fill=True, label=f"{len(observed):,} observed")
    for drawn in tables:
        if len(imputed) > len(drawn) >= MIN_BINNED_VALUES:
            plot_shares(drawn, color=BLUE, linewidth=0.5, alpha=0.25)
    if len(imputed) >= MIN_BINNED_VALUES:
        plot_shares(imputed, color=BLUE, linewidth=1.6, label=imputed_name)
    else:
        x, y = scale.positions(imputed), np.full(len(imputed), 0.03)
        axes.plot(x, y, "v", color=BLUE, ms=7, transform=axes.get_xaxis_transform(), label=imputed_name)
    scale.label(axes.xaxis)
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.yaxis.set(major_formatter=PercentFormatter(1, decimals=0), label_text="share of cells")


def histogram(field: Field, observed: FloatArray, tables: Sequence[FloatArray]) -> str:
    figure, axes = _small_figure()
    _draw_histogram(axes, field, observed, tables)
    return svg_url(figure)


def truth_against_fill(name: str, column: Column, examples: Examples, rng: np.random.Generator) -> str:
    """Draw some scored cells' true values against their fills, and a few of their intervals."""
    figure, axes = _small_figure()
    cells = rng.permutation(len(examples.truth))[:MAX_POINTS]
    scale = Scale.spanning(name, column, examples.truth[cells], examples.fill[cells])
    x, y = scale.positions(examples.fill[cells]), scale.positions(examples.truth[cells])
    is_missed = np.zeros(len(cells), bool)
    if examples.lower is not None and examples.upper is not None:
        is_missed = ((examples.truth < examples.lower) | (examples.truth > examples.upper))[cells]
        bounds = scale.positions(np.array([examples.lower, examples.upper])[:, cells[:MAX_INTERVALS]])
        axes.vlines(x[:MAX_INTERVALS], bounds[0], bounds[1], color=LIGHT_BLUE, linewidth=1.2, zorder=1)
    ends = scale.positions(np.array([scale.low, scale.high]))
    axes.plot(ends, ends, color=INK, linewidth=0.8, linestyle=(0, (4, 3)))
    axes.plot(x[~is_missed], y[~is_missed], "o", color=BLUE, markersize=3.2, mew=0, alpha=0.6)
    axes.plot(x[is_missed], y[is_missed], "x", color=VERMILION, markersize=3.5)
    replace(scale, name=f"filled {scale.name}").label(axes.xaxis)
    replace(scale, name=f"true {scale.name}").label(axes.yaxis)
    return svg_url(figure)


def observed_and_drawn(fields: Sequence[Field], points: FloatArray, is_drawn: BoolArray) -> str:
    """Draw two columns against each other, from the first of some shuffled rows (rows, 2)."""
    figure, axes = _small_figure()
    x, y = (Scale.spanning(field.name, field.column, points[:, at]) for at, field in enumerate(fields))
    for rows, marker, colour in ((~is_drawn, "o", DARK_GREY), (is_drawn, "^", BLUE)):
        shown = points[rows & ~np.isnan(points).any(axis=1)][:MAX_POINTS].T
        axes.plot(x.positions(shown[0]), y.positions(shown[1]), marker, c=colour, ms=3.6, mew=0, alpha=0.6)
    x.label(axes.xaxis)
    y.label(axes.yaxis)
    return svg_url(figure)


def _small_figure() -> tuple[Figure, Axes]:
    figure = Figure(figsize=(3.2, 2.25))
    return figure, figure.add_axes((0.23, 0.2, 0.72, 0.73))  # automatic layout would double the time


def strip(shares: FloatArray) -> str:
    """Return the data URL of a band for each stretch of rows, darker where more of it is blank."""
    shades = np.where(shares > 0, MIN_SHADE + (1 - MIN_SHADE) * shares, 0)
    colours = LinearSegmentedColormap.from_list("blanks", [PALE, "#4a9bcb", "#06304d"])
    pixels, picture = colours(shades.repeat(STRIP_PIXELS // len(shades))[None]), BytesIO()
    image.imsave(picture, pixels, format="png", metadata={"Software": "treb"})
    return f"data:image/png;base64,{b64encode(picture.getvalue()).decode()}"


def svg_url(figure: Figure) -> str:
    picture, no_metadata = BytesIO(), dict.fromkeys(("Date", "Creator", "Format", "Type"))
    figure.savefig(picture, format="svg", dpi=130, metadata=no_metadata)
    return f"data:image/svg+xml;base64,{b64encode(picture.getvalue()).decode()}"
