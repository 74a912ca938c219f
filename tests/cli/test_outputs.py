import os
from pathlib import Path

import pytest

from tests.support import SimpleEngine
from treb.pipeline.paths import draws_name, filled_name


@pytest.mark.parametrize(
    ("table", "filled"),
    [("a/s.csv", "a/s.filled.csv"), ("s.v2.csv.gz", "s.v2.filled.csv.gz"), ("data", "data.filled")],
)
def test_the_default_name(table, filled):
    assert filled_name(Path(table)) == Path(filled)


def test_the_draws_of_a_workbook_with_macros_go_into_one_without():
    assert draws_name(Path("a/s.xlsm")) == Path("a/s.draws.xlsx")


@pytest.mark.parametrize("command", ["impute", "fit"])
@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("survey.csv", "is the input"),
        ("link.csv", "is the input"),
        ("old.csv", "exists"),
        ("absent/out.csv", "Cannot write"),
        ("survey.csv/out.csv", "Cannot write"),
        (".", "is a folder"),
    ],
)
def test_a_bad_output_is_refused_before_training(treb, survey, monkeypatch, command, output, message):
    monkeypatch.setattr("treb.engines.create", lambda *settings: pytest.fail("training began"))
    Path("link.csv").symlink_to(survey)
    Path("old.csv").write_text("old")
    result = treb(command, "survey.csv", "-o", output)
    assert (result.status, Path("old.csv").read_text()) == (2, "old")
    assert message in result.err


def test_force_replaces_a_file(treb, survey):
    Path("old.csv").write_text("old")
    assert treb("impute", "survey.csv", "-o", "old.csv", "--force").status == 0
    assert Path("old.csv").read_text().startswith("id,sex")


def test_a_private_table_gives_a_private_result(treb, survey):
    survey.chmod(0o600)
    treb("impute", "survey.csv")
    assert Path("survey.filled.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("failure", "status"), [(KeyboardInterrupt(), 130), (OSError(28, "No space"), 2)])
def test_a_write_that_is_cut_short_leaves_the_old_file(treb, survey, monkeypatch, failure, status):
    def write_half(pieces, name, target):
        target.write_bytes(next(pieces))
        raise failure

    monkeypatch.setattr("treb.files.delimited.write_bytes", write_half)
    Path("old.csv").write_text("old")
    assert treb("impute", "survey.csv", "-o", "old.csv", "--force").status == status
    assert sorted(path.name for path in Path().iterdir()) == ["old.csv", "survey.csv"]
    assert Path("old.csv").read_text() == "old"


@pytest.mark.parametrize("name", ["table.csv", "table.parquet", "table.xlsx"])
def test_a_file_that_changes_during_training_is_not_replaced(treb, survey, monkeypatch, name):
    treb("impute", "survey.csv", "--only", "sex", "-o", name)
    fit = SimpleEngine.fit
    monkeypatch.setattr(SimpleEngine, "fit", lambda *each: Path(name).write_text("newer") and fit(*each))
    result = treb("impute", name, "-o", name, "--force", "--cells", "cells.csv")
    assert (result.status, Path(name).read_text(), Path("cells.csv").exists()) == (2, "newer", False)
    assert f"{name} changed while treb was working" in result.said


@pytest.mark.parametrize(
    ("given", "old", "expected"),
    [
        (0o640, None, 0o640),
        (0o444, None, 0o644),
        (0o644, 0o660, 0o660),
        (0o640, 0o644, 0o640),
        (0o600, 0o664, 0o600),
    ],
)
def test_no_output_is_more_open_than_its_input_and_a_replaced_one_keeps_its_mode(
    treb, survey, given, old, expected
):
    survey.chmod(given)
    outputs = [Path(name) for name in ("out.csv", "cells.csv", "page.html")]
    for output in outputs if old else ():
        output.touch()
        output.chmod(old)
    treb("impute", "survey.csv", "-o", "out.csv", "--cells", "cells.csv", "--report", "page.html", "--force")
    assert [output.stat().st_mode & 0o777 for output in outputs] == [expected] * 3


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="only root may give files away")
def test_a_replaced_file_keeps_its_owner_and_a_new_one_takes_the_inputs_group(treb, survey):
    survey.chmod(0o640)
    os.chown(survey, 1234, 5678)
    treb("impute", "survey.csv", "-o", "survey.csv", "--force", "--cells", "cells.csv")
    assert (survey.stat().st_uid, survey.stat().st_gid, Path("cells.csv").stat().st_gid) == (1234, 5678, 5678)


@pytest.mark.parametrize("options", [["-o", "loop.csv"], ["--cells", "loop.csv"], ["-o", "loop.csv/out.csv"]])
def test_a_loop_of_links_is_refused_in_one_line(treb, survey, options):
    Path("loop.csv").symlink_to("loop.csv")
    result = treb("impute", "survey.csv", "--force", *options)
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert "Cannot write loop.csv" in result.said
