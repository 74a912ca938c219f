"""Stata files, with their labels, display formats and the missing codes .a to .z."""

import re
from dataclasses import replace
from datetime import date
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat

from treb.io.draws import OpeningCommands, Stack, Stacking
from treb.io.formats import Code, Format, Metadata
from treb.io.stats import StatsSource, TimeScale, Variable, to_series
from treb.parse.column import python_values
from treb.table.schema import Kind

_VERSION = 14  # writes format 118; only Stata/MP opens 119
_FIRST_MISSING_FLOAT = np.float64(2.0**1023)


class StataSource(StatsSource):
    origin = Format.STATA
    # Stata keeps _mi_m and _mi_id for data that is already `mi set`, and makes them from these on import.
    stacking = Stacking("mi_m", "mi_id")
    time_scale = TimeScale((date(1970, 1, 1) - date(1960, 1, 1)).days, per_second=1000, per_day=1)
    max_name_bytes = 32
    invalid_in_name = r"\W"
    reserved_name = "byte|double|float|if|in|int|long|str[0-9L].*|using|with|_(all|b|coef|cons|n|N|pi)"
    name_start = "_"

    @staticmethod
    def _read_file(file: Any, **settings: Any) -> Any:
        return pyreadstat.read_dta(file, **settings)

    def _extend_metadata(self, metadata: Metadata, header: Any, data: bytes) -> Metadata:
        value_labels = {  # pyreadstat gives the code .a as "a"
            name: {f".{code}" if isinstance(code, str) else code: text for code, text in labels.items()}
            for name, labels in metadata.value_labels.items()
        }
        return replace(metadata, value_labels=value_labels)

    @classmethod
    def _can_hold(cls, cells: pa.Array) -> bool:
        if pa.types.is_floating(cells.type):
            return not (np.abs(cells.to_numpy(zero_copy_only=False)) >= _FIRST_MISSING_FLOAT).any()
        return super()._can_hold(cells)

    @classmethod
    def _convert_times(cls, variable: Variable, is_native: bool) -> None:
        times = variable.cells
        if pa.types.is_duration(times.type) and not is_native:  # Stata's formats show only a time of day
            variable.cells = replace(cls.time_scale, per_second=1).to_numbers(times)
            variable.label = f"{variable.label or variable.column} (seconds)"
            variable.value_labels = {}
        else:
            variable.cells = cls.time_scale.to_numbers(times)
            variable.display_format = variable.display_format or _time_format(times.type)

    @classmethod
    def _encode_variable(cls, variable: Variable, metadata: Metadata) -> pd.Series:
        labels = variable.value_labels.items()
        if variable.letters is not None:
            codes: dict[Any, Code] = {f".{letter}": letter for letter in ascii_lowercase}
            variable.missing = list(ascii_lowercase)
            variable.value_labels = {codes.get(code, code): text for code, text in labels}
            pairs = zip(python_values(variable.cells), variable.letters.to_pylist(), strict=True)
            return pd.Series([codes.get(letter, value) for value, letter in pairs], dtype=object)
        series = to_series(variable.cells)
        variable.value_labels = {  # Stata labels whole numbers only
            int(code): text
            for code, text in labels
            if series.dtype != object and not isinstance(code, str) and code % 1 == 0
        }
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
        missing = {item.name: item.missing for item in variables if item.missing}
        pyreadstat.write_dta(frame, target, version=_VERSION, missing_user_values=missing, **settings)
        # The reader does not notice if a file is cut within the value labels that end it.
        cls._check_written(frame, target, ending=b"</stata_dta>")

    @classmethod
    def _needs_codes(cls, kind: Kind | None, labels: list[str]) -> bool:
        return True  # Stata models only numbers

    @classmethod
    def _opening(cls, stack: Stack, columns: list[str], name: Path, target: Path) -> OpeningCommands:
        _, header = pyreadstat.read_dta(target, metadataonly=True)
        variables = zip(columns, header.readstat_variable_types.items(), strict=True)
        imputed = [new for old, (new, kind) in variables if old in stack.drawn_columns and kind != "string"]
        options = f"m({cls.stacking.copy}) id({cls.stacking.row})"
        if imputed:
            options += f" imputed({' '.join(imputed)})"
        file = re.sub("[$`]", r"\\\g<0>", name.as_posix())  # or a macro would expand
        quoted = f'`"{file}"\'' if '"' in file else f'"{file}"'
        return OpeningCommands("Stata", [f"use {quoted}, clear", f"mi import flong, {options} clear"])


def _time_format(kind: pa.DataType) -> str:
    if pa.types.is_date(kind):
        return "%td"
    return "%tc" if pa.types.is_timestamp(kind) else "%tcHH:MM:SS"
