"""Polars writes its texts as string views, also inside categories, lists and structs."""

import polars as pl
import pytest

import treb

pytestmark = pytest.mark.usefixtures("simple_engine_by_name")

LABELS = [None if n % 7 == 3 else ["low", "middle of the range", "high"][n % 3] for n in range(60)]
TYPES = [pl.Categorical, pl.Enum(["unused", "low", "middle of the range", "high"]), pl.String]


def saved(frame, path):
    frame.write_ipc(path) if path.suffix == ".feather" else frame.write_parquet(path)
    return path


def loaded(path):
    return (pl.read_ipc if path.suffix == ".feather" else pl.read_parquet)(path.read_bytes())


def frame_with(column):
    x = [None if n == 5 else n % 3 + n / 100 for n in range(60)]
    return pl.DataFrame({"x": x, "y": [n % 3 + n % 7 / 10 for n in range(60)], "g": column})


@pytest.mark.parametrize("dtype", TYPES, ids=["categorical", "enum", "string"])
@pytest.mark.parametrize("extension", [".feather", ".parquet"])
def test_labels_are_filled_and_keep_their_type(tmp_path, extension, dtype):
    frame = frame_with(pl.Series(LABELS, dtype=dtype))
    treb.impute(saved(frame, tmp_path / f"t{extension}")).write(out := tmp_path / f"out{extension}")
    filled = loaded(out)
    assert filled.schema == frame.schema
    assert set(filled["g"]) == set(LABELS) - {None}
    assert filled["g"].filter(frame["g"].is_not_null()).to_list() == frame["g"].drop_nulls().to_list()


@pytest.mark.parametrize("extension", [".feather", ".parquet", ".csv", ".jsonl", ".xlsx", ".sav"])
def test_categories_go_to_every_output(tmp_path, extension):
    result = treb.impute(saved(frame_with(pl.Series(LABELS, dtype=pl.Categorical)), tmp_path / "t.feather"))
    out, draws, cells = (tmp_path / f"{stem}{extension}" for stem in ("out", "draws", "cells"))
    result.write(out, cells=cells)
    result.write(draws, draws=2)
    assert treb.read(out)["g"].tolist() == result.table["g"].tolist()
    assert treb.read(draws)["g"].notna().tolist() == [label is not None for label in LABELS] + [True] * 120
    assert len(treb.read(cells)) == LABELS.count(None) + 1


@pytest.mark.parametrize(
    "column",
    [
        pl.Series([label and label.encode() for label in LABELS]),
        pl.Series([[label] for label in LABELS]),
        pl.Series([[label] for label in LABELS], dtype=pl.Array(pl.String, 1)),
        pl.Series([[label] for label in LABELS], dtype=pl.List(pl.Categorical)),
        pl.Series([{"label": label} for label in LABELS]),
    ],
    ids=["bytes", "list", "array", "list of categories", "struct"],
)
def test_other_views_pass_through(tmp_path, column):
    frame = frame_with(column)
    result = treb.impute(saved(frame, tmp_path / "t.feather"), only="x")
    result.write(out := tmp_path / "out.feather")
    result.write(draws := tmp_path / "draws.feather", draws=2)
    assert result.table["x"].notna().all()
    assert loaded(out).schema == frame.schema
    assert loaded(out)["g"].to_list() == column.to_list()
    assert loaded(draws)["g"].to_list() == column.to_list() * 3
