from datetime import UTC, date, datetime, time

import pytest

from tests.io.support import read_column
from treb.errors import TrebError


@pytest.mark.parametrize(
    ("first", "second", "spelled"),
    [
        ("2024-01-31", "2024-02-05", "2023-09-02"),
        ("2024/01/31", "2024/02/05", "2023/09/02"),
        ("31/01/2024", "05/02/2024", "02/09/2023"),
        ("1/31/2024", "2/5/2024", "9/2/2023"),
        ("01-31-24", "02-05-24", "09-02-23"),
        ("31.01.2024", "05.02.2024", "02.09.2023"),
        ("31.01.24", "05.02.24", "02.09.23"),
        ("31 Jan 2024", "5 Feb 2024", "2 Sep 2023"),
        ("31-JAN-24", "05-FEB-24", "02-SEP-23"),
        ("31jan2024", "05feb2024", "02sep2023"),
        ("January 31, 2024", "February 5, 2024", "September 2, 2023"),
        ("Wed, 31st January 2024", "Mon, 5th February 2024", "Sat, 2nd September 2023"),
    ],
)
def test_dates_are_read_and_spelled_as_the_column_has_them(tmp_path, first, second, spelled):
    column = read_column(tmp_path, [first, second, "NA"])
    assert column.values.to_pylist() == [date(2024, 1, 31), date(2024, 2, 5), None]
    assert column.spell(date(2023, 9, 2)) == spelled


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2024-01-31 14:05", datetime(2024, 1, 31, 14, 5)),
        ("2024-01-31T14:05:06.250", datetime(2024, 1, 31, 14, 5, 6, 250_000)),
        ("1/31/2024 2:05 PM", datetime(2024, 1, 31, 14, 5)),
        ("1/31/2024 12:05 am", datetime(2024, 1, 31, 0, 5)),
        ("2024-01-31T14:05:06Z", datetime(2024, 1, 31, 14, 5, 6, tzinfo=UTC)),
        ("2024-01-31T00:05:06+05:30", datetime(2024, 1, 30, 18, 35, 6, tzinfo=UTC)),
        ("1969-07-20 20:17:40-0400", datetime(1969, 7, 21, 0, 17, 40, tzinfo=UTC)),
        ("18.00.00", time(18)),
        ("9:30", time(9, 30)),
    ],
)
def test_times_come_back_as_they_were_written(tmp_path, text, value):
    column = read_column(tmp_path, [text, text])
    assert column.values[0].as_py() == value
    assert column.spell(value) == text


def test_day_or_month_first_is_ambiguous_until_something_settles_it(tmp_path):
    cells = ["01/01/2024", "01/02/2024"]
    with pytest.raises(TrebError, match=r"in '01/02/2024'.*`day_first=True` or `day_first=False`"):
        read_column(tmp_path, cells)
    assert read_column(tmp_path, cells, day_first=True).values[1].as_py() == date(2024, 2, 1)
    assert read_column(tmp_path, cells, day_first=False).values[1].as_py() == date(2024, 1, 2)
    assert read_column(tmp_path, cells, beside=["31/01/2024"] * 2).values[1].as_py() == date(2024, 2, 1)


def test_a_day_that_does_not_exist_is_a_stray(tmp_path):
    column = read_column(tmp_path, ["2024-02-29", "2023-02-29", "5 Mar 2024", "2024-12-31"])
    assert column.values.to_pylist() == [date(2024, 2, 29), None, date(2024, 3, 5), date(2024, 12, 31)]
    assert column.unparsed == {"2023-02-29": 1}


@pytest.mark.parametrize("form", ["%Y-%m", "%YM%m", "%m/%Y", "%b %Y", "%B-%Y"])
def test_months_are_dates_on_request(tmp_path, form):
    months = [date(2023, 12, 1), date(2024, 1, 1)]
    cells = [month.strftime(form) for month in months]
    assert read_column(tmp_path, cells).values.to_pylist() == cells
    column = read_column(tmp_path, cells, kinds={"x": "time"})
    assert column.values.to_pylist() == months
    assert column.spell(date(2025, 3, 1)) == date(2025, 3, 1).strftime(form)
