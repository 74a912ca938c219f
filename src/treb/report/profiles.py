"""The fills in detail: each column in pictures, and the cells that the model is least sure of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from treb.model.fills import ColumnFills
from treb.report import charts, wording
from treb.report.charts import Ruler
from treb.report.scores import Score
from treb.report.subject import Field, Subject
from treb.table.schema import Column, Kind
from treb.uncertainty.assessment import FEWEST_SCORED, Examples
from treb.util.arrays import FloatArray, IntArray

MOST_LISTED = 10
FEWEST_PER_COLUMN = 3  # the limit, so that one hard column does not take the whole list
SURE = 0.995  # a label this likely is not worth a look

MOST_POINTS, MOST_INTERVALS, MOST_LABELS = 300, 50, 8
LONGEST_SCALE = 24  # an order reads badly with labels left out of it


@dataclass(frozen=True)
class Doubt:
    row: int
    name: str
    value: str
    lower: str
    upper: str
    amount: float  # an interval's width in its column's spreads, or the chance that a label is wrong


def half_spread(given: FloatArray) -> float:
    """Half the mean distance from the median. A whole one may overflow."""
    if not len(given):
        return 0.0
    return float((np.abs(given / 2 - np.quantile(given, 0.5, method="lower") / 2) / len(given)).sum())


def least_certain(subject: Subject, shown: Sequence[Field], *, labels: bool) -> list[Doubt]:
    """Of the labels, or else of the numbers and dates."""
    fields = [f for f in shown if f.column.predicted and bool(f.column.labels) == labels and len(f.fills)]
    per_column = max(FEWEST_PER_COLUMN, MOST_LISTED // max(1, len(fields)))
    doubts = []
    for field in fields:
        found = field.fills
        amounts = _amounts(found, None if labels else subject.given(field))
        for at in (-amounts).argsort(kind="stable")[:per_column].tolist():
            if amounts[at] > (1 - SURE if labels else 0):
                ends = () if labels else (found.lower[at], found.upper[at])
                value, *interval = (
                    wording.cell(float(each), field.column) for each in (found.value[at], *ends)
                )
                lower, upper = interval or ("", "")
                row = subject.row_number(found.rows[at])
                doubts.append(Doubt(row, field.name, value, lower, upper, float(amounts[at])))
    return sorted(doubts, key=lambda doubt: -doubt.amount)[:MOST_LISTED]


def _amounts(fills: ColumnFills, given: FloatArray | None) -> FloatArray:
    if given is None:
        return np.nan_to_num(1 - fills.probability)  # a label that a rule chose has no probability
    half_widths = fills.upper / 2 - fills.lower / 2
    return half_widths / (half_spread(np.append(given, fills.value)) or half_widths.max() or 1)


@dataclass(frozen=True)
class Chart:
    address: str
    description: str  # for those who cannot see it
    cells: int


@dataclass(frozen=True)
class LabelShare:
    label: str | None  # None for all the rarer labels together
    given: float
    filled: float


@dataclass(frozen=True)
class LabelRecord:
    """How the cells with one true label fared."""

    label: str
    cells: int
    right: float
    mistaken_for: str | None


@dataclass(frozen=True)
class ColumnProfile:
    """A number has charts, and a label has lists."""

    score: Score
    filled: int  # the fills behind `spread` or `shares`
    spread: Chart | None = None
    scatter: Chart | None = None
    intervals: Chart | None = None
    shares: Sequence[LabelShare] = ()
    records: Sequence[LabelRecord] = ()


def profile(score: Score, given: FloatArray, filled: FloatArray, rng: np.random.Generator) -> ColumnProfile:
    found, column, examples = ColumnProfile(score, len(filled)), score.field.column, score.examples
    if column.labels:
        found = replace(found, shares=label_shares(column, given, filled))
    elif len(given) or len(filled):
        found = replace(found, spread=_spread(column, given, filled))
    if examples is None or not len(examples.truth):
        return found
    if score.column.labels:
        return replace(found, records=_records(score.column, examples))
    order = rng.permutation(len(examples.truth))
    scatter = _scatter(score.column, examples.truth[order[:MOST_POINTS]], examples.fill[order[:MOST_POINTS]])
    return replace(
        found, scatter=scatter, intervals=_intervals(score.column, examples, order[:MOST_INTERVALS])
    )


def _spread(column: Column, given: FloatArray, filled: FloatArray) -> Chart:
    parts = [(name, values) for name, values in (("given", given), ("filled", filled)) if len(values)]
    middles = " ".join(
        f"The middle half of the {name} values {middle_half(column, each)}." for name, each in parts
    )
    address = charts.distributions(Ruler.over(column, given, filled), given, filled)
    return Chart(address, f"Histogram. {middles}", len(given) + len(filled))


def _scatter(column: Column, truth: FloatArray, fill: FloatArray) -> Chart:
    description = (
        "Scatter plot of fill against truth. "
        f"The middle half of the true values {middle_half(column, truth)}, "
        f"and that of their fills {middle_half(column, fill)}."
    )
    return Chart(
        charts.truth_against_fill(Ruler.over(column, truth, fill), truth, fill), description, len(truth)
    )


def _intervals(column: Column, examples: Examples, some: IntArray) -> Chart | None:
    if examples.lower is None or examples.upper is None or len(some) < FEWEST_SCORED:
        return None
    some = some[examples.fill[some].argsort()]
    truth, lower, upper = examples.truth[some], examples.lower[some], examples.upper[some]
    inside = int(((lower <= truth) & (truth <= upper)).sum())
    address = charts.intervals(Ruler.over(column, truth, lower, upper), truth, lower, upper)
    return Chart(address, f"Intervals, of which {inside} in {len(some)} hold the truth.", len(some))


def middle_half(column: Column, values: FloatArray) -> str:
    ends = np.quantile(values, [0.25, 0.75], method="nearest").tolist()
    return "lies from {} to {}".format(*(wording.cell(end, column) for end in ends))


def label_shares(column: Column, given: FloatArray, filled: FloatArray) -> list[LabelShare]:
    of_given, of_filled = (_counts(column, codes) / max(1, len(codes)) for codes in (given, filled))
    listed = listed_codes(column, np.maximum(of_given, of_filled))
    shares = [LabelShare(wording.cell(code, column), of_given[code], of_filled[code]) for code in listed]
    rest = [float(np.delete(each, listed).sum()) for each in (of_given, of_filled)]
    return [*shares, LabelShare(None, *rest)] if any(rest) else shares


def _records(column: Column, examples: Examples) -> list[LabelRecord]:
    records = []
    for code in listed_codes(column, _counts(column, examples.truth)):
        fills = examples.fill[examples.truth == code]
        wrong = fills[fills != code]
        mistake = wording.cell(float(_counts(column, wrong).argmax()), column) if len(wrong) else None
        records.append(
            LabelRecord(wording.cell(code, column), len(fills), 1 - len(wrong) / len(fills), mistake)
        )
    return records


def _counts(column: Column, codes: FloatArray) -> FloatArray:
    return np.bincount(codes.astype(int), minlength=len(column.labels)).astype(float)


def listed_codes(column: Column, weights: FloatArray) -> list[int]:
    """The codes of the labels to list, in their own order if they have one."""
    most = LONGEST_SCALE if column.kind is Kind.ORDERED else MOST_LABELS
    codes = [code for code in (-weights).argsort(kind="stable")[:most].tolist() if weights[code]]
    return sorted(codes) if column.kind is Kind.ORDERED else codes
