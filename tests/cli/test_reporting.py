import csv
from pathlib import Path

import pytest

from tests.report.pages import charts, details, lines, people, said
from treb.report import Report


@pytest.fixture
def reported(treb):
    def run(*arguments):
        result = treb(*map(str, arguments), "--report", "report.html")
        assert result.status == 0, result.err
        return Report("", Path("report.html").read_text(encoding="utf-8"))

    return run


def test_rows_are_numbered_as_in_cells(reported):
    people(80).to_csv("people.csv", index=False)
    page = reported("impute", "people.csv", "--cells", "cells.csv")
    with Path("cells.csv").open() as file:
        listed = {(cell["row"], cell["column"], cell["value"]) for cell in csv.DictReader(file)}
    doubts = {tuple(line[:3]) for line in lines(page, "doubts") if line[0] != "Row"}
    assert len(doubts) > 5
    assert doubts <= listed


def test_a_sample_of_a_sample_keeps_the_row_numbers_of_the_whole(reported, monkeypatch):
    monkeypatch.setattr("treb.pipeline.sampling.MAX_SAMPLE_ROWS", 200)
    table = people(600)
    Path("parts").mkdir()
    for part in range(2):
        table[300 * part : 300 * (part + 1)].to_parquet(f"parts/{part}.parquet", index=False)
    page = reported("evaluate", "parts", "--max-rows", 100, "--against", "constant")
    doubts = [line for line in lines(page, "doubts") if line[0] != "Row"]
    assert len(doubts) > 5
    assert table.isna().stack()[[(int(row) - 1, name) for row, name, *_ in doubts]].all()


@pytest.mark.parametrize("command", ["impute", "evaluate"])
def test_the_page_names_the_file_but_no_folder_or_identifier(reported, survey, command):
    survey.write_text(survey.read_text().replace("\nP", "\nSECRET"))
    page = reported(command, survey, *["--against", "constant"] * (command == "evaluate"))
    assert "<h1><bdi>survey.csv</bdi></h1>" in page.html
    for private in ("SECRET", survey.parent.name):
        assert private not in page.html + "".join(charts(page))


def test_blanks_are_those_of_the_file(reported, survey):
    survey.write_text(survey.read_text().replace("180.0", "<150"))
    page = reported("impute", survey, "--ignore", "zip")
    assert "with 5 blank cells. treb filled 2 cells in 2 columns, and left 3 blank." in said(page, "summary")
    assert "zip: 1 cell (ignored: declared)" in details(page)


def test_a_saved_model_reports_only_what_it_was_asked_to_fill(treb, reported, survey):
    treb("fit", "survey.csv", "-o", "model.treb")
    survey.write_text(
        "".join(f"{line},{n or 'extra'}\n" for n, line in enumerate(survey.read_text().splitlines()))
    )
    page = reported("impute", survey, "--model", "model.treb", "--only", "height")
    assert "treb filled 1 cell in 1 column" in said(page, "summary")
    assert "sex: 1 cell (category: 2 labels; not among the columns to fill)" in details(page)
    assert ["extra", "ignored", "not in the model"] in lines(page, "methods")


def test_a_file_without_blanks_needs_no_model(reported):
    people(40).dropna().to_csv("whole.csv", index=False)
    page = reported("impute", "whole.csv")
    assert "There was nothing to fill." in said(page, "summary")
    assert "No model was trained" in said(page, "methods")


def test_the_methods_tell_of_draws_and_shifts(reported, survey):
    methods = said(reported("impute", survey, "--draws", "3", "--shift", "height=-2.5"), "methods")
    assert "3 completed tables were drawn" in methods
    assert "values of height were shifted by -2.5." in methods
    assert "filled once" not in methods
