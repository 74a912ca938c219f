"""From a file's columns to a frame, and from a frame to a file's columns."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from treb import files
from treb.files.source import Source
from treb.parse.column import ParsedColumn, as_text, mixed
from treb.parse.options import ReadOptions
from treb.parse.texts import given, without
from treb.table.identifiers import EXACT_INTEGERS
from treb.table.tables import Frame, Table
from treb.table.values import spelling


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
    frame: Any = table.native if isinstance(table, Frame) else None
    if table.library == "numpy":
        cells = map(table.cells, range(len(table.names)))
        frame = pa.table({f"x{at}": each.spread(each.numbers()) for at, each in enumerate(cells)})
    elif table.library == "pandas":
        frame = frame.set_axis(list(map(str, table.names)), axis=1)
        for name, dtype in frame.dtypes.items():
            if (
                dtype == np.dtype(object) and frame[name].dropna().map(type).nunique() > 1
            ):  # which Arrow cannot hold
                frame[name] = frame[name].map(spelling, na_action="ignore")
    with TemporaryDirectory() as folder:
        path = Path(folder) / "table.parquet"
        frame.write_parquet(path) if table.library == "polars" else pq.write_table(pa.table(frame), path)
        return files.read(path, options)


def _as_read(values: pa.Array, pieces: Sequence[ParsedColumn]) -> pa.Array:
    if any(piece.strays for piece in pieces):
        texts = [
            pa.nulls(len(each.values)) if each.stray_texts is None else each.stray_texts for each in pieces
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
    is_whole = pa.types.is_integer(values.type) and values.null_count
    if is_whole and np.abs(values.drop_null().to_numpy().astype(float)).max(initial=0) >= EXACT_INTEGERS:
        return pd.Series(pd.array(values.to_pylist()))  # which floats would blur
    return values.to_pandas(date_as_object=False)
