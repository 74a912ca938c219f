"""Find the blanks that are no unknown values: no given cell of their column lies in a row like theirs."""

import math
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from treb.discover.regions import (
    MOST_LEVELS,
    Axis,
    Region,
    RegionSearch,
    Split,
    rows_of,
    shortlists,
    tolerated,
)
from treb.rules.columns import answers, is_quantity, read_column
from treb.rules.parsing import written
from treb.table.cells import Cells
from treb.table.personal import is_unshown
from treb.table.schema import Column, Kind, Schema
from treb.table.values import DAY, Family, spelling
from treb.table.vocabulary import BIRTH
from treb.util.arrays import BoolArray, FloatArray, IntArray

MOST_ROWS = 250_000
MOST_SEARCHED, NEAR = 256, 8  # columns of a wide table
MOST_PAIRS, LEAST_OVERLAP = 60, 0.3  # columns that are compared, as a visit's day is with the day of death
FEW_CODES = 5  # a number with no more values is taken for a label
LONGEST_LIST = 8  # of labels, before `not in` is tried
LEAST_STRETCHES = 5  # a region that is blank in fewer stretches of time is an outage
MOSTLY = 0.9

FEW_BLANKS, LEAST_BLANKS, ENOUGH_VALUES = 4, 10, 30
LABELS_TRIED = 3  # the commonest, to see whether other columns tell a column's labels
MOSTLY_BLANK, OFTEN_BLANK = 2 / 3, 0.4
TELLING, LEAST_EVIDENCE = 0.3, 4.0  # a correlation, and its standard errors

YEAR_WORDS = {"year", "yr"}
TIME_WORDS = YEAR_WORDS | {"quarter", "month", "week", "day", "hour", "date", "time", "timestamp", "period"}
COUNTING_WORDS = TIME_WORDS | {"visit", "wave", "age"}
EVENT_WORD = re.compile(
    r"death|died|dead|deceased|divorced?|widowed|retire(d|ment)|relapsed?|recurrence|churn(ed)?|cancel\w*"
    r"|terminat\w+|exit|quit|left|end(ed)?|closed?|closure|dissolved|demolished|withdr\w+|dropout|event"
)
NONE_LABELS = {"none", "no", "n", "false", "0", "never", "absent", "nothing"}

Repeats = Callable[[], Mapping[Hashable, BoolArray]]  # by column, the rows that are no further evidence


@dataclass(frozen=True)
class Structure:
    rules: list[str] = field(default_factory=list)
    unfilled: dict[Hashable, str] = field(default_factory=dict)  # by column, why all its blanks are left
    markers: dict[Hashable, list[Hashable]] = field(default_factory=dict)  # by column, see `_markers`


@dataclass(frozen=True)
class Measure:
    """What an axis measures: a column's value, whether it is given, or how it compares with another."""

    column: Column
    presence: bool = False
    other: Column | None = None


def find_structure(schema: Schema, cells: Mapping[Hashable, Cells], repeats: Repeats = dict) -> Structure:
    if not any(column.filled and column.blanks for column in schema.columns):
        return Structure()
    return _StructureSearch(schema, cells).structure(repeats)


def annotations_of(schema: Schema) -> Schema:
    """The columns of a wide table that are searched: any that are no plain numbers, and those near them.

    Among thousands of measurements on a few rows, any rule would hold somewhere by chance.
    """
    if len(schema.columns) <= MOST_SEARCHED:
        return schema
    is_odd = np.array([column.kind is not Kind.NUMBER and column.informs for column in schema.columns])
    is_odd &= is_odd.sum() <= MOST_SEARCHED
    near = np.flatnonzero(np.convolve(is_odd, np.ones(2 * NEAR + 1), "same"))[:MOST_SEARCHED]
    return replace(schema, columns=tuple(schema.columns[at] for at in near))


