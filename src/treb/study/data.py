"""The table under study, and the paper's split: stratified, with 2,640 of every 20,640 rows to validate."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from treb.engines.protocol import Variable
from treb.errors import TrebError
from treb.settings import Settings
from treb.table.encoding import encode
from treb.table.schema import Column, Schema
from treb.table.tables import open_table
from treb.table.typed import learn_schema, read_table
from treb.util.arrays import FloatArray, IntArray
from treb.util.wording import list_quoted

VALIDATION_SHARE = 2_640 / 20_640
DECILES = np.arange(1, 10) / 10

MIN_ROWS = 20


def strata(values: FloatArray, is_label: bool) -> FloatArray:
    """A label is its own stratum, a number's is its decile, and the blanks make one more."""
    if is_label:
        return values
    deciles = np.nanquantile(values, DECILES, method="lower").searchsorted(values)
    return np.where(np.isnan(values), np.nan, deciles)


def split(row_strata: FloatArray, seed: int) -> tuple[IntArray, IntArray]:
    """Return the training rows and the validation rows, each shuffled."""
    rows = len(row_strata)
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(rows)
    by_stratum = shuffled[row_strata[shuffled].argsort(kind="stable")]
    # Evenly spaced picks give every stratum its share to within a row, however rare it is.
    count = round(rows * VALIDATION_SHARE)
    is_validation = np.isin(shuffled, by_stratum[((np.arange(count) + 0.5) * rows / count).astype(int)])
    return shuffled[~is_validation], shuffled[is_validation]


@dataclass(frozen=True)
class StudyData:
    schema: Schema
    values: FloatArray  # (rows, columns that the model reads)
    stratified_on: str
    training_rows: IntArray
    validation_rows: IntArray

    @classmethod
    def from_table(cls, table: pa.Table, stratify: str | None, seed: int) -> Self:
        """By default the last column makes the strata, as `MedHouseVal` does in California Housing."""
        if len(table) < MIN_ROWS:
            raise TrebError(f"The study needs at least {MIN_ROWS} rows, but the table has {len(table)}.")
        typed = read_table(open_table(table), Settings())
        schema, cells = learn_schema(typed, Settings()), typed.cells
        if not any(column.predicted for column in schema.columns):
            raise TrebError("The table has no column of numbers or categories to study.")
        values = encode(schema, cells, len(table))
        names = [str(column.name) for column in schema.engine_columns]
        stratify = names[-1] if stratify is None else stratify
        if stratify not in names:
            raise TrebError(f"--stratify must name one of {list_quoted(names)}, not {stratify!r}.")
        index = names.index(stratify)
        rows = split(strata(values[:, index], bool(schema.engine_columns[index].labels)), seed)
        if unseen := [names[i] for i in np.flatnonzero(np.isnan(values[rows[0]]).all(axis=0))]:
            raise TrebError(
                f"No training row has a value in {list_quoted(unseen)}. Take that out of the table."
            )
        return cls(schema, values, stratify, *rows)

    @property
    def training(self) -> FloatArray:
        return self.values[self.training_rows]

    @property
    def validation(self) -> FloatArray:
        return self.values[self.validation_rows]

    @property
    def variables(self) -> list[Variable]:
        return [column.variable for column in self.schema.engine_columns]

    @property
    def studied(self) -> dict[int, Column]:
        """The columns that can be blanked, filled and checked, by their number in a row's text."""
        observed_counts = (~np.isnan(self.validation)).sum(axis=0)
        columns = enumerate(self.schema.engine_columns)
        return {index: column for index, column in columns if column.predicted and observed_counts[index]}
