import datetime as dt

import numpy as np
import pytest

from tests.rules.support import learned
from treb import TrebError
from treb.rules.parsing import parse, quote_name
from treb.rules.rulebook import broken_rules

ODD_NAMES = ["net pay", "class", "blank", "Solar.R", "a`b", "µg", "2nd", "x # 'y'", "_0", "a\nb"]
SCHEMA, CELLS = learned(
    {
        "a": [1, 2, 3, 4],
        "b": [2.5, 2.0, 1.0, None],
        "cap": [3, 3, 3, 3],
        "smoker": ["no", "yes", "once", None],
        "adult": [True, False, True, False],
        "ticked": ["x", None, None, "x"],
        "grade": [1, 2, 3, 3],
        "start": [dt.date(2024, 1, day) for day in (1, 10, 20, 30)],
        "end": [dt.date(2024, 1, 20)] * 3 + [dt.date(2024, 3, 1)],
        "patient id": ["p", "q", "r", "s"],
        "x": [5, 6, 7, 8],
    }
    | {name: [1, 3, 2, 0] for name in ODD_NAMES},
    {"grade": "ordered"},
)


def rows_that_break(text):
    return np.flatnonzero(broken_rules([parse(text, SCHEMA)], SCHEMA, CELLS).get(text, [])).tolist()


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a <= b", [2]),
        ("a < b", [1, 2]),
        ("b >= a", [2]),
        ("1 < a <= 3", [0, 3]),
        ("a > 1 and a < 4", [0, 3]),
        ("a <= cap", [3]),
        ("x == a + 4", []),
        ("x == a + 5", [0, 1, 2, 3]),
        ("x == 2 * a + 3", [1, 2, 3]),
        ("-a >= -2", [2, 3]),
        ("2 ** a <= 1e1", [3]),
        ("start < end", [2]),
        ("end - start <= 19", [3]),
        ("start >= '2024-01-10'", [0]),
        ("x is blank if smoker == 'no'", [0]),
        ("x is blank if smoker != 'no'", [1, 2]),
        ("x is blank if smoker in ('no', 'once')", [0, 2]),
        ("x is blank if smoker not in ['no'] and a > 2", [2]),
        ("x is blank if smoker == 'no' or a == 4", [0, 3]),
        ("x is blank if not adult", [1, 3]),
        ("x is blank if ticked", [0, 3]),
        ("x is blank if ticked != 'x'", [1, 2]),
        ("x is blank if 2 <= grade", [1, 2, 3]),
        ("x is blank if a in (1, 4)", [0, 3]),
        ("b is blank if a > 2", [2]),
    ],
)
def test_a_rule_means_what_it_says(text, rows):
    assert rows_that_break(text) == rows


@pytest.mark.parametrize("name", ODD_NAMES)
def test_any_name_can_be_written(name):
    assert rows_that_break(f"{quote_name(name)} <= a") == [1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "cannot be read"),
        ("a <=", "cannot be read"),
        ("a = b", "written =="),
        ("a + b", "neither compares"),
        ("a != b", "neither compares"),
        ("a ^ 2 == b", r"\*\* for a power"),
        ("a <= c", "'c' is not one of the columns"),
        ("net pay > 0", "backticks"),
        ("x is blank if smoker == no", "label in quotes"),
        ("x is blank if smoker == 'nope'", "not one of the labels of 'smoker'"),
        ("x is blank if smoker < 'no'", "no order"),
        ("x is blank if x > 1", "own condition"),
        ("x is blank if `patient id` == 'p'", "not read as numbers or dates .identifier"),
        ("smoker + 1 == a", "not read as numbers"),
        ("start > 'May'", "nor a date"),
        ("1 < 2", "names no column"),
        ("a < 1e999", "finite"),
        ("a < b # or so", "#"),
        ("sin(a) < b", "'sin' is not one of the columns"),
        ("a(b) < 1", "arithmetic takes only"),
        ("a < " + "+".join("b" * 200), "more than 100 terms"),
        ("a < " + "-" * 1500 + "1", "more than 100 terms"),
        ("a < " + "1" * 3000, "limit is 2,000"),
    ],
    ids=lambda text: text[:30],
)
def test_an_error_names_the_rule_and_the_cause(text, cause):
    with pytest.raises(TrebError, match=cause) as error:
        parse(text, SCHEMA)
    assert text[:20] in str(error.value)


def test_a_condition_may_ask_whether_a_cell_is_given():
    table = {"x": [1, 2, 3, 4], "y": [1.5, None, "<5", 2.5], "age": [9, 9, 9, 30]}
    schema, cells = learned(table, {"y": "number"})
    for condition, rows in (("y is not blank and age < 16", [0, 2]), ("y is blank", [1])):
        (broken,) = broken_rules([parse(f"x is blank if {condition}", schema)], schema, cells).values()
        assert broken.nonzero()[0].tolist() == rows
    for condition, cause in (("x is blank", "its own condition"), ("y + 1 is blank", "only a column")):
        with pytest.raises(TrebError, match=cause):
            parse(f"x is blank if {condition}", schema)
