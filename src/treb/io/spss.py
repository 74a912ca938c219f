"""SPSS files, with their labels, missing codes, measurement levels, formats, notes and weight."""

import io
import struct
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from string import ascii_lowercase
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyreadstat

from treb.io.draws import OpeningCommands, Stack, Stacking
from treb.io.export import NANOSECONDS, to_ticks
from treb.io.formats import Code, Format, Metadata, extension, format_of
from treb.io.stats import DAY_SECONDS, StatsSource, TimeScale, Variable, to_series
from treb.parse.column import python_values
from treb.table.schema import Kind

MAX_LABEL_BYTES = 120
_BYTE_ORDER_AT, _WEIGHT_AT, _VARIABLES_AT = 64, 76, 176  # offsets in a file's header


class SpssSource(StatsSource):
    origin = Format.SPSS
    stacking = Stacking("Imputation_", None, ignores_case=True)
    time_scale = TimeScale((date(1970, 1, 1) - date(1582, 10, 14)).days, per_second=1, per_day=DAY_SECONDS)
    max_name_bytes = 64
    invalid_in_name = r"[^\w.@#$]"
    reserved_name = "(?i)all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with"
    name_start = "@"

    @staticmethod
    def _read_file(file: Any, **settings: Any) -> Any:
        return pyreadstat.read_sav(file, **settings)

    def _extend_metadata(self, metadata: Metadata, header: Any, data: bytes) -> Metadata:
        byte_order, indices = _numeric_indices(io.BytesIO(data))
        [weight_index] = struct.unpack_from(f"{byte_order}i", data, _WEIGHT_AT)
        numeric = [name for name in header.column_names if header.readstat_variable_types[name] != "string"]
        weight = dict(zip(indices, numeric, strict=False)).get(weight_index)
        return replace(metadata, display_widths=header.variable_display_width, weight=weight)

    def describe_output(self, filled: pa.Table, name: Path, is_new: bool = False) -> list[str]:
        weight = self.metadata.weight
        if not weight or format_of(name) is Format.SPSS:
            return []
        return [
            f"The cases were weighted (WEIGHT BY {weight}), which {name} cannot record. Weight them again."
        ]

    @classmethod
    def _convert_times(cls, variable: Variable, is_native: bool) -> None:
        variable.display_format = variable.display_format or _time_format(variable.cells)
        variable.cells = cls.time_scale.to_numbers(variable.cells)

    @classmethod
    def _encode_variable(cls, variable: Variable, metadata: Metadata) -> pd.Series:
        if variable.letters is not None:
            return _letters_to_numbers(variable, variable.letters.to_pylist())
        series = to_series(variable.cells)
        is_text = series.dtype == object
        labels = variable.value_labels.items()
        variable.value_labels = {code: text for code, text in labels if isinstance(code, str) == is_text}
        for low, high in metadata.missing_ranges.get(variable.column, ()):
            if isinstance(low, str) == is_text:
                variable.missing.append(low if low == high else {"lo": low, "hi": high})
        return series

    @classmethod
    def _write_file(
        cls,
        frame: pd.DataFrame,
        variables: list[Variable],
        name: Path,
        target: Path,
        metadata: Metadata,
        settings: dict[str, Any],
    ) -> None:
        def by_new_name(by_column: Mapping[str, Any]) -> dict[str, Any]:
            return {item.name: by_column[item.column] for item in variables if by_column.get(item.column)}

        pyreadstat.write_sav(
            frame,
            target,
            compress=extension(name) == ".zsav",
            row_compress=extension(name) == ".sav",
            note=list(metadata.notes) or None,
            missing_ranges={item.name: item.missing for item in variables if item.missing},
            variable_measure=by_new_name(metadata.measures),
            variable_display_width=by_new_name(metadata.display_widths),
            **settings,
        )
        cls._check_written(frame, target)
        numeric = [item.column for item in variables if frame[item.name].dtype != object]
        if metadata.weight in numeric:
            with target.open("r+b") as file:
                byte_order, indices = _numeric_indices(file)
                file.seek(_WEIGHT_AT)
                file.write(struct.pack(f"{byte_order}i", indices[numeric.index(metadata.weight)]))

    @classmethod
    def _needs_codes(cls, kind: Kind | None, labels: list[str]) -> bool:
        # SPSS orders text by the alphabet.
        return kind is Kind.ORDERED and all(len(label.encode()) <= MAX_LABEL_BYTES for label in labels)

    @classmethod
    def _opening(cls, stack: Stack, columns: list[str], name: Path, target: Path) -> OpeningCommands:
        file = name.as_posix().replace("'", "''")
        return OpeningCommands("SPSS", [f"GET FILE='{file}'.", f"SPLIT FILE LAYERED BY {cls.stacking.copy}."])


def _numeric_indices(file: IO[bytes]) -> tuple[str, list[int]]:
    """Return a file's byte order, and each numeric variable's index, by which the header names the weight.

    pyreadstat neither reads nor writes a weight. Indices count from 1, and text takes one for every 8 bytes.
    """
    file.seek(_BYTE_ORDER_AT)
    byte_order = "<" if file.read(4)[0] else ">"

    def read_integers(count: int) -> tuple[int, ...]:
        return struct.unpack(f"{byte_order}{count}i", file.read(4 * count))

    file.seek(_VARIABLES_AT)
    widths = []
    while read_integers(1) == (2,):  # a variable's record
        width, has_label, missing_values, *_ = read_integers(7)
        label_bytes = read_integers(1)[0] if has_label else 0
        padding = -label_bytes % 4
        file.read(label_bytes + padding + 8 * abs(missing_values))
        widths.append(width)
    return byte_order, [index for index, width in enumerate(widths, 1) if width == 0]


def _time_format(times: pa.Array) -> str:
    if pa.types.is_date(times.type):
        return "DATE11"
    ticks_per_second = NANOSECONDS["s"] // NANOSECONDS[times.type.unit]
    has_fraction = (to_ticks(times).fill_null(0).to_numpy() % ticks_per_second).any()
    if pa.types.is_timestamp(times.type):
        return "DATETIME24.3" if has_fraction else "DATETIME20"
    return "TIME16.3" if has_fraction else "TIME12"


def _letters_to_numbers(variable: Variable, letters: list[str | None]) -> pd.Series:
    """Replace Stata's .a to .z, which SPSS lacks, by a declared range of codes above every value."""
    values = [letter or value for value, letter in zip(python_values(variable.cells), letters, strict=True)]
    largest = max((abs(value) for value in values if isinstance(value, int | float)), default=0)
    first = 9 * 10 ** max(2, len(str(int(largest)))) + 1  # 901, 9001, ...
    codes: dict[Any, Code] = {f".{letter}": first + index for index, letter in enumerate(ascii_lowercase)}
    variable.missing = [{"lo": first, "hi": codes[".z"]}]
    variable.value_labels = {codes.get(code, code): text for code, text in variable.value_labels.items()}
    return pd.Series([codes.get(value, value) for value in values], dtype=float)
