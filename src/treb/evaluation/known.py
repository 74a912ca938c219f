"""The table before anything is hidden. It sets the exam and marks it, and treb never learns from it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from narwhals.dependencies import is_dask_dataframe

from treb.arrays import BoolArray, FloatArray, IntArray
from treb.engines.links import Links
from treb.errors import TrebError
from treb.evaluation.coded import Coded
from treb.evaluation.hiding import hide
from treb.evaluation.scoring import Exam
from treb.evaluation.setup import Setup
from treb.imputer import Imputer
from treb.large.sampling import Sample, Sampler
from treb.settings import seed_of
from treb.table.cells import Cells
from treb.table.encoding import encode_column
from treb.table.keys import check_keys, links_of
from treb.table.matching import check_declared, learn_schema
from treb.table.schema import Column, Kind, Schema, listed
from treb.table.tables import open_table, plain_name
from treb.table.values import DAY


@dataclass(frozen=True)
class Known:
    table: Any  # in memory: the user's, or a sample of one that is not
    total_rows: int
    schema: Schema
    rows: IntArray  # those of `table` that are evaluated
    positions: IntArray  # of the same rows in the user's table
    truth: Coded  # of those rows, with every column of the table; one that informs nothing is blank
    group: IntArray | None
    line: IntArray | None  # with `time`, their places in `rows` by group and time

    @classmethod
    def of(cls, table: Any, imputer: Imputer, max_rows: int, seed: int) -> Self:
        table = _dask_sample(table, imputer, seed) if is_dask_dataframe(table) else table
        table, sample = (table.table, table) if isinstance(table, Sample) else (table, None)
        opened = open_table(table)
        keys = check_keys(imputer.group, imputer.time, imputer.past_only, opened.names)
        schema, cells = learn_schema(opened, imputer.columns, imputer.na, keys, sample.scale if sample else 1)
        links = links_of(schema, cells, schema.rows)
        rows = _sample(schema.rows, links, max_rows, seed)
        values = np.column_stack([_for_peers(column, cells)[rows] for column in schema.columns])
        is_label = np.array([bool(column.labels) or column.kind is Kind.GROUP for column in schema.columns])
        total_rows, positions = (sample.parts.rows, sample.positions[rows]) if sample else (schema.rows, rows)
        group = links.group[rows] if links and keys.group else None
        line = links.position[rows].argsort() if links and keys.time else None
        return cls(table, total_rows, schema, rows, positions, Coded(values, is_label), group, line)

    def exam(self, setup: Setup, seed: int) -> tuple[Exam, BoolArray]:
        """With every cell that is taken away: those of the exam, and any that go blank along with them."""
        hideable, times = self._hideable(setup.hide), self.schema.keys.time
        along = np.array([column.informs and column.name not in times for column in self.schema.columns])
        taken = hide(self.truth, setup.missing, setup.rate, seed, hideable, along=along, line=self.line)
        if not (taken & hideable).any():
            raise TrebError(
                f"No cell was hidden in {len(self.rows):,} rows at a rate of {setup.rate:g}. "
                "Raise the rate, or give more rows."
            )
        return Exam(self.truth.without(taken & ~hideable), taken & hideable, self.group), taken

    def _hideable(self, asked: Sequence[Hashable]) -> BoolArray:
        columns, names = {column.name: column for column in self.schema.columns}, list(map(plain_name, asked))
        for name in names:
            if name not in columns:
                raise TrebError(f"hide names {name!r}, but the table's columns are {listed(list(columns))}.")
            if not (column := columns[name]).predicted:
                raise TrebError(
                    f"treb does not predict {name!r} ({column.kind}: {column.reason}), "
                    "so there is nothing to evaluate in it."
                )
        hideable = np.array([c.predicted and (c.name in names or not names) for c in columns.values()])
        if not hideable.any():
            raise TrebError("The table has no column that treb predicts, so there is nothing to evaluate.")
        return hideable


def coded(column: Column, cells: Cells) -> FloatArray:
    """Numbers, days or labels' codes."""
    return encode_column(column, cells) / (DAY if column.kind is Kind.DATE else 1)


def _for_peers(column: Column, cells: Mapping[Hashable, Cells]) -> FloatArray:
    """What treb reads of a column. A group's key is a label like any other."""
    own = cells[column.name]
    if column.kind is Kind.GROUP:
        return np.where(own.blank, np.nan, own.index)
    return coded(column, own) if column.informs else np.full(len(own.index), np.nan)


def _dask_sample(frame: Any, imputer: Imputer, seed: int) -> Sample:
    from treb.large.dask_frames import DaskParts

    empty = open_table(frame._meta)
    keys = check_keys(imputer.group, imputer.time, imputer.past_only, empty.names)
    declared = check_declared(empty, imputer.columns, imputer.na)
    return Sampler(empty.names, declared, keys, seed_of(seed), imputer.na).draw(DaskParts(frame))


def _sample(rows: int, links: Links | None, most: int, seed: int) -> IntArray:
    """Rows at random, or else whole groups at random, or the latest stretch of a single series."""
    if rows <= most:
        return np.arange(rows)
    lots = np.random.default_rng([seed, rows]).permutation(rows)  # apart from the stream that hides
    order = lots if links is None else np.lexsort([links.position, lots[links.group]])
    return np.sort(order[-most:])
