"""A column's name decides only where its values could be labels as well as quantities."""

import numpy as np
import pandas as pd
import pytest

from tests.support import simple_imputer
from treb.settings import Settings
from treb.table.tables import open_table
from treb.table.typed import learn_schema, read_table

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")

LOADED_NAMES = [
    *("id", "code", "phone", "cell", "name", "address", "notes", "date", "zip", "account", "key", "order no"),
    *("red_blood_cell", "visits_mobile", "store_id", "postal code", "road", "comments", "card", "x1"),
]
FOREIGN_NAMES = ["Größe", "Monat", "quantité", "dirección", "Handy", "PLZ", "индекс", "数量", "電話"]


def ordinary_columns(rng, rows):
    size = rng.normal(size=rows)
    columns = {
        "decimals": (50 + 9 * size).round(2),
        "score": (500 + 80 * size).round(),
        "age": rng.integers(18, 90, rows),
        "count": rng.poisson(3, rows),
        "scale": rng.integers(1, 6, rows),
        "change": (30 * size).round(),
        "year": rng.integers(1990, 2025, rows),
        "income": np.exp(10.5 + 0.6 * size).round(),
        "millions": (4.5e6 + 4e5 * size).round(),
        "billions": (4.5e9 + 4e8 * size).round(),
        "flag": rng.integers(0, 2, rows),
        "answer": rng.choice(["yes", "no"], rows),
        "segment": rng.choice(["Home Office", "Small Business", "Large Business"], rows),
        "arm": rng.choice(["Group 1", "Group 2", "Group 3"], rows),
        "lanes": rng.choice(["2 lane road", "4 lane road", "6 lane road"], rows),
        "region": rng.choice([start + end for start in "BCDFG" for end in ("ora", "ulm", "ixt")], rows),
    }
    return pd.DataFrame(columns).mask(rng.random((rows, len(columns))) < 0.12)


def columns_of(table):
    return learn_schema(read_table(open_table(table), Settings()), Settings()).columns


def kinds(table):
    return [(column.kind, column.filled, column.personal) for column in columns_of(table)]


@pytest.mark.parametrize(("seed", "rows"), [(0, 250), (1, 300), (2, 1_000)])
def test_renaming_ordinary_columns_changes_no_kind_and_leaves_no_blank(seed, rows):
    rng = np.random.default_rng(seed)
    table = ordinary_columns(rng, rows)
    expected = kinds(table)
    names = rng.permutation([*LOADED_NAMES, *FOREIGN_NAMES]).tolist()
    for shift in range(len(names)):  # so that every column has every name once
        renamed = table.set_axis(np.roll(names, shift)[: table.shape[1]].tolist(), axis=1)
        assert kinds(renamed) == expected, dict(zip(table, renamed, strict=True))
    assert simple_imputer().fit_transform(renamed).notna().all(axis=None)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["id", "patient_id", "Kundennummer", "客户编号", "zip", "account no", "PIN"])
def test_a_measurement_is_filled_under_the_name_of_a_key(name, seed):
    rng = np.random.default_rng(seed)
    table = ordinary_columns(rng, 600).drop(columns=["scale", "arm", "lanes", "region"])  # true ties
    table = table.assign(
        visits=rng.negative_binomial(2, 0.2, 600),
        dose=rng.choice([0, 5, 20], 600, p=[0.8, 0.15, 0.05]),
        skewed=rng.gamma(2, 3_000, 600).round(),
        heavy=(1_000 * (1 + rng.pareto(1.5, 600)) * rng.lognormal(0, 0.5, 600)).round(),
        of_each_person=rng.lognormal(10, 0.6, 150).round().repeat(4)[rng.permutation(600)],
    )
    if name == "PIN":  # any word may be a secret
        table = table.select_dtypes("number")
    for column in table:
        assert kinds(table[[column]].set_axis([name], axis=1)) == kinds(table[[column]]), column


@pytest.mark.parametrize("name", ["x1", "Spalte", "Wert", "列三", "id", "code"])
def test_values_that_identify_are_left_under_any_name(name):
    rng = np.random.default_rng(0)
    numbers = rng.integers(10**7, 10**8, 40)
    personal = {
        "e-mail": [f"kunde{number}@example.de" for number in numbers],
        "German phones": [f"0176 {number}" for number in numbers],
        "Chinese phones": 138 * 10**8 + numbers,
        "check letters": [f"{number}Z" for number in numbers],
        "Chinese names": [family + given for family in "王李张刘" for given in ("小明", "芳", "建国")],
        "given names": ["Anna", "Uwe", "Heike", "Jens", "Klaus", *(f"Quir{end}" for end in "aeiouyrst")],
    }
    for way, values in personal.items():
        assert kinds(pd.DataFrame({name: rng.choice(values, 400)})) == [("identifier", False, True)], way
    hashes = rng.choice([rng.bytes(16).hex() for _ in range(40)], 400)
    for keys in (hashes, rng.permutation(400) + 1):
        assert kinds(pd.DataFrame({name: keys})) == [("identifier", False, False)]


@pytest.mark.parametrize("seed", range(10))
def test_a_numbering_that_lacks_its_first_numbers_is_not_taken_for_ages(seed):
    numbers = np.random.default_rng(seed).integers(3, 61, 300)
    assert kinds(pd.DataFrame({"patient_id": numbers})) == [("identifier", False, True)]


@pytest.mark.parametrize("name", ["id", "patient_id"])
def test_a_numbering_from_2001_is_not_taken_for_years(name):
    numbers = np.random.default_rng(0).integers(2001, 2031, 300)
    assert kinds(pd.DataFrame({name: numbers}))[0][:2] == ("identifier", False)


def test_a_few_patients_who_drop_out_stay_personal():
    by_visit = [patient for visit in range(8) for patient in range(1, 9 - visit)]
    assert kinds(pd.DataFrame({"patient_id": by_visit})) == [("identifier", False, True)]


@pytest.mark.parametrize("rows", [20, 100, 2_000])
@pytest.mark.parametrize("name", ["phone", "mobile", "account no", "customer_id", "Telefonnr", "手机号"])
def test_numbers_that_are_handed_out_stay_personal(name, rows):
    rng = np.random.default_rng(rows)
    last_digits = rng.integers(0, 10_000, rows)
    spread = rng.integers(2 * 10**6, 10**7, rows)
    ways = {
        "spread evenly": spread,
        "one main exchange": rng.choice([312, 555, 871], rows, p=[0.1, 0.8, 0.1]) * 10_000 + last_digits,
        "ten exchanges": rng.choice(rng.integers(200, 999, 10), rows) * 10_000 + last_digits,
        "area codes": rng.normal(600, 120, 15).astype(int)[rng.integers(0, 15, rows)] * 10**7 + spread,
        "consecutive": 5_550_000 + rng.permutation(rows),
        "with stragglers": 5_550_000 + np.append(rng.integers(0, 500, rows), [600, 700]),
        "long and consecutive": 4 * 10**15 + rng.permutation(rows) * 7,
        "regulars": spread[rng.zipf(1.5, rows) % rows],
    }
    for way, numbers in ways.items():
        assert columns_of(pd.DataFrame({name: numbers}))[0].personal, way
