"""Read a made-up file, and write it back with chosen fills."""

import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pyarrow as pa
import pytest

from treb import io
from treb.parse.options import ReadOptions


def read(path, **options):
    return io.read(path, ReadOptions(**options))


def read_text(folder, content, name="table.csv", **options):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read(path, **options)


def read_column(folder, cells, beside=None, **options):
    """The column `x`, from a tab-separated file that also has a column of numbers."""
    beside = beside or [str(7 * row) for row in range(len(cells))]
    lines = ["x\tother", *map("\t".join, zip(cells, beside, strict=True))]
    return read_text(folder, "\n".join(lines) + "\n", **options).columns[0]


@cache
def _libreoffice_profile():
    """One for each test process, since making a profile is slow and two programs cannot share it."""
    return tempfile.TemporaryDirectory()


def saved_by_libreoffice(path, extension):
    """Convert a workbook. Without LibreOffice the test is skipped, unless TREB_NEED_LIBREOFFICE is set."""
    if not shutil.which("soffice"):
        (pytest.fail if os.environ.get("TREB_NEED_LIBREOFFICE") else pytest.skip)(
            "LibreOffice is not on PATH."
        )
    folder = path.parent / "libreoffice"
    profile = f"-env:UserInstallation={Path(_libreoffice_profile().name).as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", extension, "--outdir", folder, path]
    subprocess.run(command, check=True, capture_output=True)
    return folder / f"{path.stem}.{extension}"


def filled_with(source, **fills):
    """The table as an imputer would give it back: every blank of the named columns gets the value."""
    columns = {}
    for column in source.columns:
        cells = zip(column.values.to_pylist(), column.blank, strict=True)
        fill = fills.get(column.name)
        columns[column.name] = pa.array(
            [fill if blank else value for value, blank in cells], column.values.type
        )
    return pa.table(columns)


def write(source, path, **fills):
    source.write_chunks([(source, filled_with(source, **fills))], path, path)
    return path
