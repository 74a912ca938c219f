import hashlib
import string

import numpy as np
import pandas as pd
import pytest

import treb
from tests.support import simple_imputer

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")


def passengers(rows=200):
    rng = np.random.default_rng(0)
    child = np.arange(rows) % 4 == 0
    surnames = ["".join(rng.choice(list(string.ascii_lowercase), 9)) for _ in range(rows)]
    surnames[0:20:4] = ["Quillfeather"] * 5  # a family of children
    titles = np.where(child, "Master", "Mister")
    names = [
        f"{surname}, {title} John Paul {i}"
        for i, (surname, title) in enumerate(zip(surnames, titles, strict=True))
    ]
    return pd.DataFrame({"name": names, "age": np.where(child, 3, 30) + rng.integers(10, size=rows) * 1.0})


def test_a_telling_word_informs_the_fills_but_the_text_is_never_filled():
    new = pd.DataFrame({"name": ["Newman, MASTER Tom", "Newman, Mister Tim", None], "age": np.nan})
    filled = simple_imputer().fit(passengers()).transform(new)
    assert filled.age[0] < 13 < 30 <= filled.age[1]
    assert filled.name.isna()[2]


def test_a_model_holds_no_text_and_nothing_of_a_rare_word(tmp_path):
    imputer = treb.Imputer(effort="quick").fit(passengers())
    imputer.save(tmp_path / "model.treb")
    saved = (tmp_path / "model.treb").read_bytes().lower()
    common = {hashlib.blake2s(word, digest_size=6).hexdigest() for word in (b"master", b"mister")}
    [clue] = imputer.schema_.derived
    assert clue.word in common
    assert not any(word in saved for word in (b"master", b"mister", b"quillfeather", b"john"))
    assert treb.load(tmp_path / "model.treb").schema_ == imputer.schema_


@pytest.mark.parametrize(
    ("step", "periods", "cycles"),
    [("h", 24, []), ("h", 24 * 4, ["hour"]), ("D", 60, ["weekday"]), ("7D", 120, ["season"])],
)
def test_a_date_gives_each_cycle_that_the_table_spans(step, periods, cycles):
    table = pd.DataFrame(
        {"at": pd.date_range("2024-01-01", periods=periods, freq=step), "x": np.arange(periods) / 3}
    )
    assert [clue.cycle for clue in simple_imputer().fit(table).schema_.derived] == cycles


def test_the_weekday_of_a_later_date_informs_its_fill():
    days = pd.date_range("2024-01-01", periods=280)
    table = pd.DataFrame(
        {"day": days, "visits": np.where(days.day_of_week > 4, 100, 10) + np.arange(280) % 3}
    )
    new = pd.DataFrame({"day": pd.to_datetime(["2025-01-04", "2025-01-07"]), "visits": np.nan})
    saturday, tuesday = treb.Imputer(effort="quick").fit(table).transform(new).visits
    assert tuesday < 20 < 90 < saturday
