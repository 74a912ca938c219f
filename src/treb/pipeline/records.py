"""New rows that come as a dict or a list of dicts, as they do in a web service."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np

from treb.errors import TrebError
from treb.table.cells import Cells
from treb.table.schema import Kind, Schema
from treb.table.tables import Patches, Table, open_table
from treb.table.values import NUMERIC
from treb.util.arrays import BoolArray


def open_new_rows(data: Any, schema: Schema) -> Table:
    are_dicts = isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data)
    return Records(data, schema) if are_dicts or isinstance(data, Mapping) else open_table(data)


class Records:
    """A `Table` with a dict for each row. A key that a row lacks is a blank."""

    library = "pandas"  # of the tables that describe it

    def __init__(self, data: Any, schema: Schema) -> None:
        self._is_single = isinstance(data, Mapping)
        self._records = [data] if self._is_single else data
        self._schema = schema
        if self._is_single and data and all(np.ndim(value) for value in data.values()):
            raise TrebError("A dict is one row, but this one holds columns. Make a data frame of it.")
        fitted = [column.name for column in schema.table_columns if column.kind is not Kind.IGNORED]
        self.names = tuple(dict.fromkeys([*fitted, *(name for record in self._records for name in record)]))
        self.rows = len(self._records)

    def cells(self, position: int) -> Cells:
        name = self.names[position]
        values = np.fromiter((record.get(name) for record in self._records), object, self.rows)
        pandas = nw.dependencies.get_pandas()
        blank = pandas.isna(values) if pandas else np.zeros(self.rows, bool)
        cells = replace(Cells.from_objects(values[~blank], blank), is_object_dtype=True)
        fitted = self._schema.by_name.get(name)
        if fitted and {cells.family, fitted.family} <= NUMERIC:  # 41 may stand for a float
            return replace(cells, family=fitted.family)
        return cells

    def patched_copy(self, positions: Sequence[int], patches: Patches, extra: Mapping[str, BoolArray]) -> Any:
        names = [self.names[position] for position in positions]
        records = [{name: record.get(name) for name in names} for record in self._records]
        for position, patch in patches.items():
            for row, value in zip(patch.rows.tolist(), patch.values, strict=True):
                records[row][self.names[position]] = value
        for name, flags in extra.items():
            for record, flag in zip(records, flags.tolist(), strict=True):
                record[name] = flag
        return records[0] if self._is_single else records
