"""The list of a table's blanks: each one's fill and how sure it is, or why it was left."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from treb.arrays import FloatArray, IntArray
from treb.filling import Blanks
from treb.rules.ruling import Ruling
from treb.table.decoding import decode, legalized
from treb.table.schema import Column, Kind
from treb.training import Learned
from treb.uncertainty.calibration import sparsity_of

ANSWERS = ("value", "lower", "upper")

Judged = dict[str, dict[Hashable, FloatArray]]  # by field and column, a number for each fill


def list_blanks(blanks: Blanks, learned: Learned, level: float) -> dict[str, Any]:
    """The columns of the list, which runs row by row."""
    judged = judge(blanks, learned, level)
    fields = ("row", "column", *ANSWERS, "probability", "reason", *["gap"] * bool(blanks.schema.keys.time))
    listed: dict[str, list[Any]] = {field: [] for field in fields}
    for column in blanks.schema.columns:
        for rows, entries in _entries(blanks, column, judged) if column.name in blanks.cells else ():
            entries |= {"row": rows.tolist(), "column": [column.name] * len(rows)}
            if (gaps := blanks.gaps(column)) is not None:
                entries["gap"] = gaps[rows].tolist()
            for field, so_far in listed.items():
                so_far += entries.get(field, [None] * len(rows))

    order = np.argsort(listed["row"], kind="stable")
    result: dict[str, Any] = {field: [each[place] for place in order] for field, each in listed.items()}
    kinds = {column.kind for column in blanks.columns}
    floats = ANSWERS if kinds <= {Kind.NUMBER} else () if Kind.DATE in kinds else ("lower", "upper")
    result |= {field: np.array(result[field], float) for field in (*floats, "probability")}
    return result | {field: np.array(result[field], int) for field in ("row", "gap") if field in result}


def _entries(
    blanks: Blanks, column: Column, judged: Judged
) -> Iterator[tuple[IntArray, dict[str, list[Any]]]]:
    """Sets of a column's blank rows, each with what the list says of them."""
    kind, values = f"{column.kind}: {column.reason}", judged["value"]
    left = blanks.left(column, values) if column.filled else {kind: blanks.cells[column.name].blank}
    for reason, flags in left.items():
        yield np.flatnonzero(flags), {"reason": [reason] * int(flags.sum())}
    if column.name not in values:
        return
    kept, numbers = (
        ~np.isnan(values[column.name]),
        {field: each[column.name] for field, each in judged.items()},
    )
    rows = blanks.rows(column)[kept]
    reasons = np.full(len(rows), None if column.predicted else kind, object)
    for reason, flags in blanks.ruling.deduced.get(column.name, {}).items():
        reasons[flags[rows]] = reason
    shown = ANSWERS if column.predicted and not column.labels else ("value",)
    entries = {field: blanks.patch(column, numbers[field]).at(rows) for field in shown}
    if column.predicted and column.labels:
        entries["probability"] = numbers["probability"][kept].tolist()
    yield rows, entries | {"reason": reasons.tolist()}


def judge(blanks: Blanks, learned: Learned, level: float) -> Judged:
    """Each fill with its interval or probability. What follows from given cells is certain."""
    value, lower, upper = (blanks.known.copy() for _ in ANSWERS)
    probability = np.ones_like(value)
    for place, rows, forecast in blanks.forecasts(learned.model):
        column, sparsity = blanks.schema.informing[place], sparsity_of(blanks.known[rows], place)
        domain = blanks.domain(column)
        value[rows, place] = fill = decode(column, forecast, domain, blanks.strategy)
        if column.labels:
            promised = legalized(forecast, domain).between(fill, fill)
            probability[rows, place] = learned.calibration.probability(promised, sparsity)
        else:
            ends = learned.calibration.interval(place, forecast, sparsity, level)
            lower[rows, place], upper[rows, place] = map(domain.legal, ends)
    matrices = zip((*ANSWERS, "probability"), (value, lower, upper, probability), strict=True)
    return _ruled(blanks.ruling, {field: blanks.by_column(blanks.shared(each)) for field, each in matrices})


def _ruled(ruling: Ruling, judged: Judged) -> Judged:
    """With the fills that keep the rules, and intervals that reach only as far as the rules allow."""
    decoded, values = judged["value"], ruling.enforced(judged["value"])
    for name, value in values.items():
        # A skewed forecast's mean can lie outside a narrow interval, and so can a fill that a rule moved.
        for end, outer in (("lower", np.minimum), ("upper", np.maximum)):
            judged[end][name] = outer(ruling.reach(decoded, name, judged[end][name]), value)
        judged["probability"][name] = np.where(value == decoded[name], judged["probability"][name], np.nan)
    return judged | {"value": values}
