from itertools import product

import numpy as np
import pandas as pd
import pytest

from tests.support import visits
from treb.pipeline.job import Job
from treb.table.entities import entity_codes

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")

VARYING = np.random.default_rng(1).integers(1, 12, 60)


def entities_of(table, **settings):
    job = Job(table, **settings)
    return pd.Series(entity_codes(job.schema, job.table.cells))


def unnamed(table):
    return table.drop(columns="patient_id").rename(columns={"date_of_birth": "day"})


@pytest.mark.parametrize(
    ("patients", "each"), [(60, 6), (60, VARYING), (10, 6), (25, 40), (2000, 6), (300, [6] + [1] * 299)]
)
@pytest.mark.parametrize("shown", [lambda t: t, lambda t: t.drop(columns="patient_id"), unnamed])
def test_each_patient_is_one_entity(patients, each, shown):
    table = visits(patients, each)
    entities = entities_of(shown(table))
    assert entities.groupby(table.patient_id).nunique().max() == 1
    assert entities.nunique() == patients


def test_blank_cells_do_not_split_a_patient_into_many():
    table = visits(each=VARYING)
    holed = unnamed(table).mask(np.random.default_rng(2).random((len(table), 5)) < 0.15)
    has_income = holed.income.notna()
    pieces = entities_of(holed)[has_income].groupby(table.patient_id).nunique()
    assert pieces[VARYING >= 5].max() == 1
    assert pieces.max() <= 2  # two visits with blanks may share too little


def test_values_that_tell_people_apart_only_together():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.integers(20, 70, (400, 3)), columns=["age", "hours", "score"])
    table = people.loc[people.index.repeat(6)].assign(pressure=rng.normal(size=2400))
    assert entities_of(table.reset_index(drop=True)).groupby(table.index).nunique().max() == 1


def test_duplicated_rows_of_labels_are_one_entity():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice(["red", "green", "blue"], (300, 4)), columns=list("abcd"))
    table.loc[:5] = ["mauve", "red", "red", "blue"]
    assert entities_of(table)[:6].nunique() == 1


def test_a_stated_group_and_an_ignored_identifier_count():
    table = visits()[["patient_id", "pressure"]]
    assert entities_of(table, columns={"patient_id": "ignore"}).nunique() == 60
    assert entities_of(table.rename(columns={"patient_id": "unit"}), group="unit").nunique() == 60


def test_three_patients_are_entities_and_three_sites_are_not():
    table = visits(3, 40).drop(columns="date_of_birth").rename(columns={"patient_id": "unit"})
    assert entities_of(table, group="unit").nunique() == 3
    assert entities_of(table[["unit", "pressure"]], group="unit").nunique() > 100


def test_products_do_not_chain_their_customers_together():
    customer, item = np.random.default_rng(0).integers(0, [[50], [30]], (2, 600))
    table = pd.DataFrame({"customer_id": customer, "price": item * 1.37 + 2, "grams": item**2 + 40})
    assert entities_of(table).nunique() == 50


def test_a_label_that_gives_another_is_no_entity():
    rng = np.random.default_rng(0)
    towns = np.array(["".join(each) for each in product("bdfgklmn", "aeiou", "x")])[rng.integers(0, 40, 600)]
    table = pd.DataFrame(
        {"town": towns, "county": [t[0] for t in towns], "rain": rng.normal(size=600).round(2)}
    )
    assert entities_of(table).nunique() > 0.98 * len(table)
