from pathlib import Path

import pytest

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
