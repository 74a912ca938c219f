"""Feather, which is Arrow's own file format. It keeps its schema, its metadata and its compression."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from treb.io import limits
from treb.io.formats import Format, Metadata
from treb.io.parquet import ParquetSource, WholeTable, text_bytes
from treb.io.records import unpacked
from treb.parse.options import ReadOptions

_FRAMES = {"lz4": 0x184D2204, "zstd": 0xFD2FB528}  # the first bytes of a compressed buffer
_LONGEST_BUFFER = 2**48  # a larger number is data that happens to lie before such bytes


def read_feather(path: Path, options: ReadOptions) -> ParquetSource:
    data = unpacked(path)
    sizes = {codec: _declared_bytes(data, start) for codec, start in _FRAMES.items()}
    limits.check_expansion(sum(sizes.values()), len(data))
    with (pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream)(data) as file:
        table = file.read_all()
    table.validate(full=True)  # Arrow trusts a file's offsets
    texts = sum(text_bytes(chunk) for column in table.columns for chunk in column.chunks)
    limits.check_expansion(max(texts, table.num_rows * table.num_columns), len(data))
    codec = max(sizes, key=sizes.__getitem__) if any(sizes.values()) else ""
    metadata = Metadata(Format.FEATHER, feather_compression=codec)
    return ParquetSource(WholeTable.of(path, table, metadata, options), table)


def _declared_bytes(data: bytes, start: int) -> int:
    """Each compressed buffer follows its unpacked size, at a multiple of 8. Arrow has no call that tells."""
    words = np.frombuffer(data, "<u8", len(data) // 8)
    sizes = words[:-1][words.view("<u4")[2::2] == start]
    return int(sizes[sizes < _LONGEST_BUFFER].sum())
