"""From a file's columns to a frame, and from a frame to a file's columns."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from treb import io
from treb.io.source import Source
from treb.parse.column import ParsedColumn, as_text, mixed
from treb.parse.options import ReadOptions
from treb.parse.texts import given, without
from treb.table.tables import Frame, Table, arrow_table, pandas_series


def frame_library() -> str:
    """That of the frames that are made from files."""
    return "pandas" if find_spec("pandas") else "pyarrow"


def frame_of(chunks: Sequence[tuple[Source, pa.Table]]) -> Any:
    """The chunks' values, given or filled. Strays stay as text, and declared categories are categorical."""
    table = pa.concat_tables((values for _, values in chunks), promote_options="permissive")
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    for pieces in zip(*(source.columns for source, _ in chunks), strict=True):
        columns[pieces[0].name] = _as_read(columns[pieces[0].name], pieces)
    if frame_library() != "pandas":
        return pa.table({name: as_text(each) if _is_mixed(each) else each for name, each in columns.items()})
    import pandas as pd

    return pd.DataFrame({name: _series(each) for name, each in columns.items()})


def source_of(table: Table, options: ReadOptions) -> Source:
    """The frame as a Parquet file of it is read, so that it is written as any file is."""
    with TemporaryDirectory() as folder:
        path = Path(folder) / "table.parquet"
        if isinstance(table, Frame) and table.library == "polars":
            table.native.write_parquet(path)
        else:
            pq.write_table(arrow_table(table), path)
        return io.read(path, options)


def _as_read(values: pa.Array, pieces: Sequence[ParsedColumn]) -> pa.Array:
    if any(piece.unparsed for piece in pieces):
        texts = [
            pa.nulls(len(each.values)) if each.unparsed_texts is None else each.unparsed_texts
            for each in pieces
        ]
        kept = without(pa.concat_arrays([each.cast(pa.large_string()) for each in texts]), given(values))
        return mixed(values, kept) if given(kept).any() else values  # censored entries may have been filled
    if pieces[0].kind not in ("category", "ordered"):
        return values
    labels = values.unique().drop_null().sort()
    return pa.DictionaryArray.from_arrays(
        pc.index_in(values, labels), labels, ordered=pieces[0].kind == "ordered"
    )


def _is_mixed(values: pa.Array) -> bool:
    return bool(pa.types.is_union(values.type))


def _series(values: pa.Array) -> Any:
    import pandas as pd

    if _is_mixed(values):
        return pd.Series(values.to_pylist(), dtype=object)
    return pandas_series(values)
