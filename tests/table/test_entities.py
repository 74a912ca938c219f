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


def labelled_visits(each=6):
    """Sixty patients, of whom only labels repeat."""
    rng = np.random.default_rng(0)
    patient = np.arange(60).repeat(each)
    return pd.DataFrame(
        {
            "postcode": [f"LS{number} {number % 7}AB" for number in patient],
            "zip": [f"0{1000 + 37 * number}" for number in patient],
            "diagnosis": rng.choice(["asthma", "gout", "mumps", "flu"], 60)[patient],
            "sex": rng.choice(["f", "m"], 60)[patient],
            "visit": np.tile(np.arange(each), 60),
            "seen": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(1, 300, (60, each)).cumsum(axis=1).ravel(), "D"),
            "pressure": rng.normal(130, 9, 60 * each).round(),
        }
    )


@pytest.mark.parametrize(
    ("each", "names"),
    [
        (6, ["postcode", "diagnosis", "sex", "visit"]),
        (6, ["postcode", "sex"]),
        (6, ["zip", "diagnosis"]),
        (6, ["postcode", "visit"]),
        (18, ["postcode", "diagnosis", "sex"]),
        (40, ["postcode", "visit"]),
    ],
)
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_label_with_attributes_or_a_visit_counter_is_an_entity(each, names, shuffled):
    table = labelled_visits(each)
    if shuffled:
        table = table.sample(frac=1, random_state=0).reset_index(drop=True)
    entities = entities_of(table[[*names, "pressure"]])
    assert entities.groupby(table.postcode).nunique().max() == 1
    assert entities.nunique() == 60


def test_a_label_within_which_irregular_dates_rise_is_an_entity():
    assert entities_of(labelled_visits()[["postcode", "seen", "pressure"]]).nunique() == 60


def test_a_job_title_that_a_few_patients_share_is_an_entity():
    table = labelled_visits()
    titles = np.array([f"{trade} grade {grade}" for trade, grade in product("abcdefgh", "vwxyz")])
    table["job"] = np.random.default_rng(0).choice(titles, 60).repeat(6)
    entities = entities_of(table[["job", "diagnosis", "sex", "visit", "pressure"]])
    assert entities.groupby(table.job).nunique().max() == 1


def test_a_diagnosis_does_not_join_the_patients_who_have_it():
    table = labelled_visits()[["postcode", "visit", "sex", "pressure"]]
    table["illness"] = [f"type {chr(97 + number)}" for number in np.arange(60).repeat(6) % 25]
    assert entities_of(table).nunique() == 60


@pytest.mark.parametrize("each", [6, 40])
def test_a_label_that_says_nothing_of_other_columns_is_no_entity(each):
    table = labelled_visits(each)[["postcode", "diagnosis", "visit"]]
    rng = np.random.default_rng(0)
    table = table.assign(postcode=rng.permutation(table.postcode), weight=rng.normal(size=len(table)))
    assert entities_of(table).nunique() == len(table)