def scarce(columns: Iterable[Column], cells: Mapping[Hashable, Cells]) -> dict[Hashable, str]:
    """As `Structure.unfilled`, for columns that are not searched."""
    holed = (c for c in columns if c.filled and c.blanks and not c.declared)
    reasons = {c.name: _too_few(int(cells[c.name].answered.sum()), c.blanks) for c in holed}
    return {name: reason for name, reason in reasons.items() if reason}


def _too_few(given: int, blanks: int) -> str | None:
    if blanks >= FEW_BLANKS and given < min(ENOUGH_VALUES, math.sqrt(blanks)):
        return f"only {given} given {'value' if given == 1 else 'values'}: too few to learn from"
    return None


class _StructureSearch:
    def __init__(self, schema: Schema, cells: Mapping[Hashable, Cells]) -> None:
        rows = np.sort(np.random.default_rng(0).permutation(schema.rows)[:MOST_ROWS])
        self.schema, self.cells, self.rows = schema, cells, rows
        self.columns = [c for c in schema.columns if c.kind not in (Kind.IGNORED, Kind.EMPTY, Kind.GROUP)]
        self.blank = {column.name: cells[column.name].blank[rows] for column in self.columns}
        self.given = {column.name: cells[column.name].answered[rows] for column in self.columns}
        self.targets = [column for column in self.columns if column.filled and column.blanks]
        self.measures: dict[Axis, Measure] = {}
        for axis, measure in self._axes():  # which blanks are axes depends on the axes of values
            self.measures[axis] = measure

    def structure(self, repeats: Repeats) -> Structure:
        searches = dict(self._searches())
        regions = {name: search.regions() for name, search in searches.items()}
        for name, rows in repeats().items() if any(regions.values()) else ():
            if regions.get(name):
                regions[name] = searches[name].regions(~rows[self.rows])
        regions = {name: held for name, found in regions.items() if (held := self._with_blanks(name, found))}
        left = {name: np.any(list(map(rows_of, found)), axis=0) for name, found in regions.items()}
        nowhere = np.zeros(len(self.rows), bool)
        reasons = {c.name: self._why_unfilled(c, regions.get(c.name, [])) for c in self.targets}
        unfilled = {name: reason for name, reason in reasons.items() if reason}
        regions = {name: found for name, found in regions.items() if name not in unfilled}
        staying = {c.name: ~nowhere for c in self.columns if not c.filled or c.name in unfilled}
        rules = [
            f"{written(name)} is blank if {condition}"
            for name, found in regions.items()
            for condition in (
                *map(self._text, found),
                *self._unanswered(name, found, left | staying, left[name]),
            )
        ]
        return Structure(rules, unfilled, self._markers(searches, regions))

    def _with_blanks(self, name: Hashable, found: Sequence[Region]) -> list[Region]:
        """One may lack given cells and have no blanks either, if it holds strays or declared codes."""
        return [region for region in found if self.blank[name][rows_of(region)].any()]

    def _values(self, column: Column) -> FloatArray:
        values = read_column(column, self.cells[column.name])[self.rows]
        return values / DAY if column.kind is Kind.DATE else values

    def _axes(self) -> Iterator[tuple[Axis, Measure]]:
        """Only columns that the engine sees are read by value, so a rule holds no label that it lacks."""
        quantities = {}
        for column in self.schema.engine_columns:
            if (
                column.personal
                or column.family in (Family.TIME, Family.DURATION)
                or len(column.labels) > MOST_LEVELS
            ):
                continue
            values = self._values(column)
            if is_quantity(column):
                quantities[column.name] = column, values
            if column.name not in self.schema.keys.time:
                signs = (1, -1, 0) if column.domain.values else (1, -1)
                values = np.floor(values) if column.kind is Kind.DATE else values
                yield Axis.of(values, signs if is_quantity(column) else (0,)), Measure(column)
        holed = [column for column in self.columns if column.blanks and column.kind is not Kind.TICK_BOX]
        # Blanks that go together prove nothing, unless one of them says that there was no such thing.
        telling = [c for c in holed if self._dates_an_event(c) or (c.labels and self._means_none(c))]
        for sign, columns in ((1, holed), (-1, telling)):
            for column in columns:
                yield Axis.of(self.blank[column.name].astype(float), (sign,)), Measure(column, presence=True)
        for (column, first), (other, second) in _comparable(list(quantities.values())):
            yield Axis.of(np.sign(first - second), (1, -1)), Measure(column, other=other)

    def _searches(self) -> Iterator[tuple[Hashable, RegionSearch]]:
        own: dict[Hashable, list[int]] = {column.name: [] for column in self.schema.columns}
        for place, measure in enumerate(self.measures.values()):
            for column in (measure.column, measure.other or measure.column):
                own[column.name].append(place)
        names, axes = [column.name for column in self.targets], list(self.measures)
        blank = np.column_stack([~self.given[name] for name in names])
        for name, shortlist in zip(names, shortlists(axes, blank, [own[n] for n in names]), strict=True):
            if shortlist:
                outage = _Outages(self._clocks, ~self.given[name]).explain
                yield name, RegionSearch(shortlist, self.given[name], len(axes), outage)

    @cached_property
    def _clocks(self) -> list["_Clock"]:
        quantities = (
            c for c in self.schema.engine_columns if is_quantity(c) and c.blanks <= self.schema.rows / 2
        )
        keys = self.schema.keys.time
        return [clock for c in quantities for clock in _Clock.of(c, self._values(c), c.name in keys)]

    def _unanswered(
        self, name: Hashable, found: Sequence[Region], left: Mapping[Hashable, BoolArray], covered: BoolArray
    ) -> Iterator[str]:
        """Where a condition's own cell is blank, its fill decides. If it gets none, the given cells do."""
        measures = (self.measures[split.axis] for region in found for split in region)
        for asked in dict.fromkeys(s.column.name for s in measures if not s.presence):
            rows, given = self.blank[asked], self.given[name]
            if asked not in left or not (more := rows & ~covered).any() or given[more].any():
                continue
            if left[asked][rows].mean() >= MOSTLY:
                covered = covered | rows
                yield f"{written(asked)} is blank"

    def _markers(
        self, searches: Mapping[Hashable, RegionSearch], regions: Mapping[Hashable, list[Region]]
    ) -> dict[Hashable, list[Hashable]]:
        """By column, the labels that mark its blanks, such as a trial's status. Fills cannot lean on them.

        Those who withdrew lack the last visit, and often the one before it. The few who have that one are
        not like the rest, so a marker counts for every column whose blanks gather under it.
        """
        marked: dict[Hashable, BoolArray] = {}
        markers: dict[Hashable, list[Hashable]] = {}
        for name, found in regions.items():
            search = searches[name]
            alone = (search.marks(axis, sign) for axis, sign in search.ways if self._is_label(axis))
            for split in (*(split for region in found for split in region), *filter(None, alone)):
                if self._is_label(split.axis):
                    marker = self.measures[split.axis].column.name
                    markers.setdefault(name, []).append(marker)
                    marked.setdefault(marker, split.rows)
        for name, search in searches.items():
            for marker in marked.keys() & {self.measures[axis].column.name for axis in search.axes}:
                if _gathers(self.blank[name], marked[marker]):
                    markers.setdefault(name, []).append(marker)
        return {
            name: [c.name for c in self.schema.engine_columns if c.name in each]
            for name, each in markers.items()
        }

    def _is_label(self, axis: Axis) -> bool:
        measure = self.measures[axis]
        coded = not is_quantity(measure.column) or len(axis.levels) <= FEW_CODES
        return coded and measure.other is None

    def _why_unfilled(self, column: Column, found: Sequence[Region]) -> str | None:
        """Why no blank of a column is an unknown value to estimate, whatever regions were `found` in it."""
        if column.declared:
            return None
        blank = self.blank[column.name]
        rest = ~np.any([np.zeros_like(blank), *map(rows_of, found)], axis=0)
        given, blanks = int(self.given[column.name].sum()), int((blank & rest).sum())
        if reason := _too_few(given, blanks):
            return reason
        # A status says whom the event befell. That the young are all alive says nothing of the others.
        axes = (region[0].axis for region in found if len(region) == 1)
        has_status = any(self._is_label(axis) and not self.measures[axis].presence for axis in axes)
        if blank.sum() >= LEAST_BLANKS and not has_status and self._dates_an_event(column):
            return "it dates an event, so a blank may mean that there was none"
        if blanks >= max(LEAST_BLANKS, rest.sum() / 2) and self._means_none(column):
            return (
                f'{math.floor(100 * blank.mean())}% blank, with no value for "none", which a blank may mean'
            )
        return None

    @cached_property
    def _shares(self) -> FloatArray:
        return np.array([column.blanks / self.schema.rows for column in self.columns])

    def _usual_share(self, column: Column) -> float:
        """Of blanks, in the fuller of the other columns. Where every column has holes, they mean nothing."""
        others = self._shares[[each is not column for each in self.columns]]
        return float(np.quantile(others, 1 / 3, method="lower")) if len(others) else 1.0

    def _given_in_most_groups(self, column: Column) -> bool:
        """As a patient's sex is, at the first visit only. A district's fences differ, and so do not count."""
        if not (keys := self.schema.keys.group):
            return False
        index = np.column_stack([self.cells[name].index for name in keys])
        own = self.cells[column.name]
        having = len(np.unique(index[own.observed], axis=0))
        values = len(np.unique(np.column_stack([index, own.index])[own.observed], axis=0))
        return having >= max(MOSTLY_BLANK * len(np.unique(index, axis=0)), MOSTLY * values)

    def _means_none(self, column: Column) -> bool:
        """Mostly blank, with no way of its own to say "none". But a number may be measured in a few rows."""
        given = 1 - column.blanks / self.schema.rows
        if given > (1 - self._usual_share(column)) / 2:
            return False
        if given > 1 - MOSTLY_BLANK and not self._is_optional_label(column):
            return False
        blank = self.blank[column.name]
        if self._given_in_most_groups(column) or _Outages(self._clocks, blank).explain(blank):
            return False
        if column.labels:
            return not any(spelling(label).strip().casefold() in NONE_LABELS for label in column.labels)
        values = self._values(column)
        if _are_years(column, values):
            return True
        if (self.schema.keys.time and not self.schema.keys.loose) or (values <= 0).any():
            return False
        return 0 < len(column.domain.values) <= 2 or not self._is_predictable(column, values)

    def _is_optional_label(self, column: Column) -> bool:
        """As a coupon is: one of several labels, of which the rest of the row says nothing."""
        if column.kind is not Kind.CATEGORY or len(column.labels) <= 2:
            return False
        codes = self._values(column)
        commonest = (-np.bincount(codes[~np.isnan(codes)].astype(int))).argsort()[:LABELS_TRIED]
        marks = (np.where(np.isnan(codes), np.nan, codes == code) for code in commonest)
        return not any(self._is_predictable(column, each) for each in marks)

    def _is_predictable(self, column: Column, values: FloatArray) -> bool:
        rows = np.flatnonzero(~np.isnan(values))
        rows = rows[:: 1 + len(rows) // 1_000]
        ranks = np.searchsorted(np.sort(values[rows]), values[rows])
        for axis, measure in self.measures.items():
            known = axis.level[rows] < len(axis.levels)
            if measure.column is column or measure.presence or measure.other or known.sum() < LEAST_BLANKS:
                continue
            share, terms = _explained(
                ranks[known], axis.bin[rows][known].astype(int), ordered=1 in axis.signs
            )
            if share >= TELLING**2 and share * known.sum() >= terms + LEAST_EVIDENCE**2 * math.sqrt(terms):
                return True
        return False

    def _dates_an_event(self, column: Column) -> bool:
        """One that need not happen: it is named so, or is a year that is often blank and follows another."""
        share, named = column.blanks / self.schema.rows, _names_an_event(column)
        if not is_quantity(column) or not (named or share >= OFTEN_BLANK):
            return False
        if share <= 2 * self._usual_share(column):
            return False
        if named and (column.kind is Kind.DATE or _words(column.name) & COUNTING_WORDS):
            return True
        if not _are_years(column, years := self._values(column)):
            return False
        fuller = (c for c in self.columns if c.kind is Kind.NUMBER and c.blanks < column.blanks / 2)
        earlier = (values for c in fuller if _are_years(c, values := self._values(c)))
        return named or any((each > years).sum() <= tolerated(int((each <= years).sum())) for each in earlier)

    def _text(self, region: Region) -> str:
        return " and ".join(_condition(self.measures[split.axis], split) for split in region)


def _comparable(
    quantities: Sequence[tuple[Column, FloatArray]],
) -> list[tuple[tuple[Column, FloatArray], tuple[Column, FloatArray]]]:
    """Pairs of dates, or of numbers that are named as times, which span the same values."""
    quantities = [
        (column, values)
        for column, values in quantities
        if column.kind is Kind.DATE or _words(column.name) & COUNTING_WORDS or _names_an_event(column)
    ]
    if len(quantities) < 2:
        return []
    low, high = np.array(
        [
            np.quantile(v[~np.isnan(v)], [0.05, 0.95]) if np.isfinite(v).any() else [0, 0]
            for _, v in quantities
        ]
    ).T
    is_date = np.array([column.kind is Kind.DATE for column, _ in quantities])
    with np.errstate(all="ignore"):
        shared = np.minimum.outer(high, high) - np.maximum.outer(low, low)
        overlap = np.nan_to_num(shared / (np.maximum.outer(high, high) - np.minimum.outer(low, low)))
    overlap = np.triu(overlap * (is_date[:, None] == is_date), 1)
    first, second = np.nonzero(overlap >= LEAST_OVERLAP)
    best = (-overlap[first, second]).argsort(kind="stable")[:MOST_PAIRS]
    return [(quantities[first[place]], quantities[second[place]]) for place in best]


@dataclass(frozen=True)
class _Clock:
    """When each row was recorded. Ticks run through each series in turn, and -1 is an unknown time."""

    tick: IntArray  # (rows,)
    series: IntArray  # by tick

    @classmethod
    def of(cls, column: Column, values: FloatArray, is_key: bool) -> Iterator["_Clock"]:
        words, known = _words(column.name), ~np.isnan(values)
        steps = np.diff(values[known])
        if not steps.any() or words & BIRTH or is_unshown(column) or _names_an_event(column):
            return
        steady = (steps > 0).all() or (steps < 0).all()
        counts_rows = steady and np.isclose(steps, np.median(steps)).mean() >= MOSTLY
        if is_key or column.kind is Kind.DATE or words <= YEAR_WORDS or counts_rows:
            levels, tick = np.unique(values, return_inverse=True)
            yield cls(np.where(known, tick, -1), np.zeros(len(levels), int))
        if (is_key or words & TIME_WORDS) and (steps > 0).sum() >= 3 * (steps < 0).sum():
            series = np.append(0, (steps < 0).cumsum())
            yield cls(np.where(known, known.cumsum() - 1, -1), series)


@dataclass(frozen=True)
class _Outages:
    """The stretches of time in which one column was not recorded."""

    clocks: Sequence[_Clock]
    blank: BoolArray

    def explain(self, rows: BoolArray) -> bool:
        """Whether nearly all the blanks of these rows lie in a few stretches."""
        for clock, stretch in zip(self.clocks, self._stretches, strict=True):
            inside = stretch[clock.tick[rows & self.blank & (clock.tick >= 0)]]
            largest = np.sort(np.bincount(inside[inside > 0]))[1 - LEAST_STRETCHES :]
            if largest.sum() >= MOSTLY * max(len(inside), 1):
                return True
        return False

    @cached_property
    def _stretches(self) -> list[IntArray]:
        """For each clock, by tick: a number for its stretch, or 0. A series with no given cell has none."""
        stretches = []
        for clock in self.clocks:
            ticks, given = clock.tick[clock.tick >= 0], ~self.blank[clock.tick >= 0]
            sizes, hits = (np.bincount(each, minlength=len(clock.series)) for each in (ticks, ticks[given]))
            out = (hits <= tolerated(sizes)) & (np.bincount(clock.series, hits) > 0)[clock.series]
            starts = np.diff(clock.series, prepend=-1).astype(bool) | ~np.roll(out, 1)
            stretches.append(np.where(out, (out & starts).cumsum(), 0))
        return stretches


def _words(name: Hashable) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    spaced = re.sub(r"(year|date|time)", r" \1 ", spaced.casefold())
    return set(re.findall(r"[^\W\d_]+", spaced)) or {""}


def _names_an_event(column: Column) -> bool:
    return any(map(EVENT_WORD.fullmatch, _words(column.name)))


def _are_years(column: Column, values: FloatArray) -> bool:
    given = values[~np.isnan(values)]
    return column.domain.decimals == 0 and bool(((given >= 1700) & (given <= 2100)).all())


def _gathers(blank: BoolArray, rows: BoolArray) -> bool:
    return bool(blank[rows].mean() > 3 * blank[~rows].mean())


def _explained(ranks: IntArray, bins: IntArray, ordered: bool) -> tuple[float, int]:
    """The share of the ranks' variance that a line or a mean for each bin explains, and its terms."""
    centred = ranks - ranks.mean()
    if ordered:
        line = bins - bins.mean()
        explained, terms = (line @ centred) ** 2 / (line @ line or 1), 1
    else:
        sizes = np.bincount(bins)
        explained, terms = (
            (np.bincount(bins, centred) ** 2 / sizes.clip(min=1)).sum(),
            int(np.count_nonzero(sizes)),
        )
    return float(explained / (centred @ centred or 1)), terms


def _condition(measure: Measure, split: Split) -> str:
    column, name = measure.column, written(measure.column.name)
    inside, outside = split.axis.levels[split.inside], split.axis.levels[split.outside]
    if measure.presence:
        return f"{name} is {'not ' * (split.sign > 0)}blank"
    if measure.other:
        return f"{name} {'<' if split.sign > 0 else '>'}{'=' * (0 in inside)} {written(measure.other.name)}"
    if column.kind is Kind.TICK_BOX:
        return name if inside[0] else f"not {name}"
    if split.sign and (len(inside) > 1 or column.kind is Kind.DATE):
        below, above = (inside, outside)[:: split.sign]
        return f"{name} {_threshold(column, float(below[-1]), float(above[0]), split.sign > 0)}"
    negated = len(inside) > max(LONGEST_LIST, len(outside))
    labels = [answers(column).get(code, code) for code in (outside if negated else inside).tolist()]
    texts = [_quoted(label) if isinstance(label, str) else spelling(label) for label in labels]
    if len(texts) == 1:
        return f"{name} {'!=' if negated else '=='} {texts[0]}"
    return f"{name} {'not ' * negated}in ({', '.join(texts)})"


def _threshold(column: Column, below: float, above: float, takes_lower: bool) -> str:
    """A comparison with the roundest number between two values, which is seldom one row's own."""
    if column.kind is Kind.DATE:
        # Halfway between two dates of birth is nobody's, unless they are a day apart.
        day = math.ceil((below + above) / 2) if is_unshown(column) else int(above)
        return f'{"<" if takes_lower else ">="} "{np.datetime64(day, "D")}"'
    middle, largest = below / 2 + above / 2, math.floor(math.log10(max(abs(below), abs(above))))
    rounded = (
        round(end, digits)
        for digits in range(-min(largest + 1, 307), 17 - largest)
        for end in (above, middle)
    )
    edge = next((each for each in rounded if below <= each <= above), above)
    symbols = ("<=", ">") if edge == below else ("<", ">=")
    return f"{symbols[not takes_lower]} {spelling(edge + 0.0)}"


def _quoted(label: str) -> str:
    """In double quotes where that is simple, so that a shell's single quotes can go around the rule."""
    return repr(label) if '"' in label else f'"{repr(label)[1:-1]}"'
