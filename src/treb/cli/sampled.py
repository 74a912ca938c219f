"""A streamed table's sample, which stands in for it as a source, with the whole table's counts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import pyarrow as pa

from treb.files.source import Source
from treb.large.sampling import Sample
from treb.parse.column import ParsedColumn
from treb.parse.texts import given

TALLIES = ("markers", "doubtful", "respelled", "strays")
BLANK = "\0"  # starts the name under which a column's blanks are sampled beside it
MOST_TALLIED = 10_000  # different texts of one sort in a column


def with_blanks(chunk: Source) -> pa.Table:
    """What a `SampleSource` needs of the rows that are drawn."""
    blanks = {BLANK + column.name: column.blank for column in chunk.columns}
    return pa.table({column.name: column.values for column in chunk.columns} | blanks)


class Total:
    """What one column holds in all the chunks."""

    def __init__(self, like: ParsedColumn) -> None:
        self.like, self.blanks, self.has_values = like, 0, False
        self.tallies = {name: Counter[str]() for name in TALLIES}

    def add(self, column: ParsedColumn) -> None:
        self.blanks += int(column.blank.sum())
        self.has_values |= bool(given(column.values).any())
        for name, tally in self.tallies.items():
            tally.update(getattr(column, name))
            if len(tally) > MOST_TALLIED:
                self.tallies[name] = Counter(dict(islice(tally.items(), MOST_TALLIED)))


class SampleSource(Source):
    """The sample's cells, with the whole table's counts of markers and strays."""

    def __init__(self, sample: Sample, totals: Sequence[Total], remarks: Sequence[str]) -> None:
        self.sample, self.remarks = sample, remarks
        self._blanks = {total.like.name: total.blanks for total in totals}
        self.typed = frozenset(total.like.name for total in totals if total.has_values)
        self.columns = [self._column(total.like, total.tallies) for total in totals]

    @property
    def total_rows(self) -> int:
        return self.sample.parts.rows

    @property
    def blanks(self) -> dict[str, int]:
        return self._blanks

    def _column(self, like: ParsedColumn, tallies: dict[str, Any]) -> ParsedColumn:
        values, blank = self.sample.table[like.name], self.sample.table[BLANK + like.name]
        return replace(like, values=values.combine_chunks(), blank=blank.to_numpy(), **tallies)

    def completed(self, filled: pa.Table) -> pa.Table:
        return pa.table({column.name: column.completed(column.values, filled) for column in self.columns})
