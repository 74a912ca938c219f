"""The commands that open a file of draws in R, SPSS or Stata."""

import json
from collections.abc import Collection
from pathlib import Path

import pyarrow as pa

from treb.files.delimited import DelimitedSource
from treb.files.formats import Format, format_of, is_tabbed
from treb.files.source import Source
from treb.files.stacking import stacking_for
from treb.parse.column import is_number


def opening(path: Path, source: Source, filled: Collection[str]) -> tuple[str, list[str]]:
    """The program, and its commands. `filled` names the columns whose blanks were drawn."""
    match format_of(path):
        case Format.SPSS:
            file = path.as_posix().replace("'", "''")
            return "SPSS", [f"GET FILE='{file}'.", f"SPLIT FILE LAYERED BY {stacking_for(path).copy}."]
        case Format.STATA:
            return "Stata", _stata(path, source, filled)
        case Format.PARQUET:
            read = f"as.data.frame(arrow::read_parquet({_r_text(path.as_posix())}))"
        case Format.WORKBOOK:
            read = f"as.data.frame(readxl::read_excel({_r_text(path.as_posix())}, guess_max = 1e6))"
        case Format.TEXT:
            read = f"read.csv({_r_text(path.as_posix())}, {', '.join(_r_arguments(path, source))})"
    return "R", [f"long <- {read}", "imp <- mice::as.mids(long)"]


def _r_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _r_arguments(path: Path, source: Source) -> list[str]:
    settings = {"sep": "\t" if is_tabbed(path) else ",", "dec": ".", "quote": '"', "fileEncoding": "UTF-8"}
    usual = settings | {"sep": ","}
    if isinstance(source, DelimitedSource):
        floats = [column for column in source.columns if pa.types.is_floating(column.values.type)]
        settings["dec"] = "," if any("0,5" in column.spell(0.5) for column in floats) else "."
        if source.file.keeps_dialect(path):
            style = source.style
            encoding = style.encoding.upper().replace("-LE", "LE").replace("-BE", "BE")
            marked = {"UTF-8": "UTF-8-BOM", "UTF-16LE": "UTF-16", "UTF-16BE": "UTF-16"} if style.bom else {}
            settings["fileEncoding"] = marked.get(encoding, encoding)
            settings["sep"] = style.dialect.delimiter.strip(" ")  # to R, nothing means any run of spaces
            settings["quote"] = style.dialect.quote
    unusual = [f"{name} = {_r_text(value)}" for name, value in settings.items() if value != usual[name]]
    return [*unusual, 'na.strings = ""', "stringsAsFactors = TRUE"]


def _stata(path: Path, source: Source, filled: Collection[str]) -> list[str]:
    """Stata imputes only numbers, so a column that was written as text gets a numeric twin."""
    import pyreadstat

    from treb.files.stats_export import legal_names

    types = pyreadstat.read_dta(path, metadataonly=True)[1].readstat_variable_types
    copy, row, *names = types
    twins = legal_names([*types, *(f"{name}_n" for name in names)], Format.STATA)[len(types) :]
    commands, imputed = [f'use "{path.as_posix()}", clear'], []
    for column, name, twin in zip(source.columns, names, twins, strict=True):
        if column.name not in filled:
            continue
        imputed.append(twin if types[name] == "string" else name)
        if types[name] == "string" and column.strays and is_number(column.values):
            commands.append(f"destring {name}, generate({twin}) force")
        elif types[name] == "string":
            commands.append(f"encode {name}, generate({twin})")
    registered = f" imputed({' '.join(imputed)})" if imputed else ""
    return [*commands, f"mi import flong, m({copy}) id({row}){registered} clear"]
