"""A write that fails at any byte is an error, and leaves the old files as they were."""

import errno
import io
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pyreadstat
import pytest
from openpyxl.worksheet._writer import WorksheetWriter
from pyarrow import csv

import treb
from tests.support import animals
from treb.pipeline.paths import STANDARD_OUTPUT, Destination

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")

STATISTICAL = ["dta", "sav", "zsav"]
FORMATS = ["csv", "csv.gz", "parquet", "feather", "jsonl", "xlsx", "csv.zip", "dta.zip", *STATISTICAL]


@pytest.fixture
def result(tmp_path, monkeypatch, simple_engine_by_name):
    monkeypatch.chdir(tmp_path)
    csv.write_csv(animals()[:60], "animals.csv")
    return treb.impute("animals.csv")


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def check_every_cut(write, name):
    """Stop the file at its start, in its middle and near its end."""
    write()
    size = Path(name).stat().st_size
    Path(name).write_text("old")
    before = contents()
    # A compressed file that holds the time of day varies a little in size.
    last_bytes = [40] if name.endswith((".xlsx", ".dta.zip")) else [40, 12, 8, 1]
    for limit in (0, size // 2, *(size - each for each in last_bytes)):
        with pytest.raises(treb.TrebError, match=r"(?i)cannot (be )?writ"), files_limited_to(limit):
            write()
        assert contents() == before


@pytest.mark.parametrize("ending", FORMATS)
@pytest.mark.parametrize("route", ["table", "draws", "cells"])
def test_a_table_that_is_cut_short_is_an_error(result, ending, route):
    name = f"out.{ending}"
    options = {"table": {}, "draws": {"draws": 2}, "cells": {"cells": name}}[route]
    check_every_cut(lambda: result.write("small.csv.gz" if route == "cells" else name, **options), name)


@pytest.mark.parametrize("ending", FORMATS)
def test_a_table_that_is_cut_short_in_its_own_format_is_an_error(result, ending):
    result.write(f"in.{ending}")
    own = treb.impute(f"in.{ending}")
    check_every_cut(lambda: own.write(f"out.{ending}"), f"out.{ending}")


@pytest.mark.parametrize("ending", STATISTICAL)
@pytest.mark.parametrize("kept", [slice(0), slice(-8), slice(-200), "all but the middle"])
def test_pyreadstat_is_not_trusted_to_report_a_failure(result, monkeypatch, ending, kept):
    name = "write_dta" if ending == "dta" else "write_sav"
    write = getattr(pyreadstat, name)

    def write_in_part(frame, target, **settings):
        write(frame, target, **settings)
        data = target.read_bytes()
        target.write_bytes(data[kept] if isinstance(kept, slice) else data[:-400] + data[-336:])

    monkeypatch.setattr(pyreadstat, name, write_in_part)
    before = contents()
    with pytest.raises(treb.TrebError, match="only part of it was written"):
        result.write(f"out.{ending}")
    assert contents() == before


@pytest.mark.parametrize("silently", [True, False])
def test_lxml_is_not_trusted_to_report_a_failure(result, monkeypatch, silently):
    """lxml, which openpyxl uses where it is installed, is imitated here."""
    close = WorksheetWriter.close

    class SerialisationError(Exception):
        pass

    def lose_the_last_bytes(writer):
        close(writer)
        os.truncate(writer.out, Path(writer.out).stat().st_size - 1)
        if not silently:
            raise SerialisationError("IO_ENOSPC")

    monkeypatch.setattr(WorksheetWriter, "close", lose_the_last_bytes)
    before = contents()
    with pytest.raises(treb.TrebError, match="only part of it was written"):
        result.write("out.xlsx")
    assert contents() == before


def test_a_report_that_is_cut_short_is_an_error(result):
    check_every_cut(lambda: result.write("out.csv", report="page.html"), "page.html")


@pytest.mark.parametrize("name", ["model.treb", "model.treb.rows"])
def test_a_model_that_is_cut_short_is_an_error(result, name):
    imputer = treb.Imputer().fit(animals())
    check_every_cut(lambda: imputer.save("model.treb"), name)


@pytest.mark.parametrize("failing", range(3))
def test_a_failure_to_flush_any_output_replaces_none(result, monkeypatch, failing):
    for name in ("out.csv", "cells.csv", "page.html"):
        Path(name).write_text("old")
    before, calls = contents(), iter(range(3))

    def fsync(descriptor):
        if next(calls) == failing:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(treb.TrebError, match="quota"):
        result.write("out.csv", cells="cells.csv", report="page.html")
    assert contents() == before


def test_unbuffered_standard_output_that_is_cut_short_is_an_error(tmp_path, monkeypatch):
    with io.TextIOWrapper((tmp_path / "printed").open("wb", buffering=0)) as output:
        output.buffer.write(b"earlier output")
        monkeypatch.setattr(sys, "stdout", output)
        with (
            pytest.raises(treb.TrebError, match="Cannot write standard output"),
            files_limited_to(100),
            Destination(STANDARD_OUTPUT).writing() as target,
        ):
            target.write_bytes(bytes(100))
