import os
from pathlib import Path

import pytest

from tests.support import SimpleEngine
from treb.pipeline.paths import default_draws_path, default_filled_path


@pytest.mark.parametrize(
    ("table", "filled"),
    [("a/s.csv", "a/s.filled.csv"), ("s.v2.csv.gz", "s.v2.filled.csv.gz"), ("data", "data.filled")],
)
def test_the_default_name(table, filled):
    assert default_filled_path(Path(table)) == Path(filled)


def test_the_draws_of_a_workbook_with_macros_go_into_one_without():
    assert default_draws_path(Path("a/s.xlsm")) == Path("a/s.draws.xlsx")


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

    monkeypatch.setattr("treb.io.delimited.write_bytes", write_half)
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


@pytest.mark.parametrize("edited", [False, True])
def test_only_a_change_of_contents_blocks_a_write_in_place(treb, survey, monkeypatch, edited):
    fit, before = SimpleEngine.fit, survey.stat()
    text = survey.read_text().replace("P0", "Q0" if edited else "P0")

    def change_and_fit(*arguments):
        while survey.stat().st_ctime_ns == before.st_ctime_ns:  # as after a new extended attribute
            survey.write_text(text)
            os.utime(survey, ns=(before.st_atime_ns, before.st_mtime_ns))
        return fit(*arguments)

    monkeypatch.setattr(SimpleEngine, "fit", change_and_fit)
    status = treb("impute", "survey.csv", "-o", "survey.csv", "--force").status
    assert (status, survey.read_text() == text) == ((2, True) if edited else (0, False))


def mock_share(monkeypatch, fixed_mode=None):
    """A network share that refuses chmod and chown, and may give every file one mode."""
    chmod, touch = os.chmod, Path.touch

    def refuse(*arguments, **options):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "chmod", refuse)
    monkeypatch.setattr(os, "chown", refuse)
    if fixed_mode:
        monkeypatch.setattr(Path, "touch", lambda path, *_, **__: touch(path) or chmod(path, fixed_mode))


@pytest.mark.parametrize("command", ["impute", "fit"])
@pytest.mark.parametrize(("given", "fixed_mode"), [(0o600, None), (0o644, None), (0o755, 0o755)])
def test_a_share_that_refuses_chmod_is_written_to(treb, survey, monkeypatch, command, given, fixed_mode):
    survey.chmod(given)
    mock_share(monkeypatch, fixed_mode)
    for _ in ("new", "replaced"):
        assert treb(command, "survey.csv", "-o", "out", "--force").status == 0
        assert Path("out").stat().st_size
        assert not Path("out").stat().st_mode & 0o777 & ~given


@pytest.mark.parametrize("command", ["impute", "fit"])
def test_a_share_that_is_more_open_than_the_input_is_refused_before_training(
    treb, survey, monkeypatch, command
):
    survey.chmod(0o600)
    mock_share(monkeypatch, 0o755)
    monkeypatch.setattr("treb.engines.create", lambda *settings: pytest.fail("training began"))
    result = treb(command, "survey.csv", "-o", "out")
    assert (result.status, list(Path().iterdir())) == (2, [Path("survey.csv")])
    assert "open to more people than the input" in result.said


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
