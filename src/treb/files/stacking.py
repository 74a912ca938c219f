"""Multiple imputation in one long table: copy 0 is the input with its blanks, and the draws follow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from treb.errors import TrebError
from treb.files.export import check_exportable
from treb.files.formats import Codebook, Format, format_of


@dataclass(frozen=True)
class Stacking:
    """The columns that come first, as a program expects them."""

    copy: str  # the number of the copy, from 0
    row: str | None  # the number of the row within its copy, from 1

    @property
    def names(self) -> list[str]:
        return [self.copy, self.row] if self.row else [self.copy]

    def stack(self, copies: Sequence[pa.Table]) -> pa.Table:
        table, rows = pa.concat_tables(copies), len(copies[0])
        if self.row:
            table = table.add_column(0, self.row, [np.tile(np.arange(1, rows + 1), len(copies))])
        return table.add_column(0, self.copy, [np.arange(len(copies)).repeat(rows)])

    def described(self, codebook: Codebook) -> Codebook:
        labels = dict(zip(self.names, ("Imputation Number", "Row Number"), strict=False))
        return replace(
            codebook,
            column_labels={**codebook.column_labels, **labels},
            value_labels={**codebook.value_labels, self.copy: {0: "Original data"}},
            measures={**codebook.measures, self.copy: "nominal"},
        )


MICE = Stacking(".imp", ".id")
# Stata keeps _mi_m and _mi_id for data that is already `mi set`, and makes them from these on import.
_OWN = {Format.SPSS: Stacking("Imputation_", None), Format.STATA: Stacking("mi_m", "mi_id")}


def stacking_for(name: Path) -> Stacking:
    return _OWN.get(format_of(name), MICE)


def check_stackable(table: pa.Table, draws: int, name: Path) -> None:
    """Refuse now what could not be written after the training."""
    fold = str.lower if format_of(name) is Format.SPSS else str
    added = set(map(fold, stacking_for(name).names))
    if taken := [column for column in table.column_names if fold(column) in added]:
        raise TrebError(f"--draws adds a column named {taken[0]!r}, and the table has one. Rename it.")
    check_exportable(len(table) * (draws + 1), name)
